"""The element types that dualk holds."""

import numpy as np
from numpy.typing import DTypeLike

from dualk.backend import Device, DeviceError

FLOATS = tuple(map(np.dtype, ("float16", "float32", "float64")))
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
ALL = (np.dtype(bool), *INTEGERS, *FLOATS)
_NATIVE = {(dtype.kind, dtype.itemsize): dtype for dtype in ALL}


def supported(dtype: DTypeLike, device: Device, name: str) -> np.dtype:
    """`dtype` in the host's byte order, if the argument `name` may have it on `device`."""
    given = np.dtype(dtype)
    native = _NATIVE.get((given.kind, given.itemsize))
    if native is None:
        raise TypeError(
            f"{name} has dtype {given}; dualk holds bool, integers, float16, float32 and float64"
        )
    if native == np.float64 and not device.has_float64:
        raise DeviceError(f"{name} is float64, which {device!r} lacks; use float32")
    return native


def accumulator(dtype: np.dtype) -> np.dtype:
    """What kernels compute in, and get when they read an element: float16 widens."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def bits(dtype: np.dtype) -> np.dtype:
    """The unsigned integer of the same size, which moves a value untouched."""
    return np.dtype(f"u{dtype.itemsize}")


def index_type(largest: int) -> np.dtype:
    """The narrowest index for values up to `largest`, with room to step past them."""
    return np.dtype(np.int32 if largest < 2**31 - 2**24 else np.int64)
