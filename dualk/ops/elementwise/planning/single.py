"""Plans for one array without indices, whose loops need no tables: by lines, or by tiles.

A *line* is a run along the innermost axis of dst. Where a source is transposed, so that its own
innermost axis is another, a group instead takes a *tile* of the plane of those two axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import VECTOR_BYTES, ArrayLayout, Shape
from dualk.dispatch.plans import Argument, Null, Plan
from dualk.ops.axes import simplify
from dualk.ops.elementwise.planning.config import (
    OPERANDS,
    Axis,
    KernelConfig,
    KernelFor,
    leading_arguments,
)
from dualk.ops.elementwise.planning.pieces import CHUNK, is_streamed, plan_chunks, plan_teams
from dualk.ops.elementwise.problem import Problem
from dualk.ops.sharing import group_size
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device

THREADS = 256
_WIDEST = 8
_BYTES_IN_FLIGHT = 16
"""The bytes that a thread loads at once from each operand. More measures slower."""
_DEEPEST = 4
_SHORTEST_IN_VECTORS = 8
"""A line with fewer vectors than this is mostly ragged ends, unless all lines are aligned."""
TILE_DEPTH = 8
"""Values of four bytes that a thread transposes."""
_CPU_TILE = 4096
_NARROWEST_TILE = 4
_SMALLEST_PLANE = 2048
_CUT_COST = 8
"""Where the edge of a tile cuts a run of memory, it wastes the time of this many elements."""
_UNALIGNED_CUT_COST = 48
"""The same, where two groups write parts of one 32-byte sector."""


class Nest(NamedTuple):
    """The loop nest of one array, innermost in dst first."""

    axes: Sequence[Axis]
    starts: Shape
    """For each operand, the first offset from its aligned pointer."""

    @staticmethod
    @lru_cache(maxsize=8)
    def of(problem: Problem) -> Nest:
        """The nest of a problem, which each variant asks for in turn."""
        views = [view for view in (problem.dst, *problem.sources) if isinstance(view, ArrayLayout)]
        shape = views[0].shape
        if problem.triangle is not None:
            sign, k = problem.triangle
            views.append(ArrayLayout(views[1].shape, (-sign, sign), np.dtype(np.int64), -sign * k))
        strides = [_broadcast(view, len(shape)) for view in views]
        lengths, steps, offsets = simplify(shape, strides)
        absent = (0,) * (OPERANDS - len(views))
        axes = [Axis(*each) for each in zip(lengths, *steps, strict=True)]
        starts = [view.misalignment + offset for view, offset in zip(views, offsets, strict=True)]
        return Nest(axes[::-1], (*starts, *absent))

    def index_type(self, count: int) -> np.dtype:
        """The integers for counts up to `count`, and offsets up to a vector past the operands."""
        reaches = [
            abs(start)
            + sum((axis.length + _WIDEST) * abs(axis.strides[operand]) for axis in self.axes)
            for operand, start in enumerate(self.starts)
        ]
        return dtypes.index_type(max(count, *reaches))

    def arguments(self, plan: Plan, index: np.dtype, line: Axis, other: Axis) -> list[Argument]:
        """The starts, two axes' strides, and a table of the axes that are left in the nest."""
        table = plan.table(np.array(self.axes, index)) if self.axes else Null(index)
        numbers = (*self.starts, *line.strides, *other.strides)
        return [*map(index.type, numbers), table, np.int32(len(self.axes))]


def is_single(problem: Problem) -> bool:
    """Whether dst is one array, and there are no indices."""
    return isinstance(problem.dst, ArrayLayout) and problem.selection is None


def plan_strided(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for any elementwise op on a GPU."""
    return (plan_lines if is_single(problem) else plan_teams)(problem, device, kernel_for)


def plan_chunked(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for any elementwise op on a CPU. With one array, work-item n takes its nth chunk."""
    if not is_single(problem):
        return plan_chunks(problem, device, kernel_for)
    nest, index = Nest.of(problem), np.dtype(np.int64)
    line, rows = [*nest.axes, Axis(1)][:2]
    total = math.prod(axis.length for axis in nest.axes)
    config = KernelConfig.of(problem, index, threads=1)
    plan = Plan(device)
    plan.launch(
        kernel_for("chunks_of_one", config),
        ceil_div(total, CHUNK),
        config.threads,
        *leading_arguments(problem, config),
        *Nest(nest.axes[2:], nest.starts).arguments(plan, index, line, rows),
        *map(index.type, (line.length, rows.length, total, is_streamed(total, config))),
    )
    return plan


def plan_lines(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan that cuts each line into slots, which are aligned vectors, for threads to take."""
    nest = Nest.of(problem)
    line, *outer = nest.axes
    width, slots = _slots(nest, max(dtype.itemsize for dtype in problem.dtypes))
    total = slots * math.prod(axis.length for axis in outer)
    index = nest.index_type(total * width)
    config = KernelConfig.of(problem, index, group_size(device, THREADS))
    config = config._replace(width=width, depth=_depth(problem, width))
    # The outermost axis needs no division, and so no length.
    outermost = outer.pop() if outer else Axis(1)
    plan = Plan(device)
    plan.launch(
        kernel_for("lines", config),
        ceil_div(total, config.threads * config.depth),
        config.threads,
        *leading_arguments(problem, config),
        *Nest(outer, nest.starts).arguments(plan, index, line, outermost),
        *map(index.type, (line.length, slots, total)),
        np.int32(_has_gaps(nest)),
    )
    return plan


def _slots(nest: Nest, itemsize: int) -> tuple[int, int]:
    """The elements in a slot, and the slots that are sure to cover a line."""
    line, *outer = nest.axes
    # Where vectors are too wide, narrow elements still go a word at a time.
    for width in min(VECTOR_BYTES // itemsize, _WIDEST), max(4 // itemsize, 1):
        spacing = math.gcd(width, *(axis.dst for axis in outer))
        # The most that any line starts past an aligned vector.
        misalignment = width - spacing + nest.starts[0] % spacing
        is_aligned = misalignment == 0 and line.length % width == 0
        is_long = line.length >= _SHORTEST_IN_VECTORS * width or not outer
        if line.dst == 1 and (is_aligned or is_long):
            return width, ceil_div(misalignment + line.length, width)
    return 1, line.length


def _depth(problem: Problem, width: int) -> int:
    narrowest = min(dtype.itemsize for dtype in problem.dtypes)
    return min(ceil_div(_BYTES_IN_FLIGHT, width * narrowest), _DEEPEST)


def _has_gaps(nest: Nest) -> bool:
    """Whether dst skips memory within its lines, or from one to the next."""
    line, *outer = nest.axes
    return line.dst > 1 or (bool(outer) and outer[0].dst > line.length)


class Transposed(NamedTuple):
    """A source whose innermost axis is not that of dst, and the place of that axis in the nest."""

    operand: int
    axis: int


def find_transposed(problem: Problem) -> Transposed | None:
    if not is_single(problem):
        return None
    axes = Nest.of(problem).axes
    for operand in range(1, 1 + len(problem.sources)):
        steps = [abs(axis.strides[operand]) or math.inf for axis in axes]
        if min(steps) < steps[0] < math.inf:
            return Transposed(operand, steps.index(min(steps)))
    return None


def supports_tiles(problem: Problem, device: Device) -> bool:
    return find_transposed(problem) is not None


def prefers_tiles(problem: Problem, device: Device) -> bool:
    """Whether the planes are large. The cache copes with small ones, which leave tiles empty."""
    transposed = find_transposed(problem)
    if transposed is None:
        return False
    axes = Nest.of(problem).axes
    return axes[0].length * axes[transposed.axis].length >= _SMALLEST_PLANE


def plan_tiles(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for a GPU: a group transposes a tile in local memory."""
    threads = group_size(device, THREADS)
    itemsize = KernelConfig.of(problem, np.dtype(np.int32), threads).value.itemsize
    tile = threads * TILE_DEPTH * 4 // max(itemsize, 2)
    while (tile + tile // 32) * itemsize > device.local_memory:
        tile //= 2
    return _plan_transpose(problem, device, kernel_for, "tiles", min(threads, tile), tile)


def plan_blocks(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for a CPU: a work-item transposes a tile in its cache."""
    return _plan_transpose(problem, device, kernel_for, "blocks", 1, _CPU_TILE)


def _plan_transpose(
    problem: Problem, device: Device, kernel_for: KernelFor, name: str, threads: int, tile: int
) -> Plan:
    """A plan of tiles, with columns along dst's innermost axis and rows along the source's."""
    nest, transposed = Nest.of(problem), find_transposed(problem)
    if transposed is None:
        raise ValueError("tiles need a transposed source")
    # The kernels transpose a, so the two sources trade places if it is x that needs it.
    order = (0, 1, 2) if transposed.operand == 1 else (0, 2, 1)
    axes = [Axis(axis.length, *(axis.strides[each] for each in order)) for axis in nest.axes]
    rows, columns = axes.pop(transposed.axis), axes.pop(0)
    in_vector = VECTOR_BYTES // problem.dtypes[0].itemsize
    is_aligned = nest.starts[0] % in_vector == rows.dst % in_vector == 0
    column_shift, row_shift = _tile_shifts(columns.length, rows.length, tile, is_aligned)
    counts = ceil_div(columns.length, 1 << column_shift), ceil_div(rows.length, 1 << row_shift)
    groups = math.prod([*counts, *(axis.length for axis in axes)])
    index = nest.index_type(groups)
    config = KernelConfig.of(problem, index, threads)
    pointers = leading_arguments(problem, config)
    pointers[:OPERANDS] = [pointers[each] for each in order]
    late = config.sources == 2 and 0 < abs(columns.x) < abs(rows.x)
    a, x = (config.stored[each] for each in order[1:])
    config = config._replace(a=a, x=x, depth=tile // threads, late=late)
    config = config._replace(column_shift=column_shift, row_shift=row_shift)
    plan = Plan(device)
    starts = tuple(nest.starts[each] for each in order)
    plan.launch(
        kernel_for(name, config),
        groups,
        threads,
        *pointers,
        *Nest(axes, starts).arguments(plan, index, columns, rows),
        *map(index.type, (columns.length, rows.length, *counts)),
    )
    return plan


def _tile_shifts(columns: int, rows: int, tile: int, is_aligned: bool) -> tuple[int, int]:
    """The logarithms of a tile's sides: as near to a square as leaves little of the tiles empty."""
    bits = tile.bit_length() - 1
    narrowest = _NARROWEST_TILE.bit_length() - 1

    def cost(shift: int) -> float:
        wide, high = 1 << shift, tile >> shift
        tiles: int = ceil_div(columns, wide) * ceil_div(rows, high)
        writes = (_CUT_COST if is_aligned else _UNALIGNED_CUT_COST) / wide * (wide < columns)
        return tiles * (1 + writes + _CUT_COST / high * (high < rows))

    # A tie goes to the wider tile, whose writes are longer.
    shift = min(range(bits - narrowest, narrowest - 1, -1), key=cost)
    return shift, bits - shift


def _broadcast(view: ArrayLayout, rank: int) -> Shape:
    """Strides for `rank` axes, aligned at the last."""
    kept = [step * (n > 1) for n, step in zip(view.shape[::-1], view.strides[::-1], strict=False)]
    return tuple([*kept, *[0] * rank][:rank][::-1])
