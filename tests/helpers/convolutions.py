"""What the tests of convolution and matmul share."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from dualk import ops
from dualk.testing.guards import guarded_pool
from dualk.testing.mirror import Mirror
from dualk.testing.trials import Trial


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


def check_variant(op, sampler, arguments, device, variant):
    """As `dualk.testing.check`, for one variant."""
    with guarded_pool(device):
        Trial(op, sampler, arguments).run(Mirror(sampler, device), device, variant)
