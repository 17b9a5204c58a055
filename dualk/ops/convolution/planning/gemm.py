"""The implicit matrix product: which tile, how many parts, and the tables that the kernel reads.

A group of threads computes one tile of the output over a run of terms, `depth` terms a step. In a
step each thread gathers one term of a few rows and columns into shared memory, and then multiplies
a patch of the tile in registers.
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
    Extent,
    Product,
    extent,
    has_codes,
    is_transposed,
    product,
)
from dualk.ops.sizes import WARP
from dualk.runtime.device import Device

VECTOR = 4
"""Elements in one access to shared memory. Each term's line there is padded by as many."""
TASK_FIELDS = ("row", "column", "term", "steps", "guard", "left", "right", "out", "bias")

# The model of time counts in multiply-adds of one compute unit, about 200,000 to a microsecond.
_STEPS_OF_OVERHEAD = 3
_LAUNCH = {"cuda": 600_000, "opencl": 2_000_000}
_ELEMENT_OF_A_TOTAL, _ELEMENT_OF_A_PART = 280, 50
_BYTES_TO_MAKE_A_TASK = 96


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    resident: int
    """Groups that should fit on a compute unit, in float32."""
    speed: float
    """Its share of a GPU's peak, on a product that it fits."""

    @property
    def name(self) -> str:
        return f"gemm_{self.rows}x{self.columns}"

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    @property
    def lanes(self) -> int:
        """Threads that gather the same term."""
        return self.threads // self.depth

    @property
    def shared_elements(self) -> int:
        """For two steps: one is filled while the other is multiplied."""
        return 2 * self.depth * (self.rows + self.columns + 2 * VECTOR)


TILES = [
    Tile(192, 64, 8, 12, 8, resident=2, speed=0.64),
    Tile(128, 64, 8, 8, 8, resident=3, speed=0.65),
    Tile(64, 64, 8, 8, 8, resident=6, speed=0.63),
    Tile(128, 32, 8, 8, 8, resident=6, speed=0.59),
    Tile(64, 32, 8, 8, 4, resident=8, speed=0.52),
    Tile(64, 16, 16, 4, 4, resident=8, speed=0.35),
]


class Schedule(NamedTuple):
    cost: float
    tile: Tile
    parts: int
    rounds: int
    """Launches that add to the same parts, where enough parts for accuracy would not fit."""


def methods(make_kernel: MakeKernel, total_kernel: MakeKernel) -> list[Method]:
    return [
        Method(
            tile.name,
            partial(_add, make_kernel, total_kernel, tile),
            partial(_supports, tile),
            partial(_prefers, tile),
        )
        for tile in TILES
    ]


@lru_cache(maxsize=16)
def _extents(job: Correlation) -> list[Extent]:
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
    # The last tile takes what is too small for the others.
    if tile != TILES[-1] and (2 * rows <= tile.rows or 2 * columns <= tile.columns):
        return False
    return can_tabulate(job)


def can_tabulate(job: Correlation) -> bool:
    """Whether its products have tables, and of a fair size."""
    return table_bytes(job) <= job.table_allowance and all(
        has_codes(phases.job) for phases in phases_of(job)
    )


def table_bytes(job: Correlation) -> int:
    """About what its tables take, with the smallest tile."""
    tasks = job.groups * sum(math.prod(_counts(TILES[-1], each)[:2]) for each in _extents(job))
    lines = sum(map(sum, _extents(job)))
    return 4 * job.index_type.itemsize * lines + _BYTES_TO_MAKE_A_TASK * tasks


def _prefers(tile: Tile, job: Correlation, device: Device) -> bool:
    return tile == _schedules(job, device, may_split=True)[0].tile


def cost(job: Correlation, device: Device, *, may_split: bool = True) -> float:
    """Of the best tile; infinite if none serves."""
    return min((each.cost for each in _schedules(job, device, may_split)), default=math.inf)


def launch_cost(device: Device) -> int:
    return _LAUNCH[device.backend]


def add_unsplit(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    """With the best tile and no scratch space, for sums that are known to be short."""
    best = _schedules(job, plan.device, may_split=False)[0]
    _add_products(make_kernel, best, plan, parts.Parts(job, 1, 0, 1))


@lru_cache(maxsize=64)
def _schedules(job: Correlation, device: Device, may_split: bool) -> list[Schedule]:
    """The best first."""
    most_parts = parts.most_parts(job) if may_split else 1
    able = (tile for tile in TILES if _supports(tile, job, device))
    return sorted(_schedule(tile, job, device, most_parts) for tile in able)


def _schedule(tile: Tile, job: Correlation, device: Device, most_parts: int) -> Schedule:
    """The number of parts that ends soonest: the busiest compute unit decides."""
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
    """Tiles down, tiles across, and steps."""
    return Extent(*(-(-total // piece) for total, piece in zip(size, tile[:3], strict=True)))


def _add(
    make_kernel: MakeKernel, total_kernel: MakeKernel, tile: Tile, plan: Plan, job: Correlation
) -> None:
    schedule = _schedule(tile, job, plan.device, parts.most_parts(job))
    if schedule.parts * schedule.rounds == 1:
        _add_products(make_kernel, schedule, plan, parts.Parts(job, 1, 0, 1))
        return
    split = parts.reserve(plan, job, schedule.parts)
    _add_products(make_kernel, schedule, plan, split)
    parts.add_total(total_kernel, plan, job, split)


def _add_products(
    make_kernel: MakeKernel, schedule: Schedule, plan: Plan, split: parts.Parts
) -> None:
    job = target = split.job
    tile, all_phases, index = schedule.tile, phases_of(job), job.index_type
    transposed = is_transposed(job, all_phases)
    products = [product(phases, transposed) for phases in all_phases]
    if transposed:
        target = target._replace(image=target.weights, weights=target.image)
    tables = [plan.table(table.astype(index, copy=False)) for table in _tables(tile, products)]
    tasks = _tasks(tile, target, products, split, schedule.rounds)
    longest = max(products, key=lambda each: len(each.terms))
    orders = [
        np.int32(_gathers_along_terms(tile, lines[:, 0], longest.terms[:, field]))
        for lines, field in ((longest.rows, 0), (longest.columns, 2))
    ]
    arguments: list[Argument] = [*tables, *orders]
    out_dtype = target.out.pointer.dtype
    chain = tile.depth * tasks[..., TASK_FIELDS.index("steps")].max()
    is_blocked = bool(job.needs_short_chains and chain > parts.LONGEST_CHAIN)
    kernel = make_kernel(job.dtype, out_dtype, target.epilogue.activation, index, tile, is_blocked)
    for each in tasks:
        table = plan.table(each.astype(index, copy=False))
        plan.launch(kernel, len(each), tile.threads, *target.arguments(plan), table, *arguments)
        target = target._replace(epilogue=Epilogue(beta=1.0))


def _tables(tile: Tile, products: Sequence[Product]) -> list[np.ndarray]:
    """The rows, the columns and the terms of all products, each filled up to whole tiles."""
    rows = [_dealt(each.rows, tile.rows, tile.lanes) for each in products]
    columns = [_dealt(each.columns, tile.columns, tile.lanes) for each in products]
    # A task gathers the step after its last too, so each product ends with an idle one.
    terms = [
        np.pad(p.terms, ((0, -len(p.terms) % tile.depth + tile.depth), (0, 0))) for p in products
    ]
    terms.append(np.zeros_like(terms[0][: tile.depth]))
    # (left, code, right, code): each operand reads its half.
    return [np.concatenate(rows), np.concatenate(columns), np.concatenate(terms)[:, [0, 1, 2, 1]]]


def _dealt(lines: np.ndarray, size: int, lanes: int) -> np.ndarray:
    """Rows or columns, tile by tile and field by field, in their order in shared memory.

    A thread stores its lines there as vectors. Dealing them out like cards lets neighbouring
    threads read neighbours. Offsets count from the lowest, and `out` is -1 in lines that only fill
    up.
    """
    filled = np.pad(lines, ((0, -len(lines) % size), (0, 0)), mode="edge")
    filled[:, ::2] -= lines[:, ::2].min(axis=0)
    filled[len(lines) :, 2] = -1
    width = min(size // lanes, VECTOR)
    by_tile = filled.reshape(-1, size // (width * lanes), width, lanes, 3)
    return by_tile.transpose(0, 4, 1, 3, 2).reshape(-1, 3, size)


def _tasks(
    tile: Tile, job: Correlation, products: Sequence[Product], split: parts.Parts, rounds: int
) -> np.ndarray:
    """For each round and group, its TASK_FIELDS. Groups that share rows run at the same time."""
    tasks, places, first, index = [], [], Extent(0, 0, 0), split.job.index_type
    for each in products:
        counts = _counts(tile, Extent(*map(len, each[:3])))
        turn, part, group, row, column = np.indices(
            (rounds, split.number, job.groups, counts.rows, counts.columns), sparse=True
        )
        piece = part * rounds + turn
        start, end = ((piece + i) * counts.terms // (split.number * rounds) for i in (0, 1))
        (left, _, row_out), (right, _, column_out) = each.rows.min(axis=0), each.columns.min(axis=0)
        fields = np.broadcast_arrays(
            first.rows + row,
            first.columns + column,
            (first.terms + start) * tile.depth,
            end - start,
            each.guard,
            group * job.image.strides[0] + left,
            group * job.weights.strides[0] + right,
            group * job.out.strides[0] + part * split.step + row_out + column_out,
            group * job.filters * job.epilogue.bias_stride,
            (part * job.groups + group) + row / counts.rows,
        )
        records = np.stack(fields[:-1], axis=-1, dtype=index)
        tasks.append(records.reshape(rounds, -1, len(TASK_FIELDS)))
        places.append(fields[-1][0].ravel())
        first = Extent(*map(sum, zip(first, counts, (0, 0, 1), strict=True)))
    return np.concatenate(tasks, axis=1)[:, np.argsort(np.concatenate(places), kind="stable")]


def _gathers_along_terms(tile: Tile, lines: np.ndarray, terms: np.ndarray) -> bool:
    """Whether a warp touches less memory with its neighbouring threads on neighbouring terms."""

    def sectors(line_count: int) -> int:
        offsets = np.add.outer(lines[:line_count], terms[: WARP // line_count])
        return len(np.unique((offsets - offsets.min(initial=0)) // 8))

    return sectors(WARP // tile.depth) < sectors(min(tile.lanes, WARP))
