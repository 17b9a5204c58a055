"""Numbers on the host become an op's dtype as they do in NumPy."""

import numpy as np
import pytest

import dualk
from dualk import ops


@pytest.mark.parametrize(
    "value",
    [np.int64(2**40), np.uint64(2**63), np.float64(1e30), np.float32("nan"), [np.int64(2**40)]],
)
def test_what_numpy_cannot_assign_is_refused(device, value):
    with pytest.raises((OverflowError, ValueError)):
        np.zeros(3, np.int32)[...] = value
    array = dualk.asarray(np.ones(3, np.int32), device=device)
    for target in array, [array]:
        with pytest.raises(ValueError, match="cannot become int32"):
            ops.reset(target, value)
    with pytest.raises((ValueError, TypeError), match="int32"):
        ops.copy(value, array)
    assert array.numpy().tolist() == [1, 1, 1]


def test_integers_past_64_bits_are_real_numbers(device):
    def ones(*shape):
        return np.ones(shape, np.float32)

    big, on = 2**70, {"device": device}
    results = [
        ops.multi_gemv(ones(1, 1), ones(1), alpha=big, **on),
        ops.multi_gemv([ones(1, 1)] * 2, ones(1), alpha=0, gamma=[big, 1], **on)[0],
        ops.elementwise_inc(ones(1), ones(1), 0 * ones(1), alpha=big, **on),
        ops.elementwise_inc(big, ones(1), 0 * ones(1), **on),
        ops.conv2d_backward(*[ones(1, 1, 1, 1)] * 3, alpha=big, wrt="bias", **on).bias,
        ops.reset(ones(1), [big], **on),
        ops.copy(big, ones(1), **on),
    ]
    assert [each.tolist() for each in results] == [[big]] * len(results)
    with pytest.raises(ValueError, match="alpha is too large"):
        ops.multi_gemv(ones(1, 1), ones(1), alpha=10**400, **on)
