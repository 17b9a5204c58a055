"""The kernel for one array whose source is transposed, which goes tile by tile.

A group reads a tile with its threads along the source's innermost axis (down the rows), and
writes it from shared memory with its threads along that of dst (across the columns). The tile's
sides are powers of two that suit the plane. A gap in every 32 or more values spreads the banks.
"""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.config import KernelConfig
from kernels_cuda.elementwise.terms import scale_function, term_function, walk_function
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    group,
    int32,
    quotient,
    registers,
    shared,
    thread,
    unrolled,
)


def tiles(config: KernelConfig) -> Callable[..., None]:
    _, a_type, x_type, value, index, sources, inc, _, masked, threads, *_ = config
    depth, late = config.depth, config.late
    column_shift, row_shift = config.column_shift, config.row_shift
    gap_shift = max(row_shift, 5)
    room = threads * depth + threads * depth // 32
    term, scale_of, walk = term_function(config), scale_function(config), walk_function(config)

    @device_function
    def cell(number: int, shift: int) -> tuple[int, int]:
        """How far a value is along a side of `1 << shift`, and how far across it.

        This is a sum of a part for the thread and a part for the step, which all threads share.
        """
        return int32(number & ((1 << shift) - 1)), int32(number >> shift)

    @device_function
    def spread(number: int) -> int:
        return int32(number + (number >> gap_shift))

    @device_function
    def offset(corner: int, column: int, step: int, row: int, pitch: int) -> int:
        return cast(index, corner + (column * step + row * pitch))

    def kernel(
        dst: Pointer, a: Pointer, x: Pointer,
        factors: Pointer, factor_step: int, has_factors: int, scalar: Any,
        dst_start: int, a_start: int, x_start: int,
        dst_step: int, a_step: int, x_step: int,
        dst_pitch: int, a_pitch: int, x_pitch: int,
        axes: Pointer, rank: int, columns: int, rows: int, across: int, down: int,
    ) -> None:  # fmt: skip
        band = quotient(cast(index, group(0)), across)
        plane = quotient(band, down)
        left = cast(index, (group(0) - band * across) << column_shift)
        top = cast(index, (band - plane * down) << row_shift)
        _, at_dst, at_a, at_x = walk(axes, rank, plane, dst_start, a_start, x_start)
        tile = shared(value, room)

        row, column = cell(thread(), row_shift)
        row, column = cast(index, top + row), cast(index, left + column)
        my_a = offset(at_a, column, a_step, row, a_pitch)
        my_x = offset(at_x, column, x_step, row, x_pitch)
        my_rows, my_columns = cast(index, rows - row), cast(index, columns - column)
        a_values, x_values = registers(a_type, depth), registers(x_type, depth)
        for k in unrolled(depth):
            row, column = cell(k * threads, row_shift)
            in_x = offset(my_x, column, x_step, row, x_pitch)
            a_values[k], x_values[k] = 0, 1
            if row < my_rows and column < my_columns and not (masked and in_x > 0):
                a_values[k] = a[offset(my_a, column, a_step, row, a_pitch)]
                if sources > 1 and not late:
                    x_values[k] = x[in_x]
        scale = scale_of(scalar, factors, has_factors)
        mine = tile + spread(thread())
        for k in unrolled(depth):
            mine[spread(k * threads)] = term(scale, a_values[k], x_values[k])
        barrier()

        column, row = cell(thread(), column_shift)
        mine = tile + spread((column << row_shift) + row)
        row, column = cast(index, top + row), cast(index, left + column)
        my_dst = offset(at_dst, column, dst_step, row, dst_pitch)
        my_x = offset(at_x, column, x_step, row, x_pitch)
        my_rows, my_columns = cast(index, rows - row), cast(index, columns - column)
        olds, x_values = registers(value, depth), registers(x_type, depth)
        for k in unrolled(depth):
            column, row = cell(k * threads, column_shift)
            if row < my_rows and column < my_columns:
                if late:
                    x_values[k] = x[offset(my_x, column, x_step, row, x_pitch)]
                if inc:
                    olds[k] = dst[offset(my_dst, column, dst_step, row, dst_pitch)]
        for k in unrolled(depth):
            column, row = cell(k * threads, column_shift)
            transposed = mine[spread((column << row_shift) + row)]
            if late:
                transposed = cast(value, transposed * cast(value, x_values[k]))
            if inc:
                transposed = cast(value, transposed + olds[k])
            if row < my_rows and column < my_columns:
                dst[offset(my_dst, column, dst_step, row, dst_pitch)] = transposed

    return kernel
