"""Plans for a move of one array without indices: by lines, or by tiles."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import VECTOR_BYTES, ArrayLayout, Shape
from dualk.dispatch.plans import Argument, Plan
from dualk.ops.axes import simplify
from dualk.ops.elementwise.planning.pieces import group_size, plan_teams
from dualk.ops.elementwise.planning.recipe import OPERANDS, KernelFor, Recipe, leading_arguments
from dualk.ops.elementwise.problem import Problem
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device

THREADS = 256
_WIDEST = 8
_BYTES_IN_FLIGHT = 16
"""For each thread and operand. More makes the groups fewer and longer, and measures slower."""
_DEEPEST = 4
_SHORTEST_IN_VECTORS = 8
"""A line with fewer vectors than this is mostly ragged ends, unless all lines are aligned."""
TILE_DEPTH = 8
"""Values of four bytes that a thread turns."""
_CPU_TILE = 4096
_NARROWEST_TILE = 4
_SMALLEST_PLANE = 2048
_CUT_COST = 8
"""Where the edge of a tile cuts a run of memory, it wastes the time of this many elements."""
_UNALIGNED_CUT_COST = 48
"""Two groups then write parts of one sector."""


class Axis(NamedTuple):
    length: int
    strides: Shape
    """For each operand."""


class Nest(NamedTuple):
    """The loops of a move, innermost in dst first."""

    axes: list[Axis]
    starts: Shape
    """For each operand, the first offset from its aligned pointer."""

    @classmethod
    def of(cls, problem: Problem) -> Nest:
        views = [view for view in (problem.dst, *problem.sources) if isinstance(view, ArrayLayout)]
        shape = views[0].shape
        if problem.triangle is not None:
            sign, k = problem.triangle
            views.append(ArrayLayout(views[1].shape, (-sign, sign), np.dtype(np.int64), -sign * k))
        strides = [_broadcast(view, len(shape)) for view in views]
        lengths, steps, offsets = simplify(shape, strides)
        absent = (0,) * (OPERANDS - len(views))
        axes = [Axis(n, (*each, *absent)) for n, *each in zip(lengths, *steps, strict=True)]
        starts = [view.misalignment + offset for view, offset in zip(views, offsets, strict=True)]
        return cls(axes[::-1], (*starts, *absent))

    def index_type(self, count: int) -> np.dtype:
        """For counts up to `count`, and for offsets up to a vector outside the operands."""
        reaches = [
            abs(start) + sum((n + _WIDEST) * abs(strides[operand]) for n, strides in self.axes)
            for operand, start in enumerate(self.starts)
        ]
        return dtypes.index_type(max(count, *reaches))

    def arguments(self, plan: Plan, index: np.dtype, line: Axis, other: Axis) -> list[Argument]:
        """The starts, two axes' strides, and a table of the axes that are left in the nest."""
        table = np.array([(n, *strides) for n, strides in self.axes], index)
        numbers = (*self.starts, *line.strides, *other.strides)
        return [*map(index.type, numbers), plan.table(table), np.int32(len(table))]


def is_single(problem: Problem) -> bool:
    return isinstance(problem.dst, ArrayLayout) and problem.selection is None


def plan_strided(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """Any move, on a GPU."""
    return (plan_lines if is_single(problem) else plan_teams)(problem, device, kernel_for)


def plan_lines(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """Each line of dst is cut into slots, which are aligned vectors, and threads take slots."""
    nest = Nest.of(problem)
    line, *outer = nest.axes
    width, slots = _slots(nest, max(dtype.itemsize for dtype in problem.dtypes))
    total = slots * math.prod(axis.length for axis in outer)
    index = nest.index_type(total * width)
    recipe = Recipe.of(problem, index, group_size(device, THREADS))
    recipe = recipe._replace(width=width, depth=_depth(problem, width))
    # The outermost axis needs no division, and so no length.
    outermost = outer.pop() if outer else Axis(1, (0,) * OPERANDS)
    plan = Plan(device)
    plan.launch(
        kernel_for("lines", recipe),
        ceil_div(total, recipe.threads * recipe.depth),
        recipe.threads,
        *leading_arguments(problem, recipe),
        *Nest(outer, nest.starts).arguments(plan, index, line, outermost),
        *map(index.type, (line.length, slots, total)),
        np.int32(_has_gaps(nest)),
    )
    return plan


def _slots(nest: Nest, itemsize: int) -> tuple[int, int]:
    """The elements in a slot, and the slots that are sure to cover a line."""
    line, *outer = nest.axes
    width = min(VECTOR_BYTES // itemsize, _WIDEST)
    spacing = math.gcd(width, *(axis.strides[0] for axis in outer))
    latest_phase = width - spacing + nest.starts[0] % spacing
    is_aligned = latest_phase == 0 and line.length % width == 0
    is_long = line.length >= _SHORTEST_IN_VECTORS * width or not outer
    if line.strides[0] == 1 and (is_aligned or is_long):
        return width, ceil_div(latest_phase + line.length, width)
    return 1, line.length


def _depth(problem: Problem, width: int) -> int:
    narrowest = min(dtype.itemsize for dtype in problem.dtypes)
    return min(ceil_div(_BYTES_IN_FLIGHT, width * narrowest), _DEEPEST)


def _has_gaps(nest: Nest) -> bool:
    """Whether dst skips memory within its lines, or from one to the next."""
    line, *outer = nest.axes
    return line.strides[0] > 1 or (bool(outer) and outer[0].strides[0] > line.length)


class Crossing(NamedTuple):
    """A source whose innermost axis is not that of dst."""

    operand: int
    axis: int


def find_crossing(problem: Problem) -> Crossing | None:
    if not is_single(problem):
        return None
    axes = Nest.of(problem).axes
    for operand in range(1, 1 + len(problem.sources)):
        steps = [abs(axis.strides[operand]) or math.inf for axis in axes]
        if min(steps) < steps[0] < math.inf:
            return Crossing(operand, steps.index(min(steps)))
    return None


def supports_tiles(problem: Problem, device: Device) -> bool:
    return find_crossing(problem) is not None


def prefers_tiles(problem: Problem, device: Device) -> bool:
    """Small planes would leave most of a tile empty, and the cache copes with those."""
    crossing = find_crossing(problem)
    if crossing is None:
        return False
    axes = Nest.of(problem).axes
    return axes[0].length * axes[crossing.axis].length >= _SMALLEST_PLANE


def plan_tiles(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """For a GPU: a group turns a tile in local memory."""
    threads = group_size(device, THREADS)
    itemsize = Recipe.of(problem, np.dtype(np.int32), threads).value.itemsize
    tile = threads * TILE_DEPTH * 4 // max(itemsize, 2)
    while (tile + tile // 32) * itemsize > device.local_memory:
        tile //= 2
    return _plan_turning(problem, device, kernel_for, "tiles", min(threads, tile), tile)


def plan_blocks(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """For a CPU: a work-item turns a tile in its cache."""
    return _plan_turning(problem, device, kernel_for, "blocks", 1, _CPU_TILE)


def _plan_turning(
    problem: Problem, device: Device, kernel_for: KernelFor, name: str, threads: int, tile: int
) -> Plan:
    """Columns run along dst's innermost axis, and rows along that of the crossing source."""
    nest, crossing = Nest.of(problem), find_crossing(problem)
    if crossing is None:
        raise ValueError("tiles need a source that crosses dst")
    # The kernels turn a, so the two sources trade places if it is x that crosses.
    order = (0, 1, 2) if crossing.operand == 1 else (0, 2, 1)
    axes = [Axis(n, tuple(strides[each] for each in order)) for n, strides in nest.axes]
    rows, columns = axes.pop(crossing.axis), axes.pop(0)
    in_vector = VECTOR_BYTES // problem.dtypes[0].itemsize
    is_aligned = nest.starts[0] % in_vector == rows.strides[0] % in_vector == 0
    column_shift, row_shift = _tile_shifts(columns.length, rows.length, tile, is_aligned)
    counts = ceil_div(columns.length, 1 << column_shift), ceil_div(rows.length, 1 << row_shift)
    groups = math.prod([*counts, *(axis.length for axis in axes)])
    index = nest.index_type(groups)
    recipe = Recipe.of(problem, index, threads)
    pointers = leading_arguments(problem, recipe)
    pointers[:OPERANDS] = [pointers[each] for each in order]
    late = recipe.sources == 2 and 0 < abs(columns.strides[2]) < abs(rows.strides[2])
    a, x = (recipe.stored[each] for each in order[1:])
    recipe = recipe._replace(a=a, x=x, depth=tile // threads, late=late)
    recipe = recipe._replace(column_shift=column_shift, row_shift=row_shift)
    plan = Plan(device)
    starts = tuple(nest.starts[each] for each in order)
    plan.launch(
        kernel_for(name, recipe),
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
        tiles = ceil_div(columns, wide) * ceil_div(rows, high)
        writes = (_CUT_COST if is_aligned else _UNALIGNED_CUT_COST) / wide * (wide < columns)
        return tiles * (1 + writes + _CUT_COST / high * (high < rows))

    # A tie goes to the wider tile, whose writes are longer.
    shift = min(range(bits - narrowest, narrowest - 1, -1), key=cost)
    return shift, bits - shift


def _broadcast(view: ArrayLayout, rank: int) -> Shape:
    """Strides for `rank` axes, aligned at the last."""
    kept = [step * (n > 1) for n, step in zip(view.shape[::-1], view.strides[::-1], strict=False)]
    return tuple([*kept, *[0] * rank][:rank][::-1])
