"""What the tests of convolution share."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from dualk import ops
from dualk.runtime.host import HostMemoryDevice


class Imagined(HostMemoryDevice):
    """Plans as a large GPU would, notes the kernels, and runs nothing."""

    name = hardware = "imagined"
    kind = "gpu"
    compute_units, max_threads, local_memory = 132, 1024, 48 << 10

    def __init__(self, backend="opencl", capability=(0, 0)):
        super().__init__()
        self.backend, self.capability = backend, capability
        self.package = {"cuda": "kernels_cuda", "opencl": "kernels_cl"}[backend]
        self.kernels = []

    def load(self, kernel, signature, groups, threads, arguments):
        self.kernels.append((kernel, signature, threads))
        return lambda *arguments: lambda stream: None


class Layer(NamedTuple):
    x: np.ndarray
    w: np.ndarray
    options: dict


def random_layer(x_shape, w_shape, dtype=np.float64, **options):
    rng = np.random.default_rng(0)
    return Layer(
        *(rng.standard_normal(shape).astype(dtype) for shape in (x_shape, w_shape)), options
    )


def noise_like(array, seed=1):
    return np.random.default_rng(seed).standard_normal(array.shape).astype(array.dtype)


@st.composite
def layers(draw, dtype=np.float64):
    def pair(low, high):
        return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    taps, stride, dilation, extra = pair(1, 4), pair(1, 4), pair(1, 3), pair(0, 7)
    padding = pair(0, 3), pair(0, 3)
    (batch, groups), (channels, filters) = pair(1, 3), pair(1, 3)
    image = [max((taps[i] - 1) * dilation[i] + 1 - sum(padding[i]), 1) + extra[i] for i in range(2)]
    shapes = (batch, groups * channels, *image), (groups * filters, channels, *taps)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return random_layer(*shapes, dtype, **options)


def by_variant(op, device, *arguments, **options):
    """The result of every variant that serves a call."""
    names = ops.variants(op, *arguments, device=device, **options)
    assert names
    function = getattr(ops, op)
    return {name: function(*arguments, device=device, variant=name, **options) for name in names}


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
