"""Plans for a fused function, which both back ends share.

The outputs are visited in *lines*, along the innermost axis of the first. A line is cut into
*slots* of `width` elements. A thread takes a slot: it loads all the inputs, computes, and then
stores, so an output may be an input too.

The loops are a *nest*. For each axis, innermost first, it has a length and then a stride for each
array. One array's nest is among the kernel's arguments. Many arrays are cut into pieces, each for a
team of threads as in `dualk.ops.elementwise.planning.pieces`, and the kernel follows three tables:

    Group → Piece → the item's record: where it starts in each array, and then its nest
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import expand, group_by, starts_of_runs
from dualk.arrays.layout import VECTOR_BYTES, ArrayLayout, Layout, as_items, padded
from dualk.dispatch.plans import Argument, Operand, Plan, Scalar, Variant
from dualk.expressions.lowering import lower
from dualk.expressions.program import Program
from dualk.ops.axes import simplify_items
from dualk.ops.elementwise.planning.items import duplicates_of
from dualk.ops.elementwise.planning.pieces import form_groups, group_size
from dualk.ops.fused.problem import Problem, argument_names
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device

THREADS = 256
_TEAM_THREADS = 128
_MOST_PASSES = 4
"""Of a group over one piece. More spread the cost of reading the tables, but leave fewer groups."""
_GROUPS_FOR_A_UNIT = 32
_WIDEST = 8
_MOST_UNROLLED_NODES = 2000
"""A GPU's kernel has the program once for each element of a slot, and takes as long to compile."""
_CPU_WIDTH = 16
_CPU_CHUNK = 1 << 14
"""Elements for a work-item on a CPU."""
_PIECE_COST = 4
"""On a CPU, starting a piece takes about as long as this many slots."""
_TILE_SIDE = 32
"""In elements."""
_ARGUMENT_BYTES = 1024
"""All that OpenCL promises a kernel."""


class Access(IntEnum):
    """How a kernel reaches the elements of an operand that are in one slot."""

    ARGUMENT = 0
    """It is a scalar."""
    REPEATED = 1
    """They are all one element."""
    VECTOR = 2
    STRIDED = 3


class Group(NamedTuple):
    """The record of a group, whose teams share the pieces from `first` up to `end`."""

    first: Any
    end: Any
    team_shift: Any
    """The logarithm of the number of threads in a team."""


class Piece(NamedTuple):
    """The record of a piece: a range of one item's slots."""

    item: Any
    start: Any
    stop: Any


class KernelOperand(NamedTuple):
    """One of a kernel's inputs or outputs."""

    name: str
    dtype: np.dtype
    access: Access
    column: int
    """Its place among the arrays, which is that of its strides and its start."""


class KernelConfig(NamedTuple):
    """The constants of a fused kernel."""

    program: Program
    accesses: tuple[Access, ...]
    """Of the inputs, and then of the outputs."""
    index_type: np.dtype
    threads: int
    width: int
    rank: int
    is_interleaved: bool
    """Whether a slot's elements are spread along its line, so that neighbouring threads take
    neighbouring elements. That suits a GPU when an output cannot be written in vectors."""
    tile: tuple[int, int] | None
    """If slots are numbered tile by tile: how many a tile has in a line, and how many lines."""
    passes: int | None
    """The slots that a thread takes; None if the tables say."""

    @property
    def operands(self) -> tuple[list[KernelOperand], list[KernelOperand]]:
        """The inputs and the outputs, in the order of the kernel's first parameters."""
        inputs, outputs = argument_names(self.program)
        kinds = self.program.inputs + self.program.output_dtypes
        columns = (np.cumsum(np.not_equal(self.accesses, Access.ARGUMENT)) - 1).tolist()
        every = [*map(KernelOperand, inputs + outputs, kinds, self.accesses, columns)]
        return every[: len(inputs)], every[len(inputs) :]

    @property
    def arrays(self) -> int:
        return len(self.accesses) - self.accesses.count(Access.ARGUMENT)

    @property
    def nest_size(self) -> int:
        return self.rank * (1 + self.arrays)


KernelFor = Callable[[KernelConfig, Any], Any]
"""Gives a back end's kernel for a config, on a device."""


def gpu_variants(kernel_for: KernelFor) -> list[Variant]:
    """They run anywhere, and the last supports every problem."""
    plan = partial(_plan, kernel_for=kernel_for, for_cpu=False)
    return [
        Variant("tiled", partial(plan, is_tiled=True), _has_transposed, _prefers_tiles),
        Variant("strided", partial(plan, is_tiled=False)),
    ]


def cpu_variants(kernel_for: KernelFor) -> list[Variant]:
    """A group is one work-item, which takes a long run of slots in wide vectors."""
    plan = partial(_plan, kernel_for=kernel_for, for_cpu=True)
    return [
        Variant(
            "blocked",
            partial(plan, is_tiled=True),
            lambda problem, device: device.kind != "gpu" and _has_transposed(problem, device),
            lambda problem, device: device.kind == "cpu" and _prefers_tiles(problem, device),
        ),
        Variant(
            "chunked",
            partial(plan, is_tiled=False),
            lambda problem, device: device.kind != "gpu",
            lambda problem, device: device.kind == "cpu",
        ),
    ]


class _Loops(NamedTuple):
    """The loops of the items that are not empty. A single array is one item."""

    nests: np.ndarray
    """By item and axis: a length, and the arrays' strides."""
    starts: np.ndarray
    """By array and item: the first offset, from a pointer that is aligned for vectors."""
    buffers: np.ndarray
    """By array and item. The items of one launch lie in the same buffers."""
    rounds: np.ndarray
    """Items of a later round must go into a later launch."""

    @staticmethod
    @lru_cache(maxsize=8)
    def of(problem: Problem) -> _Loops:
        """The loops of a problem, which each variant asks for in turn."""
        layouts = [as_items(each, problem.items or 1) for each in _arrays(problem)]
        first_output = len(layouts) - len(problem.outputs)
        filled = np.flatnonzero(layouts[first_output].sizes)
        width = max(each.shapes.shape[1] for each in layouts)
        strides = np.stack([padded(a.strides * (a.shapes > 1), width, 0)[filled] for a in layouts])
        shapes = padded(layouts[first_output].shapes, width, 1)[filled]
        # The axes follow the first array that they are given, which must be the first output.
        _, axes, flips = simplify_items(shapes, np.roll(strides, -first_output, axis=0))
        axes[:, :, 1:] = np.roll(axes[:, :, 1:], first_output, axis=2)
        offsets, buffers = np.stack([(a.offsets, a.buffers) for a in layouts], axis=1)[:, :, filled]
        starts = offsets + np.roll(flips, first_output, axis=0)
        return _Loops(axes, starts, buffers, _rounds(layouts[first_output:])[filled])

    def transposed_axis(self) -> int | None:
        """The innermost axis of an array whose elements lie far apart along the lines."""
        steps = np.abs(self.nests[0, :, 1:].T)
        innermost = np.where(steps, steps, np.inf).argmin(axis=1)
        return next((int(axis) for axis in innermost[steps[:, 0] > 0] if axis), None)

    def index_type(self, slots: int, width: int) -> np.dtype:
        """The integers of counts, and of offsets within an item. Its start always has 64 bits."""
        reach = ((self.nests[:, :, :1] + width) * np.abs(self.nests[:, :, 1:])).sum(axis=1)
        return dtypes.index_type(max(reach.max(), slots))


def _arrays(problem: Problem) -> list[ArrayLayout | Layout]:
    return [each for each in (*problem.inputs, *problem.outputs) if each is not None]


def _rounds(outputs: list[Layout]) -> np.ndarray:
    """For each item, the longest chain of earlier ones that share outputs, and end in it."""
    count = len(outputs[0])
    firsts = np.stack([*map(duplicates_of, outputs)], axis=1)
    rounds = np.zeros(count, np.int64)
    if (firsts != np.arange(count)[:, None]).any():
        taken: dict[tuple[int, int], int] = {}
        for item, row in enumerate(firsts.tolist()):
            rounds[item] = mine = max(taken.get(output, 0) for output in enumerate(row))
            taken |= dict.fromkeys(enumerate(row), mine + 1)
    return rounds


def _has_transposed(problem: Problem, device: Device) -> bool:
    return problem.items is None and _Loops.of(problem).transposed_axis() is not None


def _prefers_tiles(problem: Problem, device: Device) -> bool:
    """Whether lines are long. The cache copes with short ones, which leave tiles empty."""
    lengths = _Loops.of(problem).nests[0, :, 0]
    return bool(min(lengths[0], lengths[1:].prod()) >= _TILE_SIDE)


def _plan(
    problem: Problem, device: Device, kernel_for: KernelFor, for_cpu: bool, is_tiled: bool
) -> Plan:
    loops = _Loops.of(problem)
    if is_tiled:
        order = dict.fromkeys([0, loops.transposed_axis() or 0, *range(loops.nests.shape[1])])
        loops = loops._replace(nests=loops.nests[:, [*order]])
    width = _CPU_WIDTH if for_cpu else _gpu_width(problem)
    accesses = _accesses(problem, loops, width, alignment=1 if for_cpu else width)
    is_interleaved = not for_cpu and Access.STRIDED in accesses[len(problem.inputs) :]
    if is_interleaved:
        accesses = tuple(Access.STRIDED if each is Access.VECTOR else each for each in accesses)

    slots, lines = ceil_div(loops.nests[:, 0, 0], width), loops.nests[:, 1:, 0].prod(axis=1)
    tile = (_TILE_SIDE // (1 if is_interleaved else width), _TILE_SIDE) if is_tiled else None
    if tile:
        slots, lines = ceil_div(slots, tile[0]) * tile[0], ceil_div(lines, tile[1]) * tile[1]
    totals = slots * lines
    index = loops.index_type(max(totals.max(), len(totals) + totals.sum() // 32), width)
    nbytes = 16 * len(accesses) + index.itemsize * (loops.nests[0].size + 1)
    has_tables = problem.items is not None or nbytes > _ARGUMENT_BYTES
    config = KernelConfig(
        problem.program,
        accesses,
        index,
        threads=1 if for_cpu else group_size(device, _TEAM_THREADS if has_tables else THREADS),
        width=width,
        rank=loops.nests.shape[1],
        is_interleaved=is_interleaved,
        tile=tile,
        passes=None if has_tables else _CPU_CHUNK // width if for_cpu else 1,
    )
    plan, kernel = Plan(device), kernel_for(config, device)
    if config.passes:
        total = int(totals[0])
        operands = _operand_arguments(problem, config, loops.buffers[:, 0], loops.starts[:, 0])
        groups = ceil_div(total, config.threads * config.passes)
        plan.launch(
            kernel, groups, config.threads, *operands, *map(index.type, (*loops.nests.flat, total))
        )
        return plan

    items = plan.table(np.hstack([loops.starts.T, loops.nests.reshape(len(totals), -1)]))
    for members in group_by(loops.rounds, *loops.buffers):
        share = _share_on_cpu if for_cpu else partial(_share_on_gpu, device)
        pieces, teams = share(config, members, totals[members])
        buffers = loops.buffers[:, members[0]]
        operands = _operand_arguments(problem, config, buffers, np.zeros_like(buffers))
        tables = plan.records(teams, index), plan.records(pieces, index), items
        plan.launch(kernel, len(teams.first), config.threads, *operands, *tables)
    return plan


def _gpu_width(problem: Problem) -> int:
    """As many elements as fill a vector of the widest array."""
    program = problem.program
    read = (
        dtype
        for dtype, each in zip(program.inputs, problem.inputs, strict=True)
        if each is not None
    )
    widest = max(dtype.itemsize for dtype in (*read, *program.output_dtypes))
    width = min(VECTOR_BYTES // widest, _WIDEST)
    while width > 1 and width * len(lower(program).nodes) > _MOST_UNROLLED_NODES:
        width //= 2
    return width


def _accesses(problem: Problem, loops: _Loops, width: int, alignment: int) -> tuple[Access, ...]:
    lengths, steps = loops.nests[:, 0, 0], loops.nests[:, 0, 1:]
    # A line that is shorter than a slot is read element by element, whatever the access.
    pitches = loops.nests[:, 1:, 1:] * (loops.nests[:, 1:, :1] > 1)
    is_aligned = (loops.starts.T % alignment == 0) & (pitches % alignment == 0).all(axis=1)
    is_vector = ((steps == 1) & is_aligned)[lengths >= width].all(axis=0) & (width > 1)
    is_repeated = (steps == 0).all(axis=0)
    is_repeated[-len(problem.outputs) :] = False
    found = iter(
        np.select([is_repeated, is_vector], [Access.REPEATED, Access.VECTOR], Access.STRIDED)
    )
    every = *problem.inputs, *problem.outputs
    return tuple(Access.ARGUMENT if each is None else Access(next(found)) for each in every)


def _operand_arguments(
    problem: Problem, config: KernelConfig, buffers: np.ndarray, starts: np.ndarray
) -> list[Argument]:
    """The scalars, and pointers to the `starts` of the arrays."""
    arrays, (inputs, outputs) = _arrays(problem), config.operands
    arguments: list[Argument] = []
    for name, dtype, access, column in inputs + outputs:
        if access is Access.ARGUMENT:
            arguments.append(Scalar(name, dtypes.passed_as(dtype)))
        else:
            layout = arrays[column]
            offset = starts[column] - (
                layout.misalignment if isinstance(layout, ArrayLayout) else 0
            )
            arguments.append(Operand(name, dtype, buffers[column], offset * dtype.itemsize))
    return arguments


def _cut(items: np.ndarray, totals: np.ndarray, piece_size: int) -> Piece:
    owners, positions = expand(ceil_div(totals, piece_size))
    starts = positions * piece_size
    return Piece(items[owners], starts, np.minimum(starts + piece_size, totals[owners]))


def _share_on_gpu(
    device: Device, config: KernelConfig, items: np.ndarray, totals: np.ndarray
) -> tuple[Piece, Group]:
    """Each piece gets a team of 1, 2, 4 or more threads, up to a whole group."""
    threads = config.threads
    filling = threads * _GROUPS_FOR_A_UNIT * device.compute_units
    pieces = _cut(items, totals, threads * min(max(totals.sum() // filling, 1), _MOST_PASSES))
    shifts = np.ceil(np.log2(np.minimum(pieces.stop - pieces.start, threads)))
    order, groups = form_groups(shifts, threads)
    return Piece(*(each[order] for each in pieces)), Group(*groups[: len(Group._fields)])


def _share_on_cpu(
    config: KernelConfig, items: np.ndarray, totals: np.ndarray
) -> tuple[Piece, Group]:
    """Each work-item gets about a chunk's worth of pieces."""
    chunk = _CPU_CHUNK // config.width
    pieces = _cut(items, totals, chunk)
    costs = pieces.stop - pieces.start + _PIECE_COST
    firsts = np.flatnonzero(starts_of_runs((np.cumsum(costs) - costs) // chunk))
    return pieces, Group(firsts, np.append(firsts[1:], len(costs)), 0)
