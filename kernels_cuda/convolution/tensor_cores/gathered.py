"""A tile of the product, whose left operand goes straight to registers, from any layout.

While one step is multiplied, the next step's rows are on their way to registers, and later steps'
columns to shared memory. Each such stage also brings the table entries of the step after its own.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.ops.convolution.planning.product import Column, Row
from dualk.ops.convolution.planning.tensor_cores.config import CHUNK, RightLayout, TensorConfig
from dualk.ops.convolution.planning.tensor_cores.tables import Task
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta
from kernels_cuda.convolution.tensor_cores.fields import (
    COLUMN_SIZE,
    ENTRY_SIZE,
    INDEX,
    REAL,
    ROW_SIZE,
    TASK_SIZE,
    WORD,
)
from kernels_cuda.convolution.tensor_cores.left import arranger, gatherer, loaded_words
from kernels_cuda.convolution.tensor_cores.multiply import by_warpgroups, by_warps
from kernels_cuda.convolution.tensor_cores.results import writer
from kernels_cuda.convolution.tensor_cores.right import copier
from kernels_cuda.early_starts import share_spare_units
from kernels_cuda.primitives import (
    Pointer,
    arrive_after_copies,
    async_fence,
    await_signal,
    barrier,
    copy_async,
    copy_bulk,
    device_function,
    dynamic_shared,
    group,
    int32,
    new_signal,
    pinned,
    record,
    registers,
    thread,
    unrolled,
    wait_for_previous,
)


def gathered(dtype: np.dtype, activation: str | None, config: TensorConfig) -> Callable[..., None]:
    """The kernel, in which a thread group does one Task."""
    is_hoppers = config.kernel == "wgmma"
    gather, arrange, (copy, in_bulk) = gatherer(config), arranger(config), copier(config)
    start, finish = (by_warpgroups if is_hoppers else by_warps)(config)
    write = writer(dtype, activation, config)
    stages, tile_words, entry_words = config.stages, config.tile_words, ENTRY_SIZE * config.entries
    rows, columns, row_gap = 2 * config.tile.bands, config.tile.columns, config.row_gap
    count, loads, words = rows * columns // 4, loaded_words(config), 8 * rows * config.components
    entries_at, signals_at = stages * tile_words, stages * (tile_words + entry_words)
    total, arrivals = config.shared_words, 2 if in_bulk else config.threads

    @device_function
    def fill(
        right: Pointer,
        layout: RightLayout,
        terms: Pointer,
        column: int,
        first: int,
        step: int,
        stage: int,
    ) -> None:
        tile = dynamic_shared(WORD, stage * tile_words, total)
        entries = dynamic_shared(WORD, entries_at + stage * entry_words, total)
        signal = dynamic_shared(WORD, signals_at + 2 * stage, total)
        word = (thread() & 1023) * CHUNK
        copy(tile, right, layout, column, first, step, signal)
        terms += (step + 1) * entry_words
        if not in_bulk:
            if word < entry_words:
                copy_async(entries + word, terms + word, 0)
            arrive_after_copies(signal)
        elif thread() == 0:
            copy_bulk(entries, terms, entry_words, signal)

    def kernel(
        left: Pointer,
        right: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        tasks: Pointer,
        row_table: Pointer,
        column_table: Pointer,
        terms: Pointer,
        layout: RightLayout,
    ) -> None:
        tiles, entries = dynamic_shared(WORD, 0, total), dynamic_shared(INDEX, entries_at, total)
        signals = dynamic_shared(WORD, signals_at, total)
        places = dynamic_shared(INDEX, total - 2 * columns, total)
        shifts = dynamic_shared(REAL, total - columns, total)
        me = thread() & 1023
        if me < stages:
            new_signal(signals + 2 * me, arrivals)
            if is_hoppers:
                async_fence()
        barrier()

        task = record(Task, tasks + group(0) * TASK_SIZE)
        column, first, steps, guard = task.column, task.step, task.steps, task.guard
        left, right, out = left + task.left, right + task.right, pinned(out + task.out)
        terms += first * entry_words
        first_row = me // 32 * 8 * rows + me // 4 % 8 * (rows if row_gap == 1 else 1)
        row_table += ROW_SIZE * (task.row + first_row)
        own = record(Row, row_table)
        offsets, codes = registers(INDEX, rows), registers(INDEX, rows)
        # Counted from the thread's first row, that row's addresses take one addition fewer.
        for i in unrolled(rows):
            row = record(Row, row_table + ROW_SIZE * i * row_gap)
            offsets[i], codes[i] = pinned(row.offset - own.offset) if i else 0, row.code
        left = pinned(left + own.offset)
        line = record(Column, column_table + COLUMN_SIZE * (column + me % columns))
        place, bias = line.out, bias + (task.bias + line.bias)

        wait_for_previous()
        alpha, beta = alpha_and_beta(factors)
        for step in unrolled(stages - 1):
            if step < steps:
                fill(right, layout, terms, column, first, int32(step), int32(step))
        loaded, fragments = registers(WORD, loads), registers(WORD, words)
        if steps > 0:
            gather(loaded, left, offsets, codes, terms, guard)
        if me < columns:
            places[me], shifts[me] = place, bias[0]
        sums, fresh = registers(REAL, count), registers(REAL, count)
        for i in unrolled(count):
            sums[i] = 0

        # In the loop, `step` is the one after that which is multiplied.
        step, stage, free, parity = int32(0), int32(0), int32(stages - 1), int32(0)
        while step < steps:
            step, tile = int32(step + 1), tiles + stage * tile_words
            arrange(fragments, loaded)
            await_signal(signals + 2 * stage, parity, is_hoppers)
            if is_hoppers and not in_bulk:
                async_fence()
            if step < steps:
                gather(loaded, left, offsets, codes, entries + stage * entry_words, guard)
            start(sums, fresh, fragments, tile)
            # All have finished the step before this one, so its stage is free.
            barrier()
            if step + stages - 2 < steps:
                fill(right, layout, terms, column, first, int32(step + stages - 2), free)
            finish(sums, fresh, fragments, tile)
            stage, free = int32(stage + 1 if stage + 1 < stages else 0), stage
            parity = int32(parity ^ (stage == 0))

        share_spare_units()
        # The columns' places and shifts must be there.
        if steps == 0:
            barrier()
        for i in unrolled(rows):
            offsets[i] = record(Row, row_table + ROW_SIZE * i * row_gap).out
        write(out, sums, offsets, places, shifts, alpha, beta)

    return kernel
