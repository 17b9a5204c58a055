"""bfloat16, which the kernels convert themselves, against ml_dtypes."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import dualk
from dualk import ops

EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)


@pytest.fixture
def values(device):
    return EVERY_VALUE[:: 1021 if device.kind == "simulator" else 1]


def assert_same(actual, expected):
    """The same bits, but for which NaN."""
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


def test_widening_is_exact(device, values):
    wide = ops.copy(values, np.zeros(len(values), np.float32), device=device)
    assert_same(wide, values.astype(np.float32))


def test_narrowing_rounds_to_nearest_even(device, values):
    lower_halves = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])[:, None]
    wide = (values.astype(np.float32).view(np.uint32) | lower_halves).view(np.float32)
    narrow = ops.copy(wide, np.zeros(wide.shape, bfloat16), device=device)
    with np.errstate(all="ignore"):
        assert_same(narrow, wide.astype(bfloat16))


def test_sums_are_made_in_float32(device):
    ones = np.ones((1, 1024), bfloat16)
    assert_same(ops.multi_gemv(ones, ones[0], alpha=bfloat16(0.5), device=device), 512 * ones[:, 0])


def test_scalars_and_the_other_byte_order(device):
    swapped = np.array([1.5, -2], bfloat16).byteswap().view(np.dtype(bfloat16).newbyteorder())
    array = dualk.asarray(swapped, device=device)
    array[0] = bfloat16(3)
    assert_same(array.numpy(), np.array([3, -2], bfloat16))
