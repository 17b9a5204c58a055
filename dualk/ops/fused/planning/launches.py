"""The variants of a fused kernel: how its slots are shared out among threads."""

from __future__ import annotations

from functools import partial

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import expand, group_by
from dualk.arrays.layout import VECTOR_BYTES, ArrayLayout
from dualk.dispatch.plans import Argument, Operand, Plan, Scalar, Variant
from dualk.expressions.lowering import lower
from dualk.ops.fused.planning.config import Access, Group, KernelConfig, KernelFor, Piece
from dualk.ops.fused.planning.loops import Loops, arrays_of
from dualk.ops.fused.problem import Problem
from dualk.ops.rules import for_cpus
from dualk.ops.sharing import form_chunks, form_groups, group_size, largest_piece
from dualk.ops.sizes import ceil_div, ceil_log2, power_of_two_from
from dualk.runtime.device import Device

_THREADS = 128
_TILE_THREADS = 256
_WIDEST = 8
_MOST_UNROLLED_NODES = 2000
"""A GPU's kernel has the program once for each element of a slot, and takes as long to compile."""
_CPU_WIDTH = 16
_CPU_CHUNK = 1 << 14
"""Elements for a work-item on a CPU."""
_SHORTEST_CPU_LINE = 12
"""With shorter ones, a vector is better filled across the lines."""
_PIECE_COST = 4
"""On a CPU, starting a piece takes about as long as this many slots."""
_TILE_SIDE = 32
"""In elements."""
_POINTER_BYTES = 16
_ARGUMENT_BYTES = 1024
"""All that OpenCL promises a kernel."""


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
        for_cpus(Variant("blocked", partial(plan, is_tiled=True), _has_transposed, _prefers_tiles)),
        for_cpus(Variant("chunked", partial(plan, is_tiled=False))),
    ]


def _has_transposed(problem: Problem, device: Device) -> bool:
    return problem.items is None and Loops.of(problem).transposed_axis() is not None


def _prefers_tiles(problem: Problem, device: Device) -> bool:
    """Whether lines are long. The cache copes with short ones, which leave tiles empty."""
    lengths = Loops.of(problem).nests[0, :, 0]
    return bool(min(lengths[0], lengths[1:].prod()) >= _TILE_SIDE)


def _plan(
    problem: Problem, device: Device, kernel_for: KernelFor, for_cpu: bool, is_tiled: bool
) -> Plan:
    loops, tile = _ordered_loops(problem, for_cpu, is_tiled)
    config, totals = _configure(problem, device, loops, tile, for_cpu)
    plan, kernel, index = Plan(device), kernel_for(config, device), config.index_type
    if config.passes:
        operands = _operand_arguments(problem, config, loops.buffers[:, 0], loops.starts[:, 0])
        numbers = map(index.type, (*loops.nests.flat, totals[0]))
        groups = ceil_div(totals[0], config.threads * config.passes)
        plan.launch(kernel, groups, config.threads, *operands, *numbers)
        return plan

    items = plan.table(np.hstack([loops.starts.T, loops.nests.reshape(len(totals), -1)]))
    share = _share_on_cpu if for_cpu else partial(_share_on_gpu, device)
    for members in group_by(loops.rounds, *loops.buffers):
        pieces, teams = share(config, members, totals[members])
        buffers = loops.buffers[:, members[0]]
        operands = _operand_arguments(problem, config, buffers, np.zeros_like(buffers))
        tables = plan.records(teams, index), plan.records(pieces, index), items
        plan.launch(kernel, len(teams.first), config.threads, *operands, *tables)
    return plan


def _ordered_loops(
    problem: Problem, for_cpu: bool, is_tiled: bool
) -> tuple[Loops, tuple[int, int] | None]:
    """The loops in the kernel's order, and the elements along the first two sides of a tile."""
    loops = Loops.of(problem)
    if is_tiled:
        return loops.starting_with(0, loops.transposed_axis() or 0), (_TILE_SIDE, _TILE_SIDE)
    length, longest = int(loops.nests[:, 0, 0].max()), loops.nests[:, :2, 0].max()
    if for_cpu and length < _SHORTEST_CPU_LINE and longest >= _CPU_WIDTH:
        return loops.starting_with(1, 0), (_CPU_WIDTH, power_of_two_from(length))
    return loops, None


def _configure(
    problem: Problem, device: Device, loops: Loops, tile: tuple[int, int] | None, for_cpu: bool
) -> tuple[KernelConfig, np.ndarray]:
    """A kernel's config, and how many slots each item then has."""
    width = _CPU_WIDTH if for_cpu else _gpu_width(problem)
    accesses = _accesses(problem, loops, width, alignment=1 if for_cpu else width)
    is_interleaved = not for_cpu and Access.STRIDED in accesses[len(problem.inputs) :]
    if is_interleaved:
        accesses = tuple(Access.STRIDED if each is Access.VECTOR else each for each in accesses)

    slots, lines = ceil_div(loops.nests[:, 0, 0], width), loops.nests[:, 1:, 0].prod(axis=1)
    if tile:
        tile = wide, high = tile[0] // (1 if is_interleaved else width), tile[1]
        slots, lines = ceil_div(slots, wide) * wide, ceil_div(lines, high) * high
    totals = slots * lines
    # Pieces are counted in it too, and there are no more of them than slots.
    index = loops.index_type(totals.sum(), width)
    nbytes = _POINTER_BYTES * len(accesses) + index.itemsize * (loops.nests[0].size + 1)
    has_tables = problem.items is not None or nbytes > _ARGUMENT_BYTES
    config = KernelConfig(
        problem.program,
        accesses,
        index,
        threads=1 if for_cpu else group_size(device, _TILE_THREADS if tile else _THREADS),
        width=width,
        rank=loops.rank,
        is_interleaved=is_interleaved,
        tile=tile,
        passes=None if has_tables else _CPU_CHUNK // width if for_cpu else 1,
    )
    return config, totals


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


def _accesses(problem: Problem, loops: Loops, width: int, alignment: int) -> tuple[Access, ...]:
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
    arrays, (inputs, outputs) = arrays_of(problem), config.operands
    arguments: list[Argument] = []
    for name, dtype, access, column in inputs + outputs:
        if access is Access.ARGUMENT:
            arguments.append(Scalar(name, dtypes.passed_as(dtype)))
        else:
            layout = arrays[column]
            misalignment = layout.misalignment if isinstance(layout, ArrayLayout) else 0
            offset = (starts[column] - misalignment) * dtype.itemsize
            arguments.append(Operand(name, dtype, buffers[column], offset))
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
    pieces = _cut(items, totals, largest_piece(totals.sum(), threads, device))
    shifts = ceil_log2(np.minimum(pieces.stop - pieces.start, threads))
    order, groups = form_groups(shifts, threads)
    return Piece(*(each[order] for each in pieces)), Group(*groups)


def _share_on_cpu(
    config: KernelConfig, items: np.ndarray, totals: np.ndarray
) -> tuple[Piece, Group]:
    """Each work-item gets about a chunk's worth of pieces."""
    chunk = _CPU_CHUNK // config.width
    pieces = _cut(items, totals, chunk)
    costs = pieces.stop - pieces.start + _PIECE_COST
    return pieces, Group(*form_chunks(costs, chunk), team_shift=0)
