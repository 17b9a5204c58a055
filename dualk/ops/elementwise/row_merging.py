"""The merge rule of copy. Calls that pick one row on the device merge only with each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import Shape
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.merging import MOST_ITEMS, Merging, Part, is_input, is_output
from dualk.dispatch.staging import Stage
from dualk.fusion.statements import Picked, Statement
from dualk.ops.duplicates import shares_outputs
from dualk.ops.elementwise import merging
from dualk.ops.elementwise.problem import RowProblem
from dualk.ops.elementwise.rows import copy_rows
from dualk.ops.elementwise.statements import move_statement
from dualk.runtime.device import Device


class _Item(NamedTuple):
    src: Array
    dst: Array
    src_index: Array | None
    dst_index: Array | None


class _Kind(NamedTuple):
    dtypes: tuple[str, ...]
    """Of an item's fields. Names, since NumPy takes None for float64."""
    inc: bool

    def combine(self, stage: Stage, items: Sequence[_Item]) -> Call:
        src, dst, src_index, dst_index = zip(*items, strict=True)
        sources, outputs = Ragged.from_views(src), Ragged.from_views(dst)
        return copy_rows(stage, sources, outputs, src_index, dst_index, self.inc)

    def statements(self, item: _Item) -> list[Statement | None]:
        src, dst = (
            array if index is None else Picked(array, index)
            for array, index in zip(item[:2], item[2:], strict=True)
        )
        return [move_statement(dst, [src], self.inc)]


def _part(items: tuple[_Item, ...], operands: Sequence[Array | Ragged | None], inc: bool) -> Part:
    """Any row may be picked, so whole arrays count as read and written."""
    reads = [each for src, _, *indices in items for each in (src, *indices) if each is not None]
    kind = _Kind(tuple("" if each is None else each.dtype.name for each in operands), inc)
    return Part(kind, items, reads, [item.dst for item in items])


def _describe(call: Call) -> Part | None:
    if not isinstance(call.problem, RowProblem):
        return merging.COPY.describe(call)
    columns = src, dst, src_row, dst_row = [
        call.arguments[name] for name in ("src", "dst", "src_row", "dst_row")
    ]
    if len(dst) > MOST_ITEMS or shares_outputs(dst.layout):
        return None
    writes_row, reads_row = call.arguments["has_index"]
    items = tuple(
        _Item(
            src[item],
            dst[item],
            src_row[item] if reads_row[item] else None,
            dst_row[item] if writes_row[item] else None,
        )
        for item in np.flatnonzero(dst.layout.sizes).tolist()
    )
    return _part(items, columns, call.arguments["inc"])


def _recognise(device: Device, **arguments: Any) -> Part | None:
    item = _Item(*(arguments[name] for name in _Item._fields))
    src, dst, src_index, dst_index = item
    if type(src_index) is not Array and type(dst_index) is not Array:
        return merging.COPY.recognise(device, **arguments)
    inc, k = arguments["inc"], arguments["k"]
    if arguments["triangle"] is not None or type(k) is not int or k or type(inc) is not bool:
        return None
    if not (is_output(dst, device) and is_input(src, device, dst.dtype)):
        return None
    shape = _picked_shape(dst, dst_index)
    is_plain = shape is not None and shape == _picked_shape(src, src_index)
    return _part((item,), item, inc) if is_plain else None


def _picked_shape(array: Array, index: Any) -> Shape | None:
    """None unless the index is absent, or surely picks one row."""
    if index is None:
        return array.shape
    is_number = type(index) is Array and not index.ndim and index.dtype in dtypes.INTEGERS
    if is_number and index.device is array.device and array.ndim and array.shape[0]:
        return array.shape[1:]
    return None


COPY = Merging(_recognise, _describe)
