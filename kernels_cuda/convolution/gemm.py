"""A tile of the implicit matrix product, with a patch of it in each thread's registers.

While one step's terms are multiplied from shared memory, the next step's are on their way from
global memory, and the table entries of the step after that.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator, bits
from dualk.ops.convolution.planning.gemm import VECTOR, Task, Tile
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.product import REAL_TERM, Column, Entry, Row
from dualk.ops.convolution.planning.records import positions
from dualk.ops.sizes import WARP
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, activator, alpha_and_beta
from kernels_cuda.convolution.summation import subtotal_functions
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
    record,
    registers,
    shared,
    store,
    thread,
    thread_memory,
    unrolled,
)

TASK_SIZE, ROW_SIZE, COLUMN_SIZE, ENTRY_SIZE = (len(r._fields) for r in (Task, Row, Column, Entry))
TERM_SIZE = 2 * ENTRY_SIZE
"""A term has an entry for each operand."""


def gemm_kernel(
    dtype: np.dtype,
    out: np.dtype,
    activation: str | None,
    index: np.dtype,
    tile: Tile,
    has_subtotals: bool,
) -> Kernel:
    """The kernel, with its registers capped if its values are 32 bits wide."""
    has_32_bits = max(accumulator(dtype).itemsize, index.itemsize) == 4
    resident = tile.resident if has_32_bits else 1
    return Kernel(gemm, (dtype, activation, index, tile, has_subtotals), resident)


def multiplier(real: np.dtype, tile: Tile) -> Callable[..., None]:
    """A device function that adds one step's products to a thread's patch."""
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
    """A device function that stores a patch, given its first row and column in the tables."""
    activate, unsigned = activator(dtype, activation), bits(index)
    rows, columns, _, thread_rows, thread_columns = tile[:5]
    row_gap, column_gap = rows // thread_rows * VECTOR, columns // thread_columns * VECTOR
    row_field, column_field = positions(Row, rows), positions(Column, columns)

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
            load(row_outs + run * VECTOR, row_entries + (run * row_gap + row_field.out), VECTOR)
        # All the tables are read before the first store, which loads could not pass.
        for j in unrolled(thread_columns):
            entries = column_entries + (j // VECTOR * column_gap + j % VECTOR)
            column_outs[j], shift = entries[column_field.out], bias[entries[column_field.bias]]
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
    dtype: np.dtype, activation: str | None, index: np.dtype, tile: Tile, has_subtotals: bool
) -> Callable[..., None]:
    """The kernel, in which a thread group does one Task."""
    real = accumulator(dtype)
    multiply, finish = multiplier(real, tile), patch_finisher(dtype, activation, index, tile)
    rows, columns, depth, thread_rows, thread_columns = tile[:5]
    gatherers, shared_elements = tile.gatherers, tile.shared_elements
    patch = thread_rows * thread_columns
    stage, right_start = shared_elements // 2, depth * (rows + VECTOR)
    left_count, right_count = rows // gatherers, columns // gatherers
    left_width, right_width = min(left_count, VECTOR), min(right_count, VECTOR)
    warps_down = rows // thread_rows // 8
    row_field, column_field = positions(Row, rows), positions(Column, columns)
    save, set_aside, add_back = subtotal_functions(real, patch)
    chain_steps = LONGEST_CHAIN // depth

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        tasks: Pointer,
        row_table: Pointer,
        column_table: Pointer,
        terms: Pointer,
        left_along_terms: int,
        right_along_terms: int,
    ) -> None:
        stages = shared(real, shared_elements)
        # The mask shows that it is not negative, which makes `//` and `%` cheap.
        me = thread() & 1023
        task = record(Task, tasks + group(0) * TASK_SIZE)
        row_table += task.row_tile * ROW_SIZE * rows
        column_table += task.column_tile * COLUMN_SIZE * columns

        # What this thread gathers.
        left_term = me % depth if left_along_terms else me // gatherers
        left_place = left_width * (me // depth if left_along_terms else me % gatherers)
        right_term = me % depth if right_along_terms else me // gatherers
        right_place = right_width * (me // depth if right_along_terms else me % gatherers)
        row_offsets, row_codes = registers(index, left_count), registers(index, left_count)
        column_offsets = registers(index, right_count)
        for run in unrolled(left_count // left_width):
            entries = row_table + (left_place + run * left_width * gatherers)
            load(row_offsets + run * left_width, entries + row_field.offset, left_width)
            load(row_codes + run * left_width, entries + row_field.code, left_width)
        for run in unrolled(right_count // right_width):
            entries = column_table + (right_place + run * right_width * gatherers)
            load(column_offsets + run * right_width, entries + column_field.offset, right_width)
        image, weights = pinned(image + task.left), pinned(weights + task.right)
        left_at = cast(index, TERM_SIZE * (task.first_term + left_term))
        right_at = cast(index, TERM_SIZE * (task.first_term + right_term) + ENTRY_SIZE)
        left_entry = record(Entry, registers(index, ENTRY_SIZE))
        right_entry = record(Entry, registers(index, ENTRY_SIZE))
        load(left_entry, terms + left_at, ENTRY_SIZE)
        load(right_entry, terms + right_at, ENTRY_SIZE)
        left_line = pinned(left_term * (rows + VECTOR) + left_place)
        right_line = pinned(right_start + right_term * (columns + VECTOR) + right_place)

        # What it multiplies. A warp is 8 × 4 patches, in pairs that read the same vector.
        warp = me // WARP
        first_row = pinned(VECTOR * (warp % warps_down * 8 + me // 2 % 8))
        first_column = pinned(VECTOR * (warp // warps_down * 4 + me // 16 % 2 * 2 + me % 2))
        sums = registers(real, patch)
        subtotals = thread_memory(real, patch) if has_subtotals else sums
        for i in unrolled(patch):
            sums[i] = 0
        if has_subtotals:
            save(subtotals, sums)

        left, right = registers(real, left_count), registers(real, right_count)
        steps, guard = int32(task.steps), int32(task.guard)
        step = filling = int32(0)
        # Step 0 only gathers. With subtotals, the inner loop stops after each chain of terms.
        while True:
            last = int32(min(step + chain_steps - (step > 0), steps)) if has_subtotals else steps
            while step <= last:
                pixels, taps = image + left_entry.offset, weights + right_entry.offset
                for i in unrolled(left_count):
                    outside = ~(row_codes[i] + left_entry.code) & guard
                    left[i] = load_unless(outside, pixels, row_offsets[i])
                idle = pinned(~right_entry.code & REAL_TERM)
                for j in unrolled(right_count):
                    right[j] = load_unless(idle, taps, column_offsets[j])
                step = int32(step + 1)
                left_at = cast(index, left_at + TERM_SIZE * depth)
                right_at = cast(index, right_at + TERM_SIZE * depth)
                load(left_entry, terms + left_at, ENTRY_SIZE)
                load(right_entry, terms + right_at, ENTRY_SIZE)
                if step > 1:
                    full = stages + int32(stage - filling)
                    multiply(sums, full + first_row, full + first_column + right_start)
                for run in unrolled(left_count // left_width):
                    target = stages + int32(filling + left_line) + run * left_width * gatherers
                    store(target, left + run * left_width, left_width)
                for run in unrolled(right_count // right_width):
                    target = stages + int32(filling + right_line) + run * right_width * gatherers
                    store(target, right + run * right_width, right_width)
                barrier()
                filling = int32(stage - filling)
            if not has_subtotals or step > steps:
                break
            set_aside(subtotals, sums)
        if has_subtotals:
            add_back(subtotals, sums)

        row_table += first_row
        column_table += first_column
        alpha, beta = alpha_and_beta(factors)
        finish(out + task.out, sums, row_table, column_table, alpha, beta, bias + task.bias)

    return kernel
