"""The index arrays of a copy: checked, copied, and turned into pairs of rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.groups import starts_of_runs
from dualk.arrays.layout import Shape
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import host_array
from dualk.dispatch.staging import Stage
from dualk.ops.duplicates import duplicates_of
from dualk.ops.elementwise.operands import Indices, Operand, check_count, check_shapes
from dualk.ops.elementwise.problem import Selection


class _Indexed(NamedTuple):
    """One item of src or dst, with its index if it has one."""

    name: str
    shape: Shape
    positions: np.ndarray | None

    @property
    def picked_shape(self) -> Shape:
        return self.shape if self.positions is None else self.positions.shape + self.shape[1:]

    def rows(self, row_rank: int) -> np.ndarray:
        """The number of each picked row, where a row is the last `row_rank` axes."""
        leading = self.shape[: max(len(self.shape) - row_rank, 0)]
        dtype = dtypes.index_type(math.prod(leading))
        if self.positions is None:
            return np.arange(math.prod(leading), dtype=dtype).reshape(leading)
        if len(leading) == 1:
            return self.positions
        within = np.arange(math.prod(leading[1:]), dtype=dtype).reshape(leading[1:])
        return np.asarray(np.add.outer(self.positions.astype(dtype) * within.size, within))


def select(
    stage: Stage, src: Operand, dst: Operand, src_index: Any, dst_index: Any, inc: bool
) -> Indices:
    """A copy's checked indices, and the rows that they pick."""
    sources = _indexed_items(stage, "src", src, src_index, dst)
    outputs = _indexed_items(stage, "dst", dst, dst_index, dst)
    duplicates = duplicates_of(dst.layout) if isinstance(dst, Ragged) else np.zeros(1, np.int64)
    # Items that share an output must agree on what its rows are.
    row_ranks = np.array([len(output.shape) for output in outputs], np.int64)
    np.minimum.at(row_ranks, duplicates, list(map(_row_rank, sources, outputs)))
    row_ranks = row_ranks[duplicates]
    dst_rows, src_rows = [], []
    for source, output, row_rank in zip(sources, outputs, row_ranks.tolist(), strict=True):
        check_shapes(source.name, source.picked_shape, output.name, output.picked_shape, inc)
        written, read = output.rows(row_rank), source.rows(row_rank)
        if read.shape != written.shape:
            read, _ = np.broadcast_arrays(read, written)
        dst_rows.append(written.ravel())
        src_rows.append(read.ravel())
    counts = np.array([len(rows) for rows in dst_rows], np.int64)
    rows = tuple(np.concatenate(each) if each[1:] else each[0] for each in (dst_rows, src_rows))
    if not inc and dst_index is not None:
        _refuse_repeats(rows[0], counts, duplicates, outputs)
    positions = ([each.positions for each in side] for side in (sources, outputs))
    return Indices(Selection(row_ranks, counts), rows, *positions)


def _row_rank(source: _Indexed, output: _Indexed) -> int:
    """The most trailing axes that no index touches."""
    indexed = [len(each.shape) - 1 for each in (source, output) if each.positions is not None]
    return min([len(output.shape) - (output.positions is not None), *indexed])


def _indexed_items(
    stage: Stage, name: str, operand: Operand, index: Any, dst: Operand
) -> list[_Indexed]:
    count = len(dst) if isinstance(dst, Ragged) else 1
    if isinstance(dst, Ragged) and isinstance(index, list | tuple | Ragged):
        check_count(f"{name}_index", index, dst)
        given = enumerate(stage.read_now(index))
        indices = [(f"{name}_index[{item}]", stage.read_now(each)) for item, each in given]
    else:
        indices = [(f"{name}_index", stage.read_now(index))] * count
    items = []
    for item, (index_name, values) in enumerate(indices):
        if isinstance(operand, Array):
            label, shape = name, operand.shape
        else:
            label, shape = f"{name}[{item}]", operand.layout.shape(item)
        if values is None:
            items.append(_Indexed(label, shape, None))
        else:
            positions = checked_positions(index_name, values, label, shape)
            items.append(_Indexed(f"{label}[{index_name}]", shape, positions))
    return items


def checked_positions(name: str, values: Any, array_name: str, shape: Shape) -> np.ndarray:
    """An index as a new array of positions that are in range, and not negative."""
    index = host_array(name, values)
    is_empty_list = not index.size and not isinstance(values, np.ndarray)
    if index.dtype.kind not in "biu" and not is_empty_list:
        raise IndexError(f"{name} must hold integers or booleans, not {index.dtype}")
    if not shape:
        raise IndexError(f"{name} cannot index {array_name}, which has no axes")
    if not index.ndim:
        raise IndexError(f"{name} must be an array, not one {index.dtype}")
    if index.dtype.kind == "b":
        if index.shape != shape[:1]:
            raise IndexError(f"{name} is a mask of shape {index.shape}, for {array_name} {shape}")
        return np.flatnonzero(index).astype(dtypes.index_type(shape[0]))
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < -shape[0] or high >= shape[0]:
        stray = high if high >= shape[0] else low
        raise IndexError(f"{name} holds {stray}, which is out of range for {array_name} {shape}")
    positions = index.astype(dtypes.index_type(shape[0]))
    return positions % shape[0] if low < 0 else positions


def _refuse_repeats(
    rows: np.ndarray, counts: np.ndarray, duplicates: np.ndarray, outputs: list[_Indexed]
) -> None:
    if starts_of_runs(np.sort(rows)).all():
        return
    items = np.repeat(np.arange(len(duplicates)), counts)
    order = np.lexsort((rows, duplicates[items]))
    repeats = ~starts_of_runs(rows[order], duplicates[items[order]])
    for item in np.unique(items[order[repeats]]):
        if all(outputs[item].shape):
            raise ValueError(f"{outputs[item].name} repeats a row, which only inc=True allows")
