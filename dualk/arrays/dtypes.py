"""The element types that dualk holds."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from dualk.runtime.device import Device, DeviceError

FLOAT_NAMES = "float16, bfloat16, float32 or float64"
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NARROW_FLOATS = np.dtype(np.float16), BFLOAT16
FLOATS = *NARROW_FLOATS, np.dtype(np.float32), np.dtype(np.float64)
ALL = np.dtype(bool), *INTEGERS, *FLOATS
float_limits: Callable[[np.dtype], Any] = ml_dtypes.finfo
"""`np.finfo`, which in older releases does not know bfloat16."""

_NATIVE = {order: each for each in ALL for order in (each, each.newbyteorder())}


class _HasDtype(Protocol):
    @property
    def dtype(self) -> np.dtype: ...


def kind(dtype: np.dtype) -> str:
    """NumPy's letter for it, but "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and dtype in _NATIVE else dtype.kind


def supported(dtype: DTypeLike, device: Device, name: str) -> np.dtype:
    """`dtype` in the host's byte order, if the argument `name` may have it on `device`."""
    given = np.dtype(dtype)
    native = _NATIVE.get(given)
    if native is None:
        raise TypeError(f"{name} has dtype {given}; dualk holds bool, integers, {FLOAT_NAMES}")
    if native == np.float64 and not device.has_float64:
        raise DeviceError(f"{name} is float64, which {device!r} lacks; use float32")
    return native


def common_float(operands: Mapping[str, _HasDtype | None]) -> np.dtype:
    """The dtype of the first of some arrays, by name, which all that are not None must have."""
    (first, dtype), *others = ((name, a.dtype) for name, a in operands.items() if a is not None)
    if kind(dtype) != "f":
        raise TypeError(f"{first} is {dtype}; it must be {FLOAT_NAMES}")
    for name, other in others:
        if other != dtype:
            raise TypeError(f"{name} is {other}, and {first} is {dtype}")
    return dtype


def accumulator(dtype: np.dtype) -> np.dtype:
    """What kernels compute in, and get when they read an element: narrow floats widen."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and kind(dtype) == "f" else dtype


def bits(dtype: np.dtype) -> np.dtype:
    """The unsigned integer of the same size, which moves a value untouched."""
    return np.dtype(f"u{dtype.itemsize}")


def passed_as(dtype: np.dtype) -> np.dtype:
    """The type of a kernel's parameter for a scalar."""
    return bits(dtype) if dtype.kind == "b" else accumulator(dtype)


def index_type(largest: int) -> np.dtype:
    """The narrowest index for values up to `largest`, with room to step past them."""
    return np.dtype(np.int32 if largest < 2**31 - 2**24 else np.int64)
