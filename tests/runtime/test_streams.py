import numpy as np
import pytest

import dualk
from dualk import ops
from tests.helpers.devices import new_stream


def test_work_keeps_its_order_across_streams(accelerator):
    values = np.arange(1 << 20, dtype=np.float32)
    first = dualk.asarray(values, device=accelerator)
    second, third, fourth = (dualk.zeros(1 << 20, device=accelerator) for _ in range(3))
    stream = new_stream(accelerator)
    ops.copy(first, second)
    with accelerator.stream(stream):
        assert accelerator.submit(lambda used: used) == stream
        ops.copy(second[::-1], third)
    ops.copy(third, fourth)
    assert accelerator.submit(lambda used: used) != stream
    np.testing.assert_array_equal(fourth.numpy(), values[::-1])


def test_a_stream_must_be_one(device):
    with pytest.raises((TypeError, dualk.DeviceError), match=device.name), device.stream("fast"):
        pass
