"""Tiles of the product with both operands in shared memory, for vectors on Hopper.

One warpgroup only copies, and runs ahead of those that only multiply, from one task into the next.
Each stage has two signals: that it is full, and that it is free again. A `turn` is twice the stage,
plus 1 in every other round of the stages.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.ops.convolution.planning.product import Column, Entry, Row
from dualk.ops.convolution.planning.records import positions
from dualk.ops.convolution.planning.tensor_cores.config import (
    BATCH,
    LINE,
    WARPGROUP,
    RightLayout,
    TensorConfig,
)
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
from kernels_cuda.convolution.tensor_cores.results import writer
from kernels_cuda.convolution.tensor_cores.right import chunk_at, copier
from kernels_cuda.early_starts import share_spare_units
from kernels_cuda.primitives import (
    Pointer,
    arrive,
    arrive_after_copies,
    async_fence,
    await_older_wgmma,
    await_signal,
    await_wgmma,
    barrier,
    cast,
    copy_async,
    device_function,
    dynamic_shared,
    from_lane,
    group,
    groups,
    int32,
    load,
    new_signal,
    pinned,
    record,
    registers,
    thread,
    unrolled,
    wait_for_previous,
    warp_barrier,
    wgmma_of_tiles,
)

LANE_OF, ENTRY_AT = positions(Task), positions(Entry)
"""The lane that holds each field of a task, and the place of each field in an entry."""
BAND_WORDS = 64 * LINE
"""The words of one band of a warpgroup's four warps in shared memory."""


@device_function
def load_task(tasks: Pointer, index: int, count: int) -> int:
    """A task, with one field in each lane. Past the last task, it is the last again.

    Nothing waits for the load until `from_lane`.
    """
    return tasks[min(index, count - 1) * TASK_SIZE + min(thread() & 31, TASK_SIZE - 1)]


@device_function
def next_turn(turn: int, stages: int) -> int:
    """The turn that follows `turn`."""
    return int32(turn + 2 if turn + 2 < 2 * stages else ~turn & 1)


def producer(config: TensorConfig) -> Callable[..., None]:
    """The device function of the warpgroup that copies.

    Loads queue behind copies, so it asks for every table well before its use.
    """
    copy, _ = copier(config)
    stages, total, entry_words = config.stages, config.shared_words, ENTRY_SIZE * config.entries
    left_words = config.tile.rows * LINE
    stage_words = left_words + config.tile_words
    # A thread has a chunk in every 16th line. Lines are rows, or terms if the chunks are of rows.
    lines, by_rows = config.tile.rows // 16, config.reads == "rows"
    own_rows, own_terms, row_gap = (lines // 4, 4, 64) if by_rows else (lines, 1, 16)
    row_fields, batch_fields = ENTRY_SIZE * own_rows, ENTRY_SIZE * own_terms * BATCH

    @device_function
    def load_rows(into: Pointer, table: Pointer) -> None:
        """Keeps each row's offset and code, as an entry."""
        for i in unrolled(own_rows):
            row, entry = record(Row, table + ROW_SIZE * row_gap * i), into + ENTRY_SIZE * i
            entry[ENTRY_AT.offset], entry[ENTRY_AT.code] = row.offset, row.code

    @device_function
    def load_batch(into: Pointer, table: Pointer) -> None:
        for i in unrolled(BATCH * own_terms):
            at = i // own_terms * entry_words + i % own_terms * 16 * ENTRY_SIZE
            load(into + ENTRY_SIZE * i, table + at, ENTRY_SIZE)

    @device_function
    def copy_left(
        tile: Pointer, left: Pointer, rows: Pointer, entries: Pointer, guard: int
    ) -> None:
        tile += chunk_at(thread() // 8 % 16, thread() % 8)
        for line in unrolled(lines):
            row = record(Entry, rows + line // own_terms * ENTRY_SIZE)
            entry = record(Entry, entries + line % own_terms * ENTRY_SIZE)
            outside = pinned(~(row.code + entry.code) & guard)
            chunk = left + cast(INDEX, row.offset + entry.offset)
            copy_async(tile + line * 16 * LINE, chunk, outside)

    @device_function
    def produce(
        left: Pointer,
        right: Pointer,
        layout: RightLayout,
        tasks: Pointer,
        task_count: int,
        row_table: Pointer,
        terms: Pointer,
    ) -> None:
        me, signals = thread() & 127, dynamic_shared(WORD, stages * stage_words, total)
        row_table += ROW_SIZE * (me % 8 * 8 if by_rows else me // 8)
        terms += ENTRY_SIZE * (me // 8 if by_rows else me % 8)
        rows, next_rows = registers(INDEX, row_fields), registers(INDEX, row_fields)
        entries, next_entries = registers(INDEX, batch_fields), registers(INDEX, batch_fields)
        index, turn = group(0), int32(0)
        second = load_task(tasks, index, task_count)
        third = load_task(tasks, index + groups(0), task_count)
        load_rows(next_rows, row_table + ROW_SIZE * from_lane(second, LANE_OF.row))
        load_batch(entries, terms + from_lane(second, LANE_OF.step) * entry_words)
        wait_for_previous()
        while index < task_count:
            task, second, index = second, pinned(third), int32(index + groups(0))
            column, first = from_lane(task, LANE_OF.column), from_lane(task, LANE_OF.step)
            steps, guard = from_lane(task, LANE_OF.steps), from_lane(task, LANE_OF.guard)
            pixels = pinned(left + from_lane(task, LANE_OF.left))
            taps = pinned(right + from_lane(task, LANE_OF.right))
            next_row, next_first = from_lane(second, LANE_OF.row), from_lane(second, LANE_OF.step)
            for i in unrolled(row_fields):
                rows[i] = pinned(next_rows[i])
            third = load_task(tasks, index + groups(0), task_count)
            load_rows(next_rows, row_table + ROW_SIZE * next_row)
            start = int32(0)
            while start < max(steps, 1):
                following = int32(first + start + BATCH) if start + BATCH < steps else next_first
                load_batch(next_entries, terms + following * entry_words)
                for k in unrolled(BATCH):
                    if int32(start + k) < steps:
                        full = signals + (turn & ~1)
                        await_signal(full + 2 * stages, ~turn & 1, True)
                        tile = dynamic_shared(WORD, (turn >> 1) * stage_words, total)
                        copy(tile + left_words, taps, layout, column, first, start + k, full)
                        copy_left(tile, pixels, rows, entries + ENTRY_SIZE * own_terms * k, guard)
                        arrive_after_copies(full)
                        turn = next_turn(turn, stages)
                for i in unrolled(batch_fields):
                    entries[i] = pinned(next_entries[i])
                start = int32(start + BATCH)
        share_spare_units()

    return produce


def consumer(config: TensorConfig) -> Callable[..., int]:
    """A device function that multiplies one task's steps, and returns the turn that follows."""
    (_, bands, columns), stages, total = config.tile, config.stages, config.shared_words
    kind, count, left_words = config.arithmetic, bands * columns // 2, config.tile.rows * LINE
    stage_words = left_words + config.tile_words
    by_rows, is_transposed = config.reads == "rows", config.copies == "columns"

    @device_function
    def consume(sums: Pointer, warpgroup: int, steps: int, turn: int) -> int:
        is_leader, signals = thread() & 31 == 0, dynamic_shared(WORD, stages * stage_words, total)
        for i in unrolled(count):
            sums[i] = 0
        step, free = int32(0), signals
        while step < steps:
            stage = turn >> 1
            await_signal(signals + 2 * stage, turn & 1, True)
            async_fence()
            tiles = dynamic_shared(WORD, stage * stage_words, total)
            for band in unrolled(bands):
                into = sums + band * columns // 2
                own = tiles + (warpgroup * bands + band) * BAND_WORDS
                wgmma_of_tiles(kind, into, own, tiles + left_words, columns, by_rows, is_transposed)
            await_older_wgmma(bands)
            if is_leader & (step > 0):
                arrive(free)
            free = signals + 2 * (stages + stage)
            step, turn = int32(step + 1), next_turn(turn, stages)
        await_wgmma(sums, count)
        if is_leader & (steps > 0):
            arrive(free)
        return turn

    return consume


def piped(dtype: np.dtype, activation: str | None, config: TensorConfig) -> Callable[..., None]:
    """The kernel, in which persistent thread groups take turns at the tasks."""
    (warpgroups, bands, columns), stages, total = config.tile, config.stages, config.shared_words
    produce, consume, write = producer(config), consumer(config), writer(dtype, activation, config)
    rows, count, arrivals = 2 * bands, bands * columns // 2, WARPGROUP + copier(config)[1]
    places_at = stages * config.stage_words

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
        task_count: int,
        layout: RightLayout,
    ) -> None:
        me, signals = thread() & 1023, dynamic_shared(WORD, places_at - 4 * stages, total)
        if me < stages:
            new_signal(signals + 2 * me, arrivals)
            new_signal(signals + 2 * (stages + me), 4 * warpgroups)
            async_fence()
        barrier()
        own_warp = from_lane(me // 32 - 4, 0)
        if own_warp < 0:
            produce(left, right, layout, tasks, task_count, row_table, terms)
            return

        places = dynamic_shared(INDEX, places_at + 2 * own_warp * columns, total)
        shifts = dynamic_shared(REAL, places_at + (2 * own_warp + 1) * columns, total)
        row_table += ROW_SIZE * (own_warp // 4 * bands * 64 + own_warp % 4 * 16 + me // 4 % 8)
        sums, row_places = registers(REAL, count), registers(INDEX, rows)
        turn, index, column, first_bias = int32(0), group(0), int32(-1), int32(0)
        task = load_task(tasks, index, task_count)
        wait_for_previous()
        alpha, beta = alpha_and_beta(factors)
        while index < task_count:
            target = pinned(out + from_lane(task, LANE_OF.out))
            steps = from_lane(task, LANE_OF.steps)
            own_rows = row_table + ROW_SIZE * from_lane(task, LANE_OF.row)
            for i in unrolled(rows):
                row_places[i] = record(Row, own_rows + ROW_SIZE * (i // 2 * 64 + i % 2 * 8)).out
            if (column != from_lane(task, LANE_OF.column)) | (
                first_bias != from_lane(task, LANE_OF.bias)
            ):
                column, first_bias = from_lane(task, LANE_OF.column), from_lane(task, LANE_OF.bias)
                warp_barrier()
                for j in unrolled(columns // 32):
                    line = 32 * j + me % 32
                    own = record(Column, column_table + COLUMN_SIZE * (column + line))
                    places[line], shifts[line] = own.out, bias[first_bias + own.bias]
                warp_barrier()
            index = int32(index + groups(0))
            task = load_task(tasks, index, task_count)
            turn = consume(sums, own_warp >> 2, steps, turn)
            write(target, sums, row_places, places, shifts, alpha, beta)

    return kernel
