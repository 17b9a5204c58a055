"""What the tests of other libraries' arrays share."""

import numpy as np
import pytest

import dualk


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


class OnlyDLPack:
    """An array of a library that dualk has never heard of."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(OnlyDLPack):
    """One from before DLPack's version 1."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.fixture
def sharing(device):
    """A device that works in the host's memory."""
    if device.kind == "gpu":
        pytest.skip("a GPU has memory of its own")
    assert device.shares_host
    return device


def keep_busy(device):
    """Queue enough work that what follows has not started when the host goes on."""
    ballast = dualk.empty(1 << (28 if device.kind == "gpu" else 22), device=device)
    for value in range(20):
        ballast[...] = value
