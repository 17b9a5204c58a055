"""Depthwise layers whose channels are neighbours in memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dualk import ops
from dualk.arrays.dtypes import BFLOAT16
from dualk.testing.sampler import Sampler
from tests.helpers.convolutions import check_variant
from tests.helpers.subprocesses import run_in_cuda_simulator
from tests.ops.convolution.samples import Case, channels_last


def cropped(make, shape):
    """Channels-last, with an odd start and pitch, and with its rows reversed."""
    outer, channels, rows, columns = shape
    return make(outer, rows, columns, channels + 1)[:, ::-1, :, 1:].transpose(0, 3, 1, 2)


def layer(shape, taps, stride, padding, layout=channels_last, activation=None):
    channels = shape[1]
    return Case("", shape, (channels, 1, *taps), stride, padding, 1, channels, activation, layout)


SMALL = {
    "strided": (layer((2, 8, 7, 9), (5, 3), 2, ((1, 2), (2, 0))), BFLOAT16),
    "cropped": (layer((2, 9, 6, 5), (2, 5), (1, 2), (3, 1), cropped, "relu"), np.float16),
}
LAYERS = SMALL | {
    "3x3": (layer((5, 72, 29, 30), (3, 3), 1, 1), np.float16),
    "3x3 strided": (layer((4, 200, 14, 14), (3, 3), 2, 1), BFLOAT16),
    "7x7": (layer((6, 96, 14, 15), (7, 7), 1, 3), np.float32),
    "1x1 strided": (layer((3, 10, 9, 8), (1, 1), 2, 0), np.float32),
    "tall": (layer((1, 8, 3000, 4), (3, 1), 1, (5, 0)), np.float32),
}


def check(device, case, dtype):
    for op, make in (
        ("conv2d", case.forward),
        ("conv2d_backward", case.backward),
        ("conv2d_transpose", case.transposed),
    ):
        arguments = make(sampler := Sampler(np.dtype(dtype)))
        if op == "conv2d_backward":
            for each in arguments["out"]:
                each[...] = 1
            arguments |= {"wrt": ("x", "w"), "alpha": 0.5, "beta": -2}
        check_variant(op, sampler, arguments, device, "depthwise")


@pytest.mark.parametrize(
    "name", [*SMALL, *(pytest.param(n, marks=pytest.mark.slow_on_a_cpu) for n in [*LAYERS][2:])]
)
def test_layer(accelerator, name):
    check(accelerator, *LAYERS[name])


@pytest.mark.thorough
def test_in_the_simulator():
    run_in_cuda_simulator(f"{__file__}::test_layer")


def test_a_pixel_that_is_not_finite_reaches_only_its_own_taps(accelerator):
    x, grad_y = (np.ones((4, *size, 8), "f4").transpose(0, 3, 1, 2) for size in [(3, 5), (2, 6)])
    x[0, :, 0, 0] = x[0, :, -1, -1] = np.inf
    call = {"stride": (2, 1), "padding": 1, "groups": 8, "wrt": "w"}
    actual, expected = (
        ops.conv2d_backward(grad_y, x, (8, 1, 3, 2), **call, **where).w
        for where in ({"device": accelerator, "variant": "depthwise"}, {"device": "numpy"})
    )
    assert_array_equal(actual, expected)
