"""The implicit matrix product: the choice of a tile and of parts, and the kernel's tables.

A thread group computes one tile of the output over a run of terms, `depth` terms a step. In a step
each thread gathers one term of a few rows and columns into shared memory, and then multiplies a
patch of the tile in registers. `product` says what the rows, columns and terms are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Argument, Plan
from dualk.ops.convolution.planning import parts
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.phases import has_few_phases, phases_of
from dualk.ops.convolution.planning.product import (
    Column,
    Entry,
    Extent,
    Product,
    Row,
    Term,
    extent,
    has_codes,
    is_transposed,
    product,
)
from dualk.ops.convolution.planning.records import Field, joined, mapped, reordered
from dualk.ops.sizes import WARP, ceil_div
from dualk.runtime.device import Device

VECTOR = 4
"""The elements in one access to shared memory. Each term's values there are padded by as many."""


# The model of time counts in multiply-adds of one compute unit, about 200,000 to a microsecond.
CYCLE = 150
"""The time of one cycle."""
_STEPS_OF_OVERHEAD = 3
_LAUNCH = {"cuda": 600_000, "opencl": 2_000_000}
_ELEMENT_OF_A_TOTAL, _ELEMENT_OF_A_PART = 280, 50
START = 400_000
"""The time of a kernel that does nothing."""
_MATMUL_LAUNCH = {"cuda": 150_000, "opencl": 1_500_000}
_MATMUL_SHARE, _STORE_ACROSS_ROWS = 0.8, 30
"""A matmul's time as a share of the model's, and what a store adds that is not along the rows."""
_SLOWDOWN_ON_A_CPU = 10
_BYTES_TO_MAKE_A_TASK = 96


class Tile(NamedTuple):
    """The kernel's config: the sizes of a tile, of a step and of a thread's patch."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    resident: int
    """The thread groups that should fit on a compute unit, in float32."""
    speed: float
    """Its share of a GPU's peak, on a product that it fits."""

    @property
    def name(self) -> str:
        return f"gemm_{self.rows}x{self.columns}"

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    @property
    def gatherers(self) -> int:
        """The number of threads that gather the same term."""
        return self.threads // self.depth

    @property
    def shared_elements(self) -> int:
        """The room for two steps: one is filled while the other is multiplied."""
        return 2 * self.depth * (self.rows + self.columns + 2 * VECTOR)


TILES = [
    Tile(192, 64, 8, 12, 8, resident=2, speed=0.64),
    Tile(128, 64, 8, 8, 8, resident=3, speed=0.65),
    Tile(64, 64, 8, 8, 8, resident=6, speed=0.63),
    Tile(128, 32, 8, 8, 8, resident=6, speed=0.59),
    Tile(64, 32, 8, 8, 4, resident=8, speed=0.52),
    Tile(64, 16, 16, 4, 4, resident=8, speed=0.35),
]
MATMUL_TILE = Tile(32, 32, 8, 4, 8, resident=16, speed=0.48)
"""One more, for stacks of small matrices."""


class Task(NamedTuple):
    """The work of one thread group: some steps of the sums of one tile."""

    row_tile: Field
    column_tile: Field
    first_term: Field
    """These three are places in the tables of rows, of columns and of terms."""
    steps: Field
    guard: Field
    left: Field
    right: Field
    out: Field
    bias: Field
    """These four are added to the offsets in the tables."""


class Schedule(NamedTuple):
    """A way to run a correlation, and its time in the model."""

    cost: float
    tile: Tile
    parts: int
    rounds: int
    """The launches that add to the same parts, where enough for accuracy would not fit."""


def methods(
    make_kernel: MakeKernel, total_kernel: MakeKernel, tiles: Sequence[Tile] = TILES
) -> list[Method]:
    """A method for each tile."""
    return [
        Method(
            tile.name,
            partial(_add, make_kernel, total_kernel, tile),
            partial(_supports, tile),
            partial(_prefers, tile),
            partial(_matmul_cost, tile),
        )
        for tile in tiles
    ]


@lru_cache(maxsize=16)
def _extents(job: Correlation) -> list[Extent]:
    """The size of each of its products."""
    all_phases = phases_of(job)
    return [extent(phases, is_transposed(job, all_phases)) for phases in all_phases]


def _supports(tile: Tile, job: Correlation, device: Device) -> bool:
    if job.is_empty or job.direction == "bias" or not parts.can_add_parts(job, device):
        return False
    if not has_few_phases(job):
        return False
    shared_bytes = tile.shared_elements * accumulator(job.dtype).itemsize
    if tile.threads > device.max_threads or shared_bytes > device.local_memory:
        return False
    rows, columns, terms = map(max, zip(*_extents(job), strict=True))
    part_bytes = math.prod(job.out_shape) * accumulator(job.dtype).itemsize
    if terms > parts.LONGEST_PART and part_bytes > job.scratch_allowance:
        return False
    # So many of its groups are resident that their subtotals would not stay in the cache.
    if tile == MATMUL_TILE and terms > parts.LONGEST_CHAIN:
        return False
    # The last tile takes what is too small for the others.
    if tile != TILES[-1] and (2 * rows <= tile.rows or 2 * columns <= tile.columns):
        return False
    return can_tabulate(job)


def can_tabulate(job: Correlation) -> bool:
    """Whether a correlation's products can have tables, within its allowance."""
    return table_bytes(job) <= job.table_allowance and all(
        has_codes(phases.job) for phases in phases_of(job)
    )


def table_bytes(job: Correlation) -> int:
    """An estimate of a correlation's tables, with the smallest tile."""
    tasks = job.groups * sum(math.prod(_counts(TILES[-1], each)[:2]) for each in _extents(job))
    lines = sum(map(sum, _extents(job)))
    return 4 * job.index_type.itemsize * lines + _BYTES_TO_MAKE_A_TASK * tasks


def _prefers(tile: Tile, job: Correlation, device: Device) -> bool:
    return tile == _schedules(job, device, may_cut=True)[0].tile


def cost(job: Correlation, device: Device, *, may_cut: bool = True) -> float:
    """The time of the best tile in the model, which is infinite if none supports the job."""
    return min((each.cost for each in _schedules(job, device, may_cut=may_cut)), default=math.inf)


def _matmul_cost(tile: Tile, job: Correlation, device: Device) -> float:
    """A tile's time. Its stores are quickest where the output runs along the rows."""
    best = _schedule(tile, job, device, parts.most_parts(job))
    is_cut, stores = best.parts > 1, best.parts * math.prod(job.out_shape) / device.compute_units
    work = _MATMUL_SHARE * (best.cost - is_cut * launch_cost(device))
    work += _STORE_ACROSS_ROWS * stores * (job.out.strides[3] != 1)
    work *= _SLOWDOWN_ON_A_CPU if device.kind == "cpu" else 1
    return work + START + is_cut * matmul_launch_cost(device)


def launch_cost(device: Device) -> int:
    """The time of one launch in the model."""
    return _LAUNCH[device.backend]


def matmul_launch_cost(device: Device) -> int:
    """The same in the models of matmul, which count a kernel's start apart."""
    return _MATMUL_LAUNCH[device.backend]


def add_uncut(make_kernel: MakeKernel, plan: Plan, job: Correlation, longest_chain: int) -> None:
    """Add a correlation whose sums are known to be short, with the best tile and no parts."""
    best = _schedules(job, plan.device, may_cut=False)[0]
    _add_products(make_kernel, best, plan, parts.Parts(job), longest_chain)


@lru_cache(maxsize=64)
def _schedules(job: Correlation, device: Device, *, may_cut: bool) -> list[Schedule]:
    """The schedule of each tile that supports the job, the fastest first."""
    most_parts = parts.most_parts(job) if may_cut else 1
    able = (tile for tile in TILES if _supports(tile, job, device))
    return sorted(_schedule(tile, job, device, most_parts) for tile in able)


def _schedule(tile: Tile, job: Correlation, device: Device, most_parts: int) -> Schedule:
    """A tile's schedule, with the parts that let the busiest compute unit end soonest."""
    units, counts = device.compute_units, [_counts(tile, each) for each in _extents(job)]
    tiles = job.groups * sum(rows * columns for rows, columns, _ in counts)
    mean_steps = job.groups * sum(map(math.prod, counts)) / tiles
    most_steps = max(max(steps for *_, steps in counts), 1)
    needed = -(-most_steps * tile.depth // parts.LONGEST_PART)
    most = min(most_parts, most_steps, max(needed, 4 * units * tile.resident // tiles))
    choices = np.arange(min(needed, most), most + 1)

    groups = -(-tiles * choices // units)
    waves = -(-groups // tile.resident)
    warps, enough = (count * tile.threads / WARP for count in (groups / waves, tile.resident))
    # With few warps, a unit waits for its loads.
    speed = tile.speed * np.minimum((warps + 3) / (enough + 3), 1)
    steps = np.ceil(mean_steps / choices) + _STEPS_OF_OVERHEAD
    costs = groups * steps * tile.depth * tile.rows * tile.columns / speed
    adding = (_ELEMENT_OF_A_TOTAL + _ELEMENT_OF_A_PART * choices) * math.prod(job.out_shape) / units
    costs += (choices > 1) * (launch_cost(device) + adding)
    count = int(choices[costs.argmin()])
    return Schedule(costs.min(), tile, count, -(-needed // count))


def _counts(tile: Tile, size: Extent) -> Extent:
    """The numbers of tiles down, of tiles across, and of steps."""
    return Extent(*map(ceil_div, size, (tile.rows, tile.columns, tile.depth)))


def _add(
    make_kernel: MakeKernel, total_kernel: MakeKernel, tile: Tile, plan: Plan, job: Correlation
) -> None:
    schedule = _schedule(tile, job, plan.device, parts.most_parts(job))
    if schedule.parts * schedule.rounds == 1:
        _add_products(make_kernel, schedule, plan, parts.Parts(job))
        return
    partials = parts.reserve(plan, job, schedule.parts)
    _add_products(make_kernel, schedule, plan, partials)
    parts.add_total(total_kernel, plan, job, partials)


def _add_products(
    make_kernel: MakeKernel,
    schedule: Schedule,
    plan: Plan,
    partials: parts.Parts,
    longest_chain: int = parts.LONGEST_CHAIN,
) -> None:
    """Add the launches that compute the partial sums. Past `longest_chain` they use subtotals."""
    job = target = partials.job
    tile, all_phases, index = schedule.tile, phases_of(job), job.index_type
    transposed = is_transposed(job, all_phases)
    products = [product(phases, transposed) for phases in all_phases]
    if transposed:
        target = target._replace(image=target.weights, weights=target.image)
    longest = max(products, key=lambda each: each.extent.terms)
    rows, columns, terms = longest.rows.offset, longest.columns.offset, longest.terms
    arguments: list[Argument] = [
        _line_table(plan, [each.rows for each in products], tile.rows, tile.gatherers),
        _line_table(plan, [each.columns for each in products], tile.columns, tile.gatherers),
        _entry_table(plan, [each.terms for each in products], tile.depth),
        np.int32(_gathers_along_terms(tile, rows, terms.left)),
        np.int32(_gathers_along_terms(tile, columns, terms.right)),
    ]
    steps = ceil_div(_counts(tile, longest.extent).terms, partials.number * schedule.rounds)
    has_subtotals = job.needs_short_chains and steps * tile.depth > longest_chain
    out_dtype, activation = target.out.pointer.dtype, target.epilogue.activation
    kernel = make_kernel(job.dtype, out_dtype, activation, index, tile, has_subtotals)
    for turn in range(schedule.rounds):
        tasks = _tasks(tile, target, products, partials, turn, schedule.rounds)
        table = plan.records(tasks, index)
        plan.launch(
            kernel, len(tasks.out), tile.threads, *target.arguments(plan), table, *arguments
        )
        target = target._replace(epilogue=Epilogue(beta=1.0))


def _line_table(
    plan: Plan, all_lines: Sequence[Row | Column], size: int, gatherers: int
) -> Argument:
    """The table of all products' rows or columns: a record for each tile, of `size`-long fields.

    A tile's lines are in their order in shared memory, where a thread stores its own as vectors.
    Dealing them out like cards lets neighbouring threads read neighbours. Offsets count from the
    product's lowest, and `out` is -1 in the lines that only fill up a tile.
    """
    width, tiles = min(size // gatherers, VECTOR), []
    for lines in all_lines:
        count = len(lines.out)
        filled = mapped(partial(np.pad, pad_width=(0, -count % size), mode="edge"), lines)
        filled.offset[:] -= lines.offset.min()
        filled.out[:] -= lines.out.min()
        filled.out[count:] = -1
        dealt = [each.reshape(-1, size // (width * gatherers), width, gatherers) for each in filled]
        tiles.append(np.stack([each.swapaxes(2, 3) for each in dealt], axis=1))
    return plan.table(np.concatenate(tiles))


def _entry_table(plan: Plan, all_terms: Sequence[Term], depth: int) -> Argument:
    """The table of all products' terms: an Entry for the left operand, then one for the right."""
    # A task gathers the step after its last, so each product ends with an idle one. The last
    # product has two, since entries are read a step before that.
    fillers = [-len(each.code) % depth + depth for each in all_terms]
    fillers[-1] += depth
    pairs = zip(all_terms, fillers, strict=True)
    terms = joined([mapped(partial(np.pad, pad_width=(0, count)), each) for each, count in pairs])
    entries = *Entry(terms.left, terms.code), *Entry(terms.right, terms.code)
    return plan.records(entries, terms.code.dtype)


def _tasks(
    tile: Tile,
    job: Correlation,
    products: Sequence[Product],
    partials: parts.Parts,
    turn: int,
    rounds: int,
) -> Task:
    """The tasks of round `turn`, in an order that runs those which share rows at the same time."""
    tasks, ranks, first = [], [], Extent(0, 0, 0)
    for each in products:
        counts = _counts(tile, each.extent)
        grid = partials.number, job.groups, counts.rows, counts.columns
        part, group, row, column = np.indices(grid, sparse=True)
        piece, pieces = part * rounds + turn, partials.number * rounds
        start, end = piece * counts.terms // pieces, (piece + 1) * counts.terms // pieces
        corner = int(each.rows.out.min()) + int(each.columns.out.min())
        task = Task(
            row_tile=first.rows + row,
            column_tile=first.columns + column,
            first_term=(first.terms + start) * tile.depth,
            steps=end - start,
            guard=each.guard,
            left=job.group_offsets(job.image)[group] + each.rows.offset.min(),
            right=job.group_offsets(job.weights)[group] + each.columns.offset.min(),
            out=job.group_offsets(job.out)[group] + part * partials.step + corner,
            bias=group * job.filters * job.epilogue.bias_stride,
        )
        tasks.append(mapped(partial(np.asarray, dtype=partials.job.index_type), task))
        ranks.append(np.broadcast_to(part * job.groups + group + row / counts.rows, grid).ravel())
        first = Extent(*map(sum, zip(first, counts, (0, 0, 1), strict=True)))
    order = np.argsort(np.concatenate(ranks), kind="stable")
    return reordered(joined(tasks), order)


def _gathers_along_terms(tile: Tile, lines: np.ndarray, terms: np.ndarray) -> bool:
    """Whether a warp touches less memory with its neighbouring threads on neighbouring terms."""

    def sectors(line_count: int) -> int:
        offsets = np.add.outer(lines[:line_count], terms[: WARP // line_count])
        return len(np.unique((offsets - offsets.min(initial=0)) // 8))

    return sectors(WARP // tile.depth) < sectors(min(tile.gatherers, WARP))
