"""Checks of plain arguments, which need no device."""

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.ragged import Ragged


def is_many(value: Any) -> bool:
    """Whether an argument is a Ragged or a list of arrays, as against one array's values."""
    if isinstance(value, list | tuple):
        return not value or any(isinstance(item, Array | np.ndarray) for item in value)
    return isinstance(value, Ragged)


def flag(name: str, value: Any) -> bool:
    """An argument that must be True or False."""
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def host_array(name: str, value: Any) -> np.ndarray:
    """An argument as an ndarray."""
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def real_numbers(name: str, value: Any, must: str = "be real") -> np.ndarray:
    """An argument as an ndarray of real numbers. Integers past 64 bits become floats."""
    given = host_array(name, value)
    numbers = int, float, np.integer, np.floating
    if given.dtype == object and all(isinstance(item, numbers) for item in given.flat):
        try:
            return given.astype(np.float64)
        except OverflowError as error:
            raise ValueError(f"{name} is too large: {error}") from None
    if dtypes.kind(given.dtype) not in "biuf":
        raise TypeError(f"{name} must {must}, not {given.dtype}")
    return given
