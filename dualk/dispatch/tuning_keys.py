"""Names for kinds of call, which share a tuned variant.

The names are stored in users' files. They are made from the public arguments alone, and a change
to them needs a new version of the file and a migration.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import axis_order
from dualk.arrays.ragged import Ragged
from dualk.dispatch.staging import is_many

_IGNORED = {"activation", "alpha", "beta", "bias", "gamma", "k", "out", "terms", "value", "y_in"}
"""These hardly bear on which variant is fastest."""
_INDICES = {"src_index", "dst_index"}
_OPTIONS = {"axis", "dilation", "groups", "inc", "keepdims", "op", "padding", "precision", "stride"}
_OPTIONS |= {"triangle", "wrt"}
_LONGEST_EXACT = 16


def kind_of(arguments: Mapping[str, Any]) -> str:
    """For the arguments of a call that has passed its checks."""
    return " ".join(
        f"{name}={_describe(name, value)}"
        for name, value in arguments.items()
        if name not in _IGNORED and value is not None
    )


def _describe(name: str, value: Any) -> str:
    if name in _OPTIONS:
        return _option(value)
    if name in _INDICES:
        return "given"
    if isinstance(value, Ragged):
        return _items(value.dtype, len(value), int(value.layout.sizes.sum()))
    if is_many(value) and len(value):
        items = [item if isinstance(item, Array) else np.asarray(item) for item in value]
        return _items(items[0].dtype, len(items), sum(item.size for item in items))
    if isinstance(value, Array | np.ndarray):
        return _array(value)
    # A scalar, or the shape that stands for an operand.
    return _shape(value) if isinstance(value, tuple) else _shape(np.shape(value))


def _option(value: Any) -> str:
    if isinstance(value, str) or not np.iterable(value):
        return str(value)
    return f"({','.join(map(_option, sorted(value) if isinstance(value, set) else value))})"


def _items(dtype: np.dtype, count: int, size: int) -> str:
    return f"{dtype.name}:{_rounded(count)}*{_rounded(size // max(count, 1))}"


def _array(array: Array | np.ndarray) -> str:
    order = [axis for axis in axis_order(array.strides) if array.shape[axis] > 1]
    permuted = "" if order == sorted(order) else ":axes" + _option(order)
    span = 1 + sum(
        (array.shape[a] - 1) * abs(array.strides[a]) // array.dtype.itemsize for a in order
    )
    return f"{array.dtype.name}{_shape(array.shape)}{permuted}{':strided' * (span != array.size)}"


def _shape(shape: Any) -> str:
    return f"[{','.join(str(_rounded(length)) for length in np.ravel(shape))}]"


def _rounded(length: int) -> int:
    return int(length) if length <= _LONGEST_EXACT else 1 << round(math.log2(length))
