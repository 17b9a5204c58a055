"""A copy from or to one row, whose number is read on the device: its checks and its reference."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.overlap import overlaps, overlaps_elsewhere
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.staging import Stage
from dualk.ops.duplicates import shares_outputs
from dualk.ops.elementwise.operands import Operand, check_broadcast, check_count, check_shapes
from dualk.ops.elementwise.problem import Problem, RowProblem, Rows


def is_row_index(index: Any, dst: Operand) -> bool:
    """Whether an index is a 0-d array, or for many items has one."""
    if isinstance(dst, Ragged) and isinstance(index, Ragged):
        return not index.layout.ranks.all()
    entries = index if isinstance(dst, Ragged) and isinstance(index, list | tuple) else [index]
    return any(isinstance(each, Array | np.ndarray) and not each.ndim for each in entries)


def copy_rows(
    stage: Stage, src: Operand, dst: Operand, src_index: Any, dst_index: Any, inc: bool
) -> Call:
    """The call for staged operands. At least one index is a row index."""
    output = _side(stage, "dst", dst, dst_index, dst)
    source = _side(stage, "src", src, src_index, dst)
    written, read = output.first_rows(), source.first_rows()
    if isinstance(dst, Array):
        check_shapes(source.name, read[0].shape, output.name, written[0].shape, inc)
    else:
        check_broadcast(source.name, read, output.name, written, inc)
    # Two rows of one array are the same or disjoint, so such a source is safe to read.
    is_alike = (source.has_index == output.has_index).all()
    is_alike &= not shares_outputs(output.items.layout)
    if (overlaps_elsewhere if is_alike else overlaps)(source.items, output.items):
        snapshot: Any = stage.snapshot
        source = source._replace(items=_as_items(snapshot(src), len(written)))
        read = source.first_rows()
    first_rows = Problem(
        dst=written.layout,
        sources=(read.layout,),
        dtypes=(dst.dtype, src.dtype),
        inc=inc,
        scaled=False,
        factors=None,
        triangle=None,
        selection=None,
        separate=False,
    )
    problem = RowProblem(
        first_rows,
        (output.rows(), source.rows()),
        tuple(side.numbers.dtype if side.numbers else None for side in (output, source)),
        output.items.layout,
    )
    arguments = {
        "dst": output.items,
        "src": source.items,
        "dst_row": output.numbers,
        "src_row": source.numbers,
        "has_index": (output.has_index, source.has_index),
        "inc": inc,
    }
    return Call(problem if written.layout.sizes.any() else None, arguments, dst)


class _Side(NamedTuple):
    """src or dst, with an entry for each item of dst."""

    name: str
    """Of its rows, for errors."""
    items: Ragged
    numbers: Ragged | None
    has_index: np.ndarray
    """Where this is False, `numbers` repeats another item's."""

    @property
    def row_axes(self) -> np.ndarray:
        """A mask of each indexed item's first axis, in its layout's tables."""
        layout = self.items.layout
        places = np.arange(layout.shapes.shape[1], 0, -1)
        is_first: np.ndarray = (places == layout.ranks[:, None]) & self.has_index[:, None]
        return is_first

    def first_rows(self) -> Ragged:
        layout = self.items.layout
        shapes = np.where(self.row_axes, 1, layout.shapes)
        return self.items.broadcast_to(layout.ranks - self.has_index, shapes)

    def rows(self) -> Rows:
        layout, axes = self.items.layout, self.row_axes
        counts = np.where(axes, layout.shapes, 1).prod(axis=1)
        places = self.numbers.layout if self.numbers else None
        return Rows(
            counts,
            (layout.strides * axes).sum(axis=1),
            *((places.offsets, places.buffers) if places else (0 * counts, 0 * counts)),
        )


def _side(stage: Stage, name: str, operand: Operand, index: Any, dst: Operand) -> _Side:
    count = len(dst) if isinstance(dst, Ragged) else 1
    items, index_name = _as_items(operand, count), f"{name}_index"
    has_index = np.full(count, index is not None)
    if isinstance(dst, Ragged) and isinstance(index, list | tuple | Ragged):
        check_count(index_name, index, dst)
        if not isinstance(index, Ragged):
            has_index = np.array([each is not None for each in index])
            index = [index[item] for item in np.where(has_index, range(count), has_index.argmax())]
    if not has_index.any():
        return _Side(name, items, None, has_index)
    numbers = _as_items(stage.clear_of(_row_numbers(stage, index_name, index, dst), dst), count)
    side = _Side(f"a row of {name}", items, numbers, has_index)
    if (rowless := has_index & ((items.layout.ranks == 0) | (side.rows().counts == 0))).any():
        label = name if isinstance(operand, Array) else f"{name}[{rowless.argmax()}]"
        shape = items.layout.shape(int(rowless.argmax()))
        raise IndexError(f"{index_name} cannot pick a row of {label}, which has shape {shape}")
    return side


def _row_numbers(stage: Stage, name: str, index: Any, dst: Operand) -> Operand:
    """An index as one 0-d integer array on the device, or as one for each item."""
    is_each = isinstance(dst, Ragged) and isinstance(index, list | tuple | Ragged)
    if isinstance(index, Ragged):
        are_scalars = is_each and not index.layout.ranks.any()
    else:
        entries = index if is_each else [index]
        are_scalars = all(
            isinstance(each, Array | np.ndarray) and not each.ndim for each in entries
        )
    if not are_scalars:
        raise IndexError(f"{name} must be a 0-d array too, since another index picks one row")
    numbers = stage.inputs(name, index) if is_each else stage.input(name, index)
    if numbers.dtype not in dtypes.INTEGERS:
        raise IndexError(f"{name} must be an integer to pick one row, not {numbers.dtype}")
    return numbers


def _as_items(operand: Operand, count: int) -> Ragged:
    if isinstance(operand, Ragged):
        return operand
    return Ragged.from_views([operand]).take(np.zeros(count, np.int64))


def reference(
    dst: list[np.ndarray],
    src: list[np.ndarray],
    dst_row: list[np.ndarray] | None,
    src_row: list[np.ndarray] | None,
    has_index: tuple[np.ndarray, np.ndarray],
    inc: bool,
) -> None:
    """The copy in NumPy, item after item."""
    sides = [*zip((dst, src), (dst_row, src_row), has_index, strict=True)]
    for item in range(len(dst)):
        output, values = (
            arrays[item][int(rows[item]) % len(arrays[item]), ...]
            if rows and has[item]
            else arrays[item]
            for arrays, rows, has in sides
        )
        total = dtypes.accumulator(output.dtype)
        output[...] = output.astype(total) + values.astype(total) if inc else values
