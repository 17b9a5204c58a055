"""Random programs of the calls that fuse, each recorded on a device and run by the NumPy device.

oclgrind --data-races python -m tests.helpers.fusible_programs opencl:simulator 20
"""

import argparse
import sys
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from unittest import mock

import numpy as np

import dualk
from dualk import ops
from dualk.fusion import launches
from dualk.fusion.costs import Costs
from tests.helpers.harness import exact_pool
from tests.helpers.under_checker import leave_out


@dualk.elementwise
def squash(x, state, gain):
    return x / (1 + abs(x)), state + gain * (x - state) / 4


@contextmanager
def scaled_down(rng):
    """Costs under which small arrays are cut into tiles, and take several launches."""
    costs = Costs(
        rng.choice([0.1, 1, 30]), 0.3, 0.02, rng.choice([30, 1000]), rng.choice([1, 3, 40])
    )
    with (
        mock.patch.object(Costs, "of", lambda device: costs),
        mock.patch.object(launches, "_SMALLEST_TILE", 50),
        mock.patch("dualk.recording.fusing._HEAVY_IN_LAUNCHES", np.inf),
    ):
        yield


class Program:
    """Calls on whole signals and on parts of them, as a simulator makes."""

    def __init__(self, seed, dtype=np.float32, longest=70, temporaries=False):
        rng = self._rng = np.random.default_rng(seed)
        self._dtype = np.dtype(dtype)
        self._batch = self._pick((), (), (), (1,), (3,), (20,))
        self._lengths = [*rng.integers(1, [4, 12, longest]), 4 * rng.integers(1, longest // 4)]
        self._values, self._signals, self._calls = [], [], []
        self._counters = [self._new(np.array(rng.integers(-9, 9), each)) for each in ("i4", "i8")]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_make_")]
        for _ in range(rng.integers(2, 30)):
            self._calls.append(self._pick(*makers)(self._pick(*self._lengths)))
        self._temporaries = {n for n, _ in self._signals if temporaries and rng.random() < 0.5}

    def check(self, device):
        """Returns the recording, which has given what the calls give one by one."""
        arrays = [dualk.asarray(each, device=device) for each in self._values]
        expected = [dualk.asarray(each, device="numpy") for each in self._values]
        with ExitStack() as stack:
            if self._rng.random() < 0.7:
                stack.enter_context(scaled_down(self._rng))
            with dualk.record(device) as step:
                self._run(arrays)
                for number in self._temporaries:
                    step.temporary(arrays[number])
        step(times := self._pick(1, 2, 5))
        for _ in range(times):
            self._run(expected)
        wanted = [each.numpy() for each in expected]
        tolerance = 1e3 * np.finfo(self._dtype).eps * max(abs(each).max() for each in wanted)
        for number, (array, values) in enumerate(zip(arrays, wanted, strict=True)):
            if number not in self._temporaries:
                np.testing.assert_allclose(array.numpy(), values, atol=tolerance, err_msg=str(step))
        return step

    def _run(self, arrays):
        for function, operands, options in self._calls:
            given = [each(arrays) if callable(each) else each for each in operands]
            function(*given, **{k: v(arrays) if callable(v) else v for k, v in options.items()})

    def _pick(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def _new(self, values):
        self._values.append(values)
        return itemgetter(len(self._values) - 1)

    def _random(self, *shape, scale=1):
        return self._new(np.asarray(self._rng.uniform(-scale, scale, shape), self._dtype))

    def _signal(self, length):
        """Mostly one of the last that were used, or a part of it."""
        rng = self._rng
        fitting = [(n, size) for n, size in self._signals[-6:] if size >= length]
        exact = [each for each in fitting if each[1] == length]
        if not fitting or rng.random() < 0.25:
            self._random(length, *self._batch)
            number, size = len(self._values) - 1, length
        else:
            number, size = self._pick(*(exact if exact and rng.random() < 0.7 else fitting))
        self._signals.append((number, size))
        step = self._pick(1, 1, 1, 1, 1, -1, 2 if 2 * length <= size else 1)
        first = rng.integers(size - (length - 1) * abs(step))
        return lambda arrays: arrays[number][first:][:: abs(step)][:length][:: np.sign(step)]

    def _scalar(self, usual):
        return self._pick(usual, usual, usual, usual, 0, -0.5, self._random())

    def _column(self, length):
        return self._random(length, *[1] * len(self._batch))

    def _make_reset(self, n):
        return ops.reset, (self._signal(n), self._pick(0, 0, 0.5, self._column(n))), {}

    def _make_copy(self, n):
        return ops.copy, (self._signal(n), self._signal(n)), {"inc": self._pick(False, True)}

    def _make_scaling(self, n):
        factor = self._pick(0.5, self._random(), self._column(n))
        operands = factor, self._signal(n), self._signal(n)
        return ops.elementwise_inc, operands, {"alpha": self._scalar(1)}

    def _make_product(self, n):
        depth = self._pick(*self._lengths)
        matrix = self._random(n, depth, scale=1 / depth)
        if self._rng.random() < 0.3:
            turned = self._random(depth, n, scale=1 / depth)
            matrix = lambda arrays: turned(arrays).T  # noqa: E731
        scalars = {"alpha": self._scalar(1), "beta": self._scalar(1), "gamma": self._scalar(0)}
        y_in = self._signal(n) if self._rng.random() < 0.2 else None
        operands = matrix, self._signal(depth), self._signal(n)
        return ops.multi_gemv, operands, {**scalars, "y_in": y_in}

    _make_another_product = _make_product

    def _make_function(self, n):
        x, state, out = self._signal(n), self._random(n, *self._batch), self._signal(n)

        def call(x, state, gain, out):
            squash(x, state, gain, out=(out, state))

        return call, (x, state, self._scalar(1), out), {}

    def _make_learning(self, n):
        depth = self._pick(*self._lengths)
        weights, pre, post = self._random(n, depth), self._signal(depth), self._signal(n)

        def learn(weights, pre, post, out):
            rows, columns = (each[:, 0] if self._batch else each for each in (post, pre))
            ops.elementwise_inc(rows[:, None], columns, weights, alpha=1e-3)
            ops.multi_gemv(weights, pre, out, alpha=1 / depth)

        return learn, (weights, pre, post, self._signal(n)), {}

    def _make_row_copy(self, n):
        rows, signal, row = self._random(5, n, *self._batch), self._signal(n), self._counter()
        if self._rng.random() < 0.5:
            return ops.copy, (rows, signal), {"src_index": row, "inc": self._pick(False, True)}
        return ops.copy, (signal, rows), {"dst_index": row, "inc": self._pick(False, True)}

    def _make_count(self, n):
        return ops.reset, (self._counter(), self._pick(1, -3)), {"inc": True}

    def _make_call_that_does_not_fuse(self, n):
        if self._rng.random() < 0.7:
            return self._make_copy(n)
        return ops.copy, (self._signal(n), self._signal(n)), {"src_index": np.arange(n)[::-1]}

    def _counter(self):
        return self._pick(*self._counters)


def main():
    parser = argparse.ArgumentParser(description="Checks the programs of some seeds.")
    parser.add_argument("device", type=dualk.device)
    parser.add_argument("seeds", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--longest", type=int, default=70, help="the most elements of a signal")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--temporaries", action="store_true", help="each may compile a kernel")
    parser.add_argument("--exact", action="store_true", help="an allocation for each array")
    parser.add_argument("--without", default="", help="variants to leave out, with commas between")
    options = parser.parse_args()
    leave_out(options.without.split(","))
    fused = 0
    for seed in range(options.first, options.first + options.seeds):
        print(f"sample program {seed}", file=sys.stderr, flush=True)
        with exact_pool(options.device) if options.exact else ExitStack():
            program = Program(seed, options.dtype, options.longest, options.temporaries)
            fused += "fused" in str(program.check(options.device))
    if fused < options.seeds / 2:
        print(f"only {fused} programs fused")


if __name__ == "__main__":
    main()
