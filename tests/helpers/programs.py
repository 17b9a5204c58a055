"""Random sequences of calls that merge, on overlapping views, each beside its meaning in NumPy."""

import numpy as np

import dualk
from dualk import ops

SIDE = 12


class Program:
    def __init__(self, seed, device):
        self._rng = np.random.default_rng(seed)
        self._hosted = [self._rng.uniform(-1, 1, (SIDE, SIDE)) for _ in range(3)]
        self._buffers = [dualk.asarray(each, np.float32, device=device) for each in self._hosted]
        self._used = []
        self._meanings = []
        self._logs = [], []

    def record(self):
        """A few kinds of call, so that many are alike."""
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_make_")]
        makers = self._rng.choice(makers, 4)
        for _ in range(40):
            self._meanings.append(self._pick(*makers)(self._pick(2, 3, 3, 3)))

    def check(self, replays):
        for meaning in self._meanings * replays:
            meaning()
        scale = max(1, *(abs(each).max() for each in self._hosted))
        for buffer, expected in zip(self._buffers, self._hosted, strict=True):
            np.testing.assert_allclose(buffer.numpy(), expected, atol=1e-4 * scale)
        assert self._logs[0] == self._logs[1]

    def _pick(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def _view(self, *shape):
        """On the device and on the host. Views come again, so that sums have many terms."""
        known = [pair for pair in self._used if pair[1].shape == shape]
        if known and self._rng.random() < 0.35:
            view, hosted = self._pick(*known)
            return self._pick(view, view[...]), hosted
        index = [self._rng.integers(SIDE) for _ in range(2 - len(shape))]
        for length in shape:
            step = self._pick(1, 1, 1, 2, -1, 3)
            start = self._rng.integers(SIDE - (length - 1) * abs(step))
            index.append(slice(start, start + (length - 1) * abs(step) + 1, abs(step)))
        which, axes = self._rng.integers(3), self._pick((0, 1), (1, 0))
        flip = (slice(None, None, -1 if step < 0 else 1), ...) if shape else ...
        buffers = self._buffers[which], self._hosted[which]
        self._used.append([each.transpose(axes)[(*index, ...)][flip] for each in buffers])
        return self._used[-1]

    def _scalar(self):
        return self._view() if self._rng.random() < 0.2 else [self._pick(1, 1, 1, -0.5, 0)] * 2

    def _make_reset(self, n):
        (x, hx), (value, hvalue), inc = self._view(n), self._scalar(), self._pick(False, True)
        ops.reset(x, value, inc=inc)
        return lambda: np.copyto(hx, hx * inc + hvalue)

    def _make_copy(self, n):
        (src, hsrc), (dst, hdst) = self._view(*self._pick((n,), (n, n))), self._view(n, n)
        inc, triangle = self._pick(False, True), self._pick(None, None, None, "lower")
        ops.copy(src, dst, inc=inc, triangle=triangle)
        return lambda: np.copyto(hdst, hdst * inc + (np.tril(hsrc) if triangle else hsrc))

    def _make_indexed_copy(self, n):
        (src, hsrc), (dst, hdst) = self._view(n), self._view(n)
        picks, places = self._pick(None, self._rng.permutation(n)), self._rng.integers(n, size=n)
        ops.copy(src, dst, src_index=picks, dst_index=places, inc=True)
        return lambda: np.add.at(hdst, places, hsrc[... if picks is None else picks].copy())

    def _make_product(self, n):
        (a, ha), (x, hx), (y, hy) = self._pick(self._view(n), (0.5, 0.5)), *map(self._view, (n, n))
        alpha, halpha = self._scalar()
        ops.elementwise_inc(a, x, y, alpha=alpha)
        return lambda: np.copyto(hy, hy + halpha * ha * hx)

    def _make_listed_products(self, n):
        (a, ha), (b, hb), (y, hy) = (self._view(n) for _ in range(3))
        ops.elementwise_inc([a, b], b, [y, y], alpha=[0.25, -0.125])
        return lambda: np.copyto(hy, hy + (0.25 * ha - 0.125 * hb) * hb)

    def _make_gemv(self, n):
        (A, hA), (x, hx), (y, hy) = self._view(n, 2), self._view(2), self._view(n)
        (alpha, halpha), (beta, hbeta) = self._scalar(), self._scalar()
        y_in, hy_in = self._view(n) if self._rng.random() < 0.2 else (None, hy)
        gamma = self._pick(0, 0, 0, 0.25)
        ops.multi_gemv(A, x, y, alpha=alpha, beta=beta, gamma=gamma, y_in=y_in)
        return lambda: np.copyto(hy, gamma + hbeta * hy_in + halpha * hA @ hx)

    def _make_listed_gemv(self, n):
        (A, hA), (B, hB), (x, hx), (y, hy) = (self._view(*s) for s in [(n, 2), (n, 2), [2], [n]])
        ops.multi_gemv([A, B], [x], [y], terms=[(0, 0, 0), (0, 1, 0)], beta=1)
        return lambda: np.copyto(hy, hy + (hA + hB) @ hx)

    def _make_new_outputs(self, n):
        (A, hA), (x, hx), (out, hout) = self._view(n, n), self._view(n), self._view()
        ops.copy(ops.reduce(ops.multi_gemv(A, x), "mean"), out)
        return lambda: np.copyto(hout, (hA @ hx).mean())

    def _make_conv2d(self, n):
        (x, hx), (w, hw), (y, hy) = self._view(n, n), self._view(1, 1), self._view(n, n)
        variant = ops.variants("conv2d", x[None, None], w[None, None])[-1]
        ops.conv2d(x[None, None], w[None, None], out=y[None, None], variant=variant)
        return lambda: np.copyto(hy, hx * hw)

    def _make_host_function(self, n):
        (a, ha), (b, hb), (c, hc), (d, hd) = (self._view(n) for _ in range(4))
        while np.shares_memory(hc, hd):
            d, hd = self._view(n)
        number, ordered = len(self._meanings), self._pick(False, True)

        def function(a, b, log=self._logs[0]):
            log += [number] * ordered
            return np.sin(a), (a - b) / 2

        def meaning():
            hc[...], hd[...] = function(ha, hb, self._logs[1])

        dualk.call_on_host(function, [a, b], [c, d], ordered=ordered)
        return meaning
