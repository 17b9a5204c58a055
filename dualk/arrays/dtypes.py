"""The element types that dualk holds."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dualk.runtime.device import Device, DeviceError

FLOAT_NAMES = "float16, bfloat16, float32 or float64"
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))

# These get their values on first use: ml_dtypes would make importing the ops a fifth slower.
BFLOAT16: np.dtype
NARROW_FLOATS: tuple[np.dtype, ...]
FLOATS: tuple[np.dtype, ...]
ALL: tuple[np.dtype, ...]
float_limits: Callable[[np.dtype], Any]
"""`np.finfo`, which in older releases does not know bfloat16."""


def __getattr__(name: str) -> Any:
    if name not in ("BFLOAT16", "NARROW_FLOATS", "FLOATS", "ALL", "float_limits"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import ml_dtypes

    floats = tuple(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
    globals().update(BFLOAT16=floats[1], NARROW_FLOATS=floats[:2], FLOATS=floats)
    globals().update(ALL=(np.dtype(bool), *INTEGERS, *floats), float_limits=ml_dtypes.finfo)
    return globals()[name]


@cache
def _native() -> dict[np.dtype, np.dtype]:
    return {order: each for each in __getattr__("ALL") for order in (each, each.newbyteorder())}


def kind(dtype: np.dtype) -> str:
    """NumPy's letter for it, but "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and dtype in _native() else dtype.kind


def supported(dtype: DTypeLike, device: Device, name: str) -> np.dtype:
    """`dtype` in the host's byte order, if the argument `name` may have it on `device`."""
    # NumPy knows the name "bfloat16" only after this.
    natives = _native()
    given = np.dtype(dtype)
    native = natives.get(given)
    if native is None:
        raise TypeError(f"{name} has dtype {given}; dualk holds bool, integers, {FLOAT_NAMES}")
    if native == np.float64 and not device.has_float64:
        raise DeviceError(f"{name} is float64, which {device!r} lacks; use float32")
    return native


def common_float(operands: Mapping[str, Any]) -> np.dtype:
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


def index_type(largest: int) -> np.dtype:
    """The narrowest index for values up to `largest`, with room to step past them."""
    return np.dtype(np.int32 if largest < 2**31 - 2**24 else np.int64)
