"""Tiles of the product with both operands in shared memory, for vectors on Hopper.

One team only copies, and runs ahead of the teams that only multiply, from one task into the next.
Each stage has two signals: that it is full, and that it is free again. A `turn` is twice the stage,
plus 1 in every other round of the stages.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.ops.convolution.planning.tensor_cores.design import BATCH, LINE, TEAM, Design, Source
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta
from kernels_cuda.convolution.tensor_cores.fields import (
    BIAS,
    CODE,
    COLUMN,
    FIELDS,
    GUARD,
    INDEX,
    LEFT,
    OFFSET,
    OUT,
    PLACE,
    REAL,
    RIGHT,
    ROW,
    STEP,
    STEPS,
    WORD,
)
from kernels_cuda.convolution.tensor_cores.results import writer
from kernels_cuda.convolution.tensor_cores.right import chunk_at, copier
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
    registers,
    thread,
    unrolled,
    warp_barrier,
    wgmma_of_tiles,
)

SLAB = 64 * LINE
"""Words of one team's slab in shared memory."""


@device_function
def load_task(tasks: Pointer, index: int, count: int) -> int:
    """A field in each lane, which nothing waits for until `from_lane`. The last task repeats."""
    return tasks[min(index, count - 1) * FIELDS + min(thread() & 31, FIELDS - 1)]


@device_function
def next_turn(turn: int, stages: int) -> int:
    return int32(turn + 2 if turn + 2 < 2 * stages else ~turn & 1)


def producer(design: Design) -> Callable[..., None]:
    """Loads wait in line behind copies, so `produce` asks for every table well before its use."""
    copy, _ = copier(design)
    stages, total, entry_words = design.stages, design.shared_words, 2 * design.entries
    left_words = design.tile.rows * LINE
    stage_words = left_words + design.tile_words
    # A thread has a chunk in every 16th line. Lines are rows, or terms if the chunks are of rows.
    lines, by_rows = design.tile.rows // 16, design.reads == "rows"
    own_rows, own_terms, row_gap = (lines // 4, 4, 64) if by_rows else (lines, 1, 16)
    row_fields, batch_fields = 2 * own_rows, 2 * own_terms * BATCH

    @device_function
    def load_rows(into: Pointer, table: Pointer) -> None:
        for i in unrolled(row_fields):
            into[i] = table[3 * row_gap * (i // 2) + i % 2]

    @device_function
    def load_batch(into: Pointer, table: Pointer) -> None:
        for i in unrolled(BATCH * own_terms):
            load(into + 2 * i, table + (i // own_terms * entry_words + i % own_terms * 32), 2)

    @device_function
    def copy_left(
        tile: Pointer, left: Pointer, rows: Pointer, entries: Pointer, guard: int
    ) -> None:
        tile += chunk_at(thread() // 8 % 16, thread() % 8)
        for line in unrolled(lines):
            row, entry = rows + line // own_terms * 2, entries + line % own_terms * 2
            outside = pinned(~(row[CODE] + entry[CODE]) & guard)
            chunk = left + cast(INDEX, row[OFFSET] + entry[OFFSET])
            copy_async(tile + line * 16 * LINE, chunk, outside)

    @device_function
    def produce(
        left: Pointer,
        right: Pointer,
        source: Source,
        tasks: Pointer,
        task_count: int,
        row_table: Pointer,
        terms: Pointer,
    ) -> None:
        me, signals = thread() & 127, dynamic_shared(WORD, stages * stage_words, total)
        row_table += 3 * (me % 8 * 8 if by_rows else me // 8)
        terms += 2 * (me // 8 if by_rows else me % 8)
        rows, next_rows = registers(INDEX, row_fields), registers(INDEX, row_fields)
        entries, next_entries = registers(INDEX, batch_fields), registers(INDEX, batch_fields)
        index, turn = group(0), int32(0)
        second = load_task(tasks, index, task_count)
        third = load_task(tasks, index + groups(0), task_count)
        load_rows(next_rows, row_table + 3 * from_lane(second, ROW))
        load_batch(entries, terms + from_lane(second, STEP) * entry_words)
        while index < task_count:
            task, second, index = second, pinned(third), int32(index + groups(0))
            column, first = from_lane(task, COLUMN), from_lane(task, STEP)
            steps, guard = from_lane(task, STEPS), from_lane(task, GUARD)
            pixels, taps = (
                pinned(left + from_lane(task, LEFT)),
                pinned(right + from_lane(task, RIGHT)),
            )
            next_row, next_first = from_lane(second, ROW), from_lane(second, STEP)
            for i in unrolled(row_fields):
                rows[i] = pinned(next_rows[i])
            third = load_task(tasks, index + groups(0), task_count)
            load_rows(next_rows, row_table + 3 * next_row)
            start = int32(0)
            while start < max(steps, 1):
                following = int32(first + start + BATCH) if start + BATCH < steps else next_first
                load_batch(next_entries, terms + following * entry_words)
                for k in unrolled(BATCH):
                    if int32(start + k) < steps:
                        full = signals + (turn & ~1)
                        await_signal(full + 2 * stages, ~turn & 1, True)
                        tile = dynamic_shared(WORD, (turn >> 1) * stage_words, total)
                        copy(tile + left_words, taps, source, column, first, start + k, full)
                        copy_left(tile, pixels, rows, entries + 2 * own_terms * k, guard)
                        arrive_after_copies(full)
                        turn = next_turn(turn, stages)
                for i in unrolled(batch_fields):
                    entries[i] = pinned(next_entries[i])
                start = int32(start + BATCH)

    return produce


def consumer(design: Design) -> Callable[..., int]:
    """`consume` multiplies one task's steps, and returns the turn that follows."""
    (_, slabs, columns), stages, total = design.tile, design.stages, design.shared_words
    kind, count, left_words = design.arithmetic, slabs * columns // 2, design.tile.rows * LINE
    stage_words = left_words + design.tile_words
    by_rows, is_transposed = design.reads == "rows", design.copies == "columns"

    @device_function
    def consume(sums: Pointer, team: int, steps: int, turn: int) -> int:
        is_leader, signals = thread() & 31 == 0, dynamic_shared(WORD, stages * stage_words, total)
        for i in unrolled(count):
            sums[i] = 0
        step, free = int32(0), signals
        while step < steps:
            stage = turn >> 1
            await_signal(signals + 2 * stage, turn & 1, True)
            async_fence()
            tiles = dynamic_shared(WORD, stage * stage_words, total)
            for slab in unrolled(slabs):
                into, own = sums + slab * columns // 2, tiles + (team * slabs + slab) * SLAB
                wgmma_of_tiles(kind, into, own, tiles + left_words, columns, by_rows, is_transposed)
            await_older_wgmma(slabs)
            if is_leader & (step > 0):
                arrive(free)
            free = signals + 2 * (stages + stage)
            step, turn = int32(step + 1), next_turn(turn, stages)
        await_wgmma(sums, count)
        if is_leader & (steps > 0):
            arrive(free)
        return turn

    return consume


def piped(dtype: np.dtype, activation: str | None, design: Design) -> Callable[..., None]:
    (teams, slabs, columns), stages, total = design.tile, design.stages, design.shared_words
    produce, consume, write = producer(design), consumer(design), writer(dtype, activation, design)
    rows, count, arrivals = 2 * slabs, slabs * columns // 2, TEAM + copier(design)[1]
    places_at = stages * design.stage_words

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
        source: Source,
    ) -> None:
        me, signals = thread() & 1023, dynamic_shared(WORD, places_at - 4 * stages, total)
        if me < stages:
            new_signal(signals + 2 * me, arrivals)
            new_signal(signals + 2 * (stages + me), 4 * teams)
            async_fence()
        barrier()
        own_warp = from_lane(me // 32 - 4, 0)
        if own_warp < 0:
            produce(left, right, source, tasks, task_count, row_table, terms)
            return

        places = dynamic_shared(INDEX, places_at + 2 * own_warp * columns, total)
        shifts = dynamic_shared(REAL, places_at + (2 * own_warp + 1) * columns, total)
        row_table += 3 * (own_warp // 4 * slabs * 64 + own_warp % 4 * 16 + me // 4 % 8)
        alpha, beta = alpha_and_beta(factors)
        sums, row_places = registers(REAL, count), registers(INDEX, rows)
        turn, index, column, first_bias = int32(0), group(0), int32(-1), int32(0)
        task = load_task(tasks, index, task_count)
        while index < task_count:
            target, steps = pinned(out + from_lane(task, OUT)), from_lane(task, STEPS)
            own_rows = row_table + 3 * from_lane(task, ROW)
            for i in unrolled(rows):
                row_places[i] = own_rows[3 * (i // 2 * 64 + i % 2 * 8) + PLACE]
            if (column != from_lane(task, COLUMN)) | (first_bias != from_lane(task, BIAS)):
                column, first_bias = from_lane(task, COLUMN), from_lane(task, BIAS)
                warp_barrier()
                for j in unrolled(columns // 32):
                    line = 32 * j + me % 32
                    fields = column_table + 3 * (column + line)
                    places[line], shifts[line] = fields[PLACE], bias[first_bias + fields[CODE]]
                warp_barrier()
            index = int32(index + groups(0))
            task = load_task(tasks, index, task_count)
            turn = consume(sums, own_warp >> 2, steps, turn)
            write(target, sums, row_places, places, shifts, alpha, beta)

    return kernel
