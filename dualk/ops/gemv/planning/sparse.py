"""The launches of multi_gemv's sparse products. `dualk.arrays.sliced_ell` explains the words.

Each product is a sum of its own. So it goes straight to its output, or else is a partial sum that
the next round adds to the others. A *task* is the slices and minibatch columns of one group.

A first launch may make a *mask* of the elements of x that are not zero, small enough for a group's
local memory. Threads then fetch only the elements and the values that count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import expand, group_by
from dualk.arrays.sliced_ell import LANES, Lane, Level, Packing, Slice
from dualk.dispatch.plans import Argument, Null, Operand, Plan, Scratch
from dualk.ops.gemv.planning.products import sparse_term
from dualk.ops.gemv.planning.sums import Sums
from dualk.ops.gemv.problem import Problem
from dualk.ops.sizes import ceil_div, ceil_log2
from dualk.runtime.device import Device

MASK_WORDS = 4096
"""The most 32-bit words in a mask."""
MASK_THREADS = 32
"""In a group of the kernel that makes masks. Each makes one byte."""
_MOST_MASK_SHIFT = 3
"""A bit stands for up to 8 columns of a long x. With more, few bits would be clear."""
_LEAST_ENTRIES_TO_MASK = 12_000
"""For each compute unit. Fewer take hardly longer than the further launch."""
_LEAST_ENTRIES_OF_A_MASKED_TERM = 100_000
_CACHED_X = 1 << 18
"""The bytes of an x that stays in the L1 cache, from which it is read as soon as a mask."""
_SHORT_LANE = 16
"""In entries, on average."""
GROUP, MASKED_GROUP = 256, 1024
"""Threads. Each group has a copy of the mask, which takes its room from the cache that holds x."""
_ENTRIES_OF_A_CPU_TASK = 1 << 16
_FIELDS_OF_A_TARGET = "number", "batch", "y", "y_row", "y_batch", "y_in", "y_in_row", "y_in_batch"
_WORD = np.dtype(np.int32)


class SparseConfig(NamedTuple):
    """The constants of a sparse kernel."""

    dtype: np.dtype
    """Of the matrix and of y."""
    x: np.dtype
    index_type: np.dtype
    """Of offsets within one x."""
    batch: int
    """How many columns of a minibatch a thread takes as one vector."""
    steps: int
    """That a thread has in flight. Short lanes would leave some unused, and need the registers."""
    is_masked: bool
    threads: int


class Task(NamedTuple):
    """The record of one group, in int64. Offsets and strides count elements."""

    slices: Any
    lanes: Any
    """Where its own records start."""
    lane_count: Any
    gaps: Any
    upper_gaps: Any
    values: Any
    """Where those of its level start. Gaps are counted in pairs."""
    x: Any
    x_column: Any
    x_batch: Any
    first_batch: Any
    batch: Any
    batch_bits: Any
    """A lane has `1 << batch_bits` threads, side by side along the minibatch."""
    mask: Any
    mask_words: Any
    mask_shift: Any
    number: Any
    y: Any
    y_row: Any
    y_batch: Any
    y_in: Any
    y_in_row: Any
    y_in_batch: Any
    pieces: Any


class MaskTask(NamedTuple):
    """The record of one group that makes part of a mask, in int64."""

    mask: Any
    """Its first byte."""
    first_column: Any
    columns: Any
    shift: Any
    x: Any
    x_column: Any


class SparseKernels(NamedTuple):
    """A back end's kernels for sparse products."""

    threads: int
    """In a group: a power of two from LANES up, or 1 for a thread that takes whole slices."""
    product: Callable[[SparseConfig], Any]
    mask: Callable[[np.dtype], Any] | None = None
    """Given only if masks are to be made."""


def can_mask(problem: Problem, device: Device) -> bool:
    """Whether masks are possible: there is a sparse term, and no minibatch or very long x."""
    return (
        bool(problem.packings)
        and device.local_memory >= 2 * MASK_WORDS * _WORD.itemsize
        and int(problem.x.ranks.max(initial=1)) == 1
        and int(problem.x.sizes.max(initial=0)) <= 32 * MASK_WORDS << _MOST_MASK_SHIFT
    )


def should_mask(problem: Problem, device: Device) -> bool:
    """Whether masks would cost little beside the products, were x to have no zeros."""
    used = [each for a in problem.terms.table[:, 1].tolist() if (each := problem.packings[a])]
    least = (
        _LEAST_ENTRIES_TO_MASK * device.compute_units,
        _LEAST_ENTRIES_OF_A_MASKED_TERM * len(used),
    )
    is_large = sum(each.entries for each in used) >= max(least)
    is_large &= int(problem.x.sizes.max(initial=0)) * problem.dtype.itemsize > _CACHED_X
    return device.kind == "gpu" and is_large and _has_long_lanes(used)


def _has_long_lanes(packings: Sequence[Packing]) -> bool:
    slices = sum(level.slice_count for each in packings for level in each.levels)
    return sum(each.entries for each in packings) > _SHORT_LANE * LANES * slices


def launch_sparse(
    plan: Plan,
    problem: Problem,
    sums: Sums,
    kernels: SparseKernels,
    partials: Scratch | None,
    coefficients: Sequence[Argument],
) -> None:
    """Add the launches for some sums, each of which is one sparse product."""
    dtype, total = problem.dtype, dtypes.accumulator(problem.dtype)
    matrices = problem.terms.table[sparse_term(sums.products.a_buffer), 1]
    packings: list[Any] = [problem.packings[a] for a in matrices.tolist()]
    columns = problem.A.shapes[matrices, -1]
    masks, mask_fields = _launch_masks(plan, dtype, sums, columns, kernels.mask)
    p, t = sums.products, sums.targets
    x_fields = np.array([p.x, p.x_column, p.x_batch, p.x_buffer])
    pieces: Scratch | None = None
    steps = 2 if _has_long_lanes(packings) and kernels.threads > 1 else 1
    for depth in range(max(len(each.levels) for each in packings)):
        levels = Level(*np.array([_level(each, depth) for each in packings]).T)
        x, x_column, x_batch, x_buffer = x_fields
        room = levels.piece_count * t.batch
        starts = np.cumsum(room) - room
        earlier, pieces = pieces, plan.scratch(room.sum(), total) if room.any() else None
        x_dtype = total if earlier else dtype
        vectors = _batch_vectors(x_dtype, t.batch, x, x_column, x_batch, kernels.threads)
        batch_bits, slices = _task_sizes(packings, ceil_div(t.batch, vectors), kernels.threads)
        index = dtypes.index_type(max((abs(x_column) * columns).max(), columns.max()))
        storage = problem.A.offsets[matrices] * dtype.itemsize
        products = Task(
            slices=(storage + levels.slices) // _WORD.itemsize,
            lanes=(storage + levels.lanes) // _WORD.itemsize,
            lane_count=levels.slice_count * LANES,
            gaps=(storage + levels.gaps) // _WORD.itemsize,
            upper_gaps=(storage + levels.upper_gaps) // _WORD.itemsize,
            values=(storage + levels.values) // dtype.itemsize,
            x=x,
            x_column=x_column,
            x_batch=x_batch,
            first_batch=0,
            batch_bits=batch_bits,
            pieces=starts,
            **mask_fields,
            **{name: getattr(t, name) for name in _FIELDS_OF_A_TARGET},
        )
        keys = problem.A.buffers[matrices], x_buffer, t.y_buffer, t.y_in_buffer, vectors
        for members in group_by(*keys, products.lane_count > 0):
            a_buffer, its_x, y_buffer, y_in_buffer, vector = (int(k[members[0]]) for k in keys)
            tasks = _cut(products, members, slices[members], vector << batch_bits[members])
            if len(tasks.slices):
                config = SparseConfig(
                    dtype,
                    x_dtype,
                    index,
                    vector,
                    steps if vector == 1 else 1,
                    bool(masks),
                    kernels.threads,
                )
                plan.launch(
                    kernels.product(config),
                    len(tasks.slices),
                    kernels.threads,
                    plan.records(tasks, np.int64),
                    Operand("A", _WORD, a_buffer),
                    Operand("A", dtype, a_buffer),
                    earlier or Operand("x", dtype, its_x),
                    masks._replace(dtype=_WORD) if masks else Null(_WORD),
                    Operand("y", dtype, y_buffer),
                    Operand("y_in", dtype, y_in_buffer),
                    partials or Null(total),
                    pieces or Null(total),
                    *coefficients,
                )
        masks, columns = None, levels.piece_count
        x_fields = np.array(np.broadcast_arrays(starts, t.batch, 1, 0))


def _level(packing: Packing, depth: int) -> Level:
    """One of a matrix's levels, or an empty one past its last."""
    return packing.levels[depth] if depth < len(packing.levels) else Level(0, 0, 0, 0, 0, 0, 0)


def _batch_vectors(
    dtype: np.dtype,
    batch: np.ndarray,
    x: np.ndarray,
    x_column: np.ndarray,
    x_batch: np.ndarray,
    threads: int,
) -> np.ndarray:
    """The columns of its minibatch that each product can load as one vector."""
    vectors = np.ones_like(batch)
    for length in (4, 16) if threads == 1 else (2 if dtype.itemsize == 8 else 4,):
        alignment = 0 if threads == 1 else x | x_column
        vectors[(x_batch == 1) & ((batch | alignment) % length == 0)] = length
    return vectors


def _task_sizes(
    packings: Sequence[Packing], vectors: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each product, its tasks' `batch_bits` and their slices."""
    if threads == 1:
        work = np.array([LANES + each.entries // each.levels[0].slice_count for each in packings])
        return np.zeros_like(work), ceil_div(_ENTRIES_OF_A_CPU_TASK, work)
    bits = ceil_log2(np.minimum(vectors, threads // LANES))
    return bits, threads // LANES >> bits


def _cut(products: Task, members: np.ndarray, slices: np.ndarray, batch: np.ndarray) -> Task:
    """Some whole products, in tasks of at most `slices` by `batch`."""
    across = ceil_div(products.batch[members], batch)
    owners, numbers = expand(ceil_div(products.lane_count[members], slices * LANES) * across)
    tasks = Task(*(field[members[owners]] if np.ndim(field) else field for field in products))
    block, batch_block = np.divmod(numbers, across[owners])
    first = block * slices[owners]
    return tasks._replace(
        slices=tasks.slices + first * len(Slice._fields),
        lanes=tasks.lanes + first * LANES * len(Lane._fields),
        lane_count=np.minimum(tasks.lane_count - first * LANES, slices[owners] * LANES),
        first_batch=batch_block * batch[owners],
    )


def _launch_masks(
    plan: Plan,
    dtype: np.dtype,
    sums: Sums,
    columns: np.ndarray,
    kernel: Callable[[np.dtype], Any] | None,
) -> tuple[Scratch | None, dict[str, Any]]:
    """Mask each distinct x. Gives the masks, and the fields by which tasks find them."""
    if kernel is None:
        return None, {"mask": 0, "mask_words": 0, "mask_shift": 0}
    p = sums.products
    views = np.array([p.x_buffer, p.x, p.x_column, columns])
    (buffers, x, x_column, columns), mask_of = np.unique(views, return_inverse=True, axis=1)
    shifts = ceil_log2(ceil_div(columns, 32 * MASK_WORDS))
    groups = ceil_div(columns, 8 * MASK_THREADS << shifts)
    words = groups * MASK_THREADS // _WORD.itemsize
    starts = np.cumsum(words) - words
    masks = plan.scratch(words.sum() * _WORD.itemsize, np.uint8)
    for members in group_by(buffers):
        owners, numbers = expand(groups[members])
        owners, first = members[owners], numbers * MASK_THREADS
        tasks = MaskTask(
            starts[owners] * _WORD.itemsize + first,
            8 * first << shifts[owners],
            *(field[owners] for field in (columns, shifts, x, x_column)),
        )
        vectors = Operand("x", dtype, buffers[members[0]])
        table = plan.records(tasks, np.int64)
        plan.launch(kernel(dtype), len(owners), MASK_THREADS, table, vectors, masks)
    own = mask_of.ravel()
    return masks, {"mask": starts[own], "mask_words": words[own], "mask_shift": shifts[own]}
