"""Tuning keys: names for the kinds of call that share a tuned variant.

The names are stored in users' files. They are made from the public arguments alone, and a change
to those of an existing op needs a new version of the file and a migration.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import axis_order
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import is_many

Describe = Callable[[Any], str | None]
"""A function that says how an argument counts towards a call's kind; None if it does not."""

_LONGEST_EXACT = 16


def tuning_key(arguments: Mapping[str, Any], describers: Mapping[str, Describe]) -> str:
    """The kind of a call that has passed its checks. An argument that is None does not count."""
    described = (
        (name, describers.get(name, _by_type)(value))
        for name, value in arguments.items()
        if value is not None
    )
    return " ".join(f"{name}={text}" for name, text in described if text is not None)


def ignored(value: object) -> None:
    """For an argument that hardly bears on which variant is fastest."""


def by_presence(value: object) -> str:
    """For an argument that counts only in that it is given."""
    return "given"


def by_value(value: Any) -> str:
    """For an option."""
    if isinstance(value, str) or not np.iterable(value):
        return str(value)
    return f"({','.join(map(by_value, sorted(value) if isinstance(value, set) else value))})"


def by_layout(value: Any) -> str:
    """For an operand: its dtype, order of axes and rough lengths."""
    if isinstance(value, Ragged):
        return _items(value.dtype, len(value), int(value.layout.sizes.sum()))
    if is_many(value) and len(value):
        items = [item if isinstance(item, Array) else np.asarray(item) for item in value]
        return _items(items[0].dtype, len(items), sum(item.size for item in items))
    if isinstance(value, Array | np.ndarray):
        return _array(value)
    # A scalar, or the shape that stands for an operand.
    return _shape(value) if isinstance(value, tuple) else _shape(np.shape(value))


def _by_type(value: Any) -> str:
    is_operand = (is_many(value) and len(value) > 0) or isinstance(value, Array | np.ndarray)
    return by_layout(value) if is_operand else by_value(value)


def _items(dtype: np.dtype, count: int, size: int) -> str:
    return f"{dtype.name}:{_rounded(count)}*{_rounded(size // max(count, 1))}"


def _array(array: Array | np.ndarray) -> str:
    order = [axis for axis in axis_order(array.strides) if array.shape[axis] > 1]
    permuted = "" if order == sorted(order) else ":axes" + by_value(order)
    span = 1 + sum(
        (array.shape[a] - 1) * abs(array.strides[a]) // array.dtype.itemsize for a in order
    )
    return f"{array.dtype.name}{_shape(array.shape)}{permuted}{':strided' * (span != array.size)}"


def _shape(shape: Any) -> str:
    return f"[{','.join(str(_rounded(length)) for length in np.ravel(shape))}]"


def _rounded(length: int) -> int:
    return int(length) if length <= _LONGEST_EXACT else 1 << round(math.log2(length))
