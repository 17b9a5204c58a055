"""A tile of the implicit matrix product, with a patch of it in each thread's registers.

While one step's terms are multiplied from shared memory, the next step's are on their way from
global memory, and the table entries of the step after that.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator, bits
from dualk.ops.convolution.planning.gemm import TASK_FIELDS, VECTOR, Tile
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.product import REAL_TERM
from dualk.ops.sizes import WARP
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, activator, alpha_and_beta
from kernels_cuda.convolution.summation import blocked_sums
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    group,
    inline,
    int32,
    load,
    load_unless,
    pinned,
    registers,
    shared,
    store,
    thread,
    thread_memory,
    unrolled,
)

ROW, COLUMN, TERM, STEPS, GUARD, LEFT, RIGHT, OUT, BIAS = range(FIELDS := len(TASK_FIELDS))
OFFSET, CODE, PLACE = range(3)
"""The fields of a row, a column or a term. A column has its bias for a code."""


def gemm_kernel(
    dtype: np.dtype,
    out: np.dtype,
    activation: str | None,
    index: np.dtype,
    tile: Tile,
    is_blocked: bool,
) -> Kernel:
    is_narrow = max(accumulator(dtype).itemsize, index.itemsize) == 4
    resident = tile.resident if is_narrow else 1
    return Kernel(gemm, (dtype, activation, index, tile, is_blocked), resident)


def multiplier(real: np.dtype, tile: Tile) -> Callable[..., None]:
    """`multiply(sums, left, right)`: add one step's products to a thread's patch."""
    rows, columns, depth, thread_rows, thread_columns = tile[:5]
    row_runs, column_runs = thread_rows // VECTOR, thread_columns // VECTOR
    row_gap, column_gap = rows // row_runs, columns // column_runs

    @inline
    def multiply(sums: Pointer, left: Pointer, right: Pointer) -> None:
        a, b = registers(real, thread_rows), registers(real, thread_columns)
        for k in unrolled(depth):
            for run in unrolled(row_runs):
                load(a + run * VECTOR, left + (k * (rows + VECTOR) + run * row_gap), VECTOR)
            for run in unrolled(column_runs):
                load(b + run * VECTOR, right + (k * (columns + VECTOR) + run * column_gap), VECTOR)
            for j in unrolled(thread_columns):
                for i in unrolled(thread_rows):
                    sums[j * thread_rows + i] += a[i] * b[j]

    return multiply


def patch_finisher(
    dtype: np.dtype, activation: str | None, index: np.dtype, tile: Tile
) -> Callable[..., None]:
    """Stores a thread's patch, given its first entries in the tables of rows and of columns."""
    activate, unsigned = activator(dtype, activation), bits(index)
    rows, columns, _, thread_rows, thread_columns = tile[:5]
    row_gap, column_gap = rows // thread_rows * VECTOR, columns // thread_columns * VECTOR

    @inline
    def finish(
        out: Pointer,
        sums: Pointer,
        row_entries: Pointer,
        column_entries: Pointer,
        alpha: float,
        beta: float,
        bias: Pointer,
    ) -> None:
        row_outs, column_outs = registers(index, thread_rows), registers(index, thread_columns)
        for run in unrolled(thread_rows // VECTOR):
            load(row_outs + run * VECTOR, row_entries + (run * row_gap + PLACE * rows), VECTOR)
        # All the tables are read before the first store, which loads could not pass.
        for j in unrolled(thread_columns):
            entries = column_entries + (j // VECTOR * column_gap + j % VECTOR)
            column_outs[j], shift = entries[PLACE * columns], bias[entries[CODE * columns]]
            for i in unrolled(thread_rows):
                sums[j * thread_rows + i] = alpha * sums[j * thread_rows + i] + shift
        for j in unrolled(thread_columns):
            if column_outs[j] < 0:
                continue
            target, column = pinned(out + column_outs[j]), sums + j * thread_rows
            if beta != 0:
                for i in unrolled(thread_rows):
                    if row_outs[i] >= 0:
                        column[i] += beta * target[cast(unsigned, row_outs[i])]
            for i in unrolled(thread_rows):
                if row_outs[i] >= 0:
                    target[cast(unsigned, row_outs[i])] = activate(column[i])

    return finish


def gemm(
    dtype: np.dtype, activation: str | None, index: np.dtype, tile: Tile, is_blocked: bool
) -> Callable[..., None]:
    real = accumulator(dtype)
    multiply, finish = multiplier(real, tile), patch_finisher(dtype, activation, index, tile)
    rows, columns, depth, thread_rows, thread_columns = tile[:5]
    lanes, shared_elements, patch = tile.lanes, tile.shared_elements, thread_rows * thread_columns
    stage, right_start = shared_elements // 2, depth * (rows + VECTOR)
    left_count, right_count = rows // lanes, columns // lanes
    left_width, right_width = min(left_count, VECTOR), min(right_count, VECTOR)
    warps_down = rows // thread_rows // 8
    (save, set_aside, add_back), chain_steps = blocked_sums(real, patch), LONGEST_CHAIN // depth

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        task: Pointer,
        row_table: Pointer,
        column_table: Pointer,
        terms: Pointer,
        left_along_terms: int,
        right_along_terms: int,
    ) -> None:
        stages = shared(real, shared_elements)
        # The mask shows that it is not negative, which makes `//` and `%` cheap.
        me = thread() & 1023
        task += group(0) * FIELDS
        row_table += task[ROW] * 3 * rows
        column_table += task[COLUMN] * 3 * columns

        # What this thread gathers.
        left_term = me % depth if left_along_terms else me // lanes
        left_place = left_width * (me // depth if left_along_terms else me % lanes)
        right_term = me % depth if right_along_terms else me // lanes
        right_place = right_width * (me // depth if right_along_terms else me % lanes)
        row_offsets, row_codes = registers(index, left_count), registers(index, left_count)
        column_offsets = registers(index, right_count)
        for run in unrolled(left_count // left_width):
            entries = row_table + (left_place + run * left_width * lanes)
            load(row_offsets + run * left_width, entries, left_width)
            load(row_codes + run * left_width, entries + CODE * rows, left_width)
        for run in unrolled(right_count // right_width):
            entries = column_table + (right_place + run * right_width * lanes)
            load(column_offsets + run * right_width, entries, right_width)
        image, weights = pinned(image + task[LEFT]), pinned(weights + task[RIGHT])
        left_at = cast(index, 4 * (task[TERM] + left_term))
        right_at = cast(index, 4 * (task[TERM] + right_term) + 2)
        left_entry, right_entry = registers(index, 2), registers(index, 2)
        load(left_entry, terms + left_at, 2)
        load(right_entry, terms + right_at, 2)
        left_line = pinned(left_term * (rows + VECTOR) + left_place)
        right_line = pinned(right_start + right_term * (columns + VECTOR) + right_place)

        # What it multiplies. A warp is 8 × 4 patches, in pairs that read the same vector.
        warp = me // WARP
        first_row = pinned(VECTOR * (warp % warps_down * 8 + me // 2 % 8))
        first_column = pinned(VECTOR * (warp // warps_down * 4 + me // 16 % 2 * 2 + me % 2))
        sums = registers(real, patch)
        subtotals = thread_memory(real, patch) if is_blocked else sums
        for i in unrolled(patch):
            sums[i] = 0
        if is_blocked:
            save(subtotals, sums)

        left, right = registers(real, left_count), registers(real, right_count)
        steps, guard = int32(task[STEPS]), int32(task[GUARD])
        step = filling = int32(0)
        while True:
            last = int32(min(step + chain_steps - (step > 0), steps)) if is_blocked else steps
            while step <= last:
                pixels, taps = image + left_entry[OFFSET], weights + right_entry[OFFSET]
                for i in unrolled(left_count):
                    outside = ~(row_codes[i] + left_entry[CODE]) & guard
                    left[i] = load_unless(outside, pixels, row_offsets[i])
                idle = pinned(~right_entry[CODE] & REAL_TERM)
                for j in unrolled(right_count):
                    right[j] = load_unless(idle, taps, column_offsets[j])
                step = int32(step + 1)
                left_at, right_at = (
                    cast(index, left_at + 4 * depth),
                    cast(index, right_at + 4 * depth),
                )
                load(left_entry, terms + left_at, 2)
                load(right_entry, terms + right_at, 2)
                if step > 1:
                    full = stages + int32(stage - filling)
                    multiply(sums, full + first_row, full + first_column + right_start)
                for run in unrolled(left_count // left_width):
                    target = stages + int32(filling + left_line) + run * left_width * lanes
                    store(target, left + run * left_width, left_width)
                for run in unrolled(right_count // right_width):
                    target = stages + int32(filling + right_line) + run * right_width * lanes
                    store(target, right + run * right_width, right_width)
                barrier()
                filling = int32(stage - filling)
            if not is_blocked or step > steps:
                break
            set_aside(subtotals, sums)
        if is_blocked:
            add_back(subtotals, sums)

        row_table += first_row
        column_table += first_column
        alpha, beta = alpha_and_beta(factors)
        finish(out + task[OUT], sums, row_table, column_table, alpha, beta, bias + task[BIAS])

    return kernel
