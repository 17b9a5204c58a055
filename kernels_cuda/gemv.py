"""multi_gemv on CUDA: one launch for any mix of shapes.

Each group reads its tile, which gives the shape of its teams and their style of loading; each
team then does one task. `dualk.ops.gemv.planning` makes the tables and explains the words.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Plan, Variant
from dualk.ops.gemv.planning.launches import KernelConfig, plan_launches
from dualk.ops.gemv.planning.products import PARTIAL
from dualk.ops.gemv.planning.sparse import can_mask, should_mask
from dualk.ops.gemv.planning.tasks import LAST, UNIT, Product, Task, record_width
from dualk.ops.gemv.planning.teams import (
    ACROSS,
    COLUMN,
    DOT,
    DOWN,
    INTERLEAVED,
    SCALAR_DOT,
    SCALARS,
    Style,
    Teams,
    Tile,
    most_sums,
    registers_needed,
    styles,
)
from dualk.ops.gemv.problem import Problem
from dualk.ops.sizes import REGISTER_FILE, WARP
from dualk.runtime.device import Device
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    group,
    int32,
    load,
    load_unless,
    pinned,
    prefetch,
    record,
    registers,
    shared,
    shuffle_xor,
    store,
    thread,
    unrolled,
)
from kernels_cuda.sparse import coefficient, sparse_kernels

THREADS = 128
TILE_SIZE = len(Tile._fields)


def multiplier(config: KernelConfig, style: Style) -> Callable[..., None]:
    """The function that adds a thread's share of one product to its sums, `[row][batch]`."""
    factor, index = config.factor, config.index_type
    rows, columns, row_vector, column_vector, _ = style
    batched, batch = config.batch > 0, max(config.batch, 1)
    row_loads, column_loads = rows // row_vector, columns // column_vector
    a_vector, a_count, x_count = row_vector * column_vector, rows * columns, columns * batch
    x_vector = batch if batched else column_vector
    x_loads = column_vector * batch // x_vector

    @device_function
    def multiply(
        sums: Pointer, A: Pointer, x: Pointer, product: Any, place: Any, lane: int, lanes: int
    ) -> None:
        my_rows, my_batch = place
        a_row, a_column, x_column, length = (
            product.a_row,
            product.a_column,
            product.x_column,
            product.columns,
        )
        if batched:
            A = pinned(A + cast(index, product.a + my_batch * product.a_batch))
            x = pinned(x + cast(index, product.x + my_batch * product.x_batch))
        else:
            A, x = A + product.a, x + product.x
        start, spacing = cast(index, lane * column_vector), cast(index, lanes * column_vector)
        if column_vector > 1:
            a_column = cast(index, 1)
        a, v = registers(factor, a_count), registers(factor, x_count)
        while start < length:
            for i in unrolled(a_count):
                a[i] = 0
            for i in unrolled(x_count):
                v[i] = 0
            for c in unrolled(column_loads):
                column = cast(index, start + c * spacing)
                if column < length:
                    for r in unrolled(row_loads):
                        source = A + cast(index, my_rows[r] * a_row + column * a_column)
                        load(a + (c * row_loads + r) * a_vector, source, a_vector)
                    for k in unrolled(x_loads):
                        source = x + cast(index, (column + k) * x_column)
                        load(v + (c * x_loads + k) * x_vector, source, x_vector)
            # No branch here, or the compiler moves loads into it and they no longer overlap.
            for c in unrolled(column_loads):
                for k in unrolled(column_vector):
                    for r in unrolled(rows):
                        element = a[(c * rows + r) * column_vector + k]
                        for b in unrolled(batch):
                            sums[r * batch + b] += element * v[(c * column_vector + k) * batch + b]
            start = cast(index, start + lanes * columns)

    return multiply


def interleaved_multiplier(config: KernelConfig, style: Style) -> Callable[..., None]:
    """The same where lanes take contiguous columns in turn. A row's loads share one address."""
    factor, index = config.factor, config.index_type
    rows, columns, _, _, interleave = style
    count = rows * columns

    @device_function
    def multiply(
        sums: Pointer, A: Pointer, x: Pointer, product: Any, place: Any, lane: int, lanes: int
    ) -> None:
        my_rows, length = place[0], product.columns
        start = cast(index, (lane & -interleave) * columns + (lane & (interleave - 1)))
        a, v, starts = registers(factor, count), registers(factor, columns), registers(index, rows)
        for r in unrolled(rows):
            starts[r] = product.a + my_rows[r] * product.a_row
        while start < length:
            left = cast(index, length - start)
            for r in unrolled(rows):
                row = pinned(A + cast(index, starts[r] + start))
                for c in unrolled(columns):
                    a[r * columns + c] = load_unless(
                        left <= c * interleave, row, int32(c * interleave)
                    )
            vector = pinned(x + cast(index, product.x + start))
            for c in unrolled(columns):
                v[c] = load_unless(left <= c * interleave, vector, int32(c * interleave))
            for c in unrolled(columns):
                for r in unrolled(rows):
                    sums[r] += a[r * columns + c] * v[c]
            start = cast(index, start + lanes * columns)

    return multiply


@cache
def tile_runner(config: KernelConfig, style: Style) -> Callable[..., None]:
    """The function that does a thread's part of a tile, in one style. Kernels share it."""
    output, index = config.output, config.index_type
    batched, batch = config.batch > 0, max(config.batch, 1)
    row_vector, row_loads = style.row_vector, style.rows // style.row_vector
    count, y_vector = style.rows * batch, row_vector * batch
    width = record_width(batched)
    multiply = (interleaved_multiplier if style.interleave else multiplier)(config, style)

    @device_function
    def run_tile(
        tile: Any, task: Any, records: Any, operands: Any, coefficients: Any, lanes: Any
    ) -> None:
        product, head, table = records
        has_later = product.next != LAST
        A, x, y, y_in, partials, exchange = operands
        alpha, beta, gamma = coefficients
        my_batch, column_lane, row_lane, column_shift, is_busy = lanes
        passes, column_bits, row_bits = tile.passes, tile.column_bits, tile.row_bits
        end_row = task.end_row
        y_offset = cast(index, task.y + (my_batch * task.y_batch if batched else 0))
        y_in_offset = cast(index, task.y_in + (my_batch * task.y_in_batch if batched else 0))
        row = cast(index, task.first_row + row_lane * row_vector)
        spacing = cast(index, row_vector << row_bits)
        sums, before = registers(output, count), registers(output, count)
        my_rows = registers(index, row_loads)
        for _ in range(passes):
            is_active = is_busy and row < end_row
            for i in unrolled(count):
                sums[i] = before[i] = 0
            for r in unrolled(row_loads):
                my_rows[r] = min(cast(index, row + r * spacing), cast(index, end_row - row_vector))
            if is_active:
                for r in unrolled(row_loads):
                    if column_lane == 0 and beta != 0 and cast(index, row + r * spacing) < end_row:
                        source = y_in + cast(index, y_in_offset + my_rows[r] * task.y_in_row)
                        # A minibatch has no registers in which y_in could wait.
                        if batched:
                            prefetch(source)
                        else:
                            load(before + r * y_vector, source, y_vector)
                place = my_rows, my_batch
                while True:
                    multiply(sums, A, x, product, place, column_lane, 1 << column_bits)
                    if product.next == LAST:
                        break
                    load(product, table + product.next * UNIT, width)
                if has_later:
                    load(product, head, width)
            add_across_lanes(sums, count, exchange, column_shift, column_bits)
            writes = is_active and column_lane == 0
            if batched:
                for r in unrolled(row_loads):
                    if writes and beta != 0 and cast(index, row + r * spacing) < end_row:
                        source = y_in + cast(index, y_in_offset + my_rows[r] * task.y_in_row)
                        load(before + r * y_vector, source, y_vector)
            for r in unrolled(row_loads):
                if writes and cast(index, row + r * spacing) < end_row:
                    offset = cast(index, y_offset + my_rows[r] * task.y_row)
                    mine, old = sums + r * y_vector, before + r * y_vector
                    if task.number == PARTIAL:
                        store(partials + offset, mine, y_vector)
                    else:
                        for i in unrolled(y_vector):
                            mine[i] = gamma + beta * old[i] + alpha * mine[i]
                        store(y + offset, mine, y_vector)
            row = cast(index, row + row_loads * spacing)

    return run_tile


@device_function
def add_across_lanes(sums: Pointer, count: int, exchange: Pointer, shift: int, bits: int) -> None:
    """Give each thread the totals of the threads that differ from it in some bits."""
    distance, end = int32(1 << shift), int32(1 << (shift + bits))
    while distance < end:
        if distance < WARP:
            for i in unrolled(count):
                sums[i] += shuffle_xor(sums[i], distance)
        else:
            for i in unrolled(count):
                exchange[i * THREADS + thread()] = sums[i]
            barrier()
            for i in unrolled(count):
                sums[i] += exchange[i * THREADS + (thread() ^ distance)]
            barrier()
        distance = int32(2 * distance)


@device_function
def bit_field(value: int, shift: int, bits: int) -> int:
    return int32((value >> shift) & ((1 << bits) - 1))


@device_function
def unused(
    tile: Any, task: Any, records: Any, operands: Any, coefficients: Any, lanes: Any
) -> None:
    """Stands in for the styles that a kernel leaves out."""


def teams_kernel(config: KernelConfig, is_used: tuple[bool, ...]) -> Callable[..., None]:
    """The kernel for tiles of some of the styles, since each takes a second to compile."""
    output, index = config.output, config.index_type
    batched, batch = config.batch > 0, max(config.batch, 1)
    width, total = record_width(batched), accumulator(output)
    exchange_size = THREADS * most_sums(config)
    runners = [
        tile_runner(config, styles(config)[number]) if is_needed else unused
        for number, is_needed in enumerate(is_used)
    ]
    scalars, across, down, dot, scalar_dot, interleaved, column = runners

    def kernel(
        table: Pointer,
        A: Pointer, x: Pointer, y: Pointer, y_in: Pointer, partials: Pointer,
        alpha: float, alphas: Pointer, alpha_stride: int,
        beta: float, betas: Pointer, beta_stride: int,
        gamma: float, gammas: Pointer, gamma_stride: int,
    ) -> None:  # fmt: skip
        tile = record(Tile, registers(index, TILE_SIZE))
        task = record(Task, registers(index, width))
        product = record(Product, registers(index, width))
        load(tile, table + group(0) * TILE_SIZE, TILE_SIZE)
        style, batch_bits, column_bits, row_bits = (
            tile.style,
            tile.batch_bits,
            tile.column_bits,
            tile.row_bits,
        )
        team = int32(thread() >> (batch_bits + column_bits + row_bits))
        mine = table + tile.first_task * UNIT + min(team, int32(tile.tasks - 1)) * 2 * width
        load(task, mine, width)
        load(product, mine + width, width)

        # The lanes that read neighbouring memory are neighbours.
        column_shift = int32(batch_bits + (row_bits if tile.down else 0))
        row_shift = int32(batch_bits + (0 if tile.down else column_bits))
        my_batch, is_busy = cast(index, 0), team < tile.tasks
        if batched:
            my_batch = cast(index, task.first_batch + bit_field(thread(), 0, batch_bits) * batch)
            is_busy = is_busy and my_batch < task.end_batch
        column_lane = bit_field(thread(), column_shift, column_bits)
        row_lane = bit_field(thread(), row_shift, row_bits)
        lanes = my_batch, column_lane, row_lane, column_shift, is_busy

        number = max(task.number, 0)
        beta = coefficient(beta, betas, beta_stride, number)
        scales = (
            coefficient(alpha, alphas, alpha_stride, number),
            cast(total, 0) if task.number == PARTIAL else beta,
            coefficient(gamma, gammas, gamma_stride, number),
        )
        records = product, mine + width, table
        operands = A, x, y, y_in, partials, shared(total, exchange_size)
        if style == SCALARS:
            scalars(tile, task, records, operands, scales, lanes)
        elif style == ACROSS:
            across(tile, task, records, operands, scales, lanes)
        elif style == DOWN:
            down(tile, task, records, operands, scales, lanes)
        elif style == DOT:
            dot(tile, task, records, operands, scales, lanes)
        elif style == SCALAR_DOT:
            scalar_dot(tile, task, records, operands, scales, lanes)
        elif style == INTERLEAVED:
            interleaved(tile, task, records, operands, scales, lanes)
        else:
            column(tile, task, records, operands, scales, lanes)

    return kernel


def plan_teams(problem: Problem, device: Device, is_masked: bool = False) -> Plan:
    def kernel(config: KernelConfig, tiles: Tile) -> Kernel:
        groups = REGISTER_FILE // (THREADS * registers_needed(config, device.capability))
        is_used = tuple(number in tiles.style for number in range(COLUMN + 1))
        return Kernel(teams_kernel, (config, is_used), resident_groups=groups, fetches_lines=True)

    teams = Teams(THREADS, device.compute_units)
    return plan_launches(problem, device, teams, kernel, sparse_kernels(device, is_masked))


VARIANTS = [
    Variant("masked", partial(plan_teams, is_masked=True), can_mask, should_mask),
    Variant("teams", plan_teams),
]
