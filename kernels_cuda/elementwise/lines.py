"""The kernel for one array, which goes line by line along the innermost axis of dst.

Each line is cut into slots, which are the aligned vectors of dst, and a thread takes a few slots.
A source is read as a vector too where it happens to be aligned, and otherwise by element, as are
the ends of a line. All of a thread's loads are issued before its first store.

Memory is written in sectors, so one that is written in part has to be read. Left to the cache,
that happens late and slowly; asking for it early makes narrow lines twice as fast.
"""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.config import KernelConfig
from kernels_cuda.early_starts import take_turn
from kernels_cuda.elementwise.terms import scale_function, term_function, walk_function
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    int32,
    load,
    prefetch_if_cut,
    quotient,
    registers,
    store,
    thread,
    unrolled,
)


def lines(config: KernelConfig) -> Callable[..., None]:
    dst_type, a_type, x_type, value, index, sources, inc, _, masked, threads, *_ = config
    width, depth = config.width, config.depth
    count, all_lanes = width * depth, (1 << width) - 1
    term, scale_of, walk = term_function(config), scale_function(config), walk_function(config)

    @device_function
    def fetch(values: Pointer, source: Pointer, at: int, step: int, lanes: int) -> None:
        """Read a slot. The lanes whose bits are not set become 0."""
        if width > 1 and lanes == all_lanes and step == 1 and at & (width - 1) == 0:
            load(values, source + at, width)
        else:
            for lane in unrolled(width):
                values[lane] = 0
                if lanes >> lane & 1:
                    values[lane] = source[cast(index, at + lane * step)]

    @device_function
    def put(target: Pointer, values: Pointer, lanes: int) -> None:
        if lanes == all_lanes:
            store(target, values, width)
        else:
            for lane in unrolled(width):
                if lanes >> lane & 1:
                    target[lane] = values[lane]

    @device_function
    def lanes_within(column: int, length: int) -> int:
        before, room = int32(max(-column, 0)), int32(min(cast(index, length - column), width))
        return int32(all_lanes << before & ((1 << max(room, 0)) - 1))

    @device_function
    def lanes_kept(level: int, step: int) -> int:
        lanes = int32(0)
        for lane in unrolled(width):
            lanes = int32(lanes | (cast(index, level + lane * step) <= 0) << lane)
        return lanes

    def kernel(
        dst: Pointer, a: Pointer, x: Pointer,
        factors: Pointer, factor_step: int, has_factors: int, scalar: Any,
        dst_start: int, a_start: int, x_start: int,
        dst_step: int, a_step: int, x_step: int,
        dst_pitch: int, a_pitch: int, x_pitch: int,
        axes: Pointer, rank: int, length: int, slots: int, total: int, has_gaps: int,
    ) -> None:  # fmt: skip
        sums, a_values = registers(value, count), registers(a_type, count)
        olds, x_values = registers(dst_type, count), registers(x_type, count)
        places, inside = registers(index, depth), registers(index, depth)
        take_turn()
        for k in unrolled(depth):
            slot = cast(index, (group(0) * depth + k) * threads + thread())
            line = quotient(slot, slots)
            outermost, at_dst, at_a, at_x = walk(axes, rank, line, dst_start, a_start, x_start)
            at_dst = cast(index, at_dst + outermost * dst_pitch)
            column = cast(index, (slot - line * slots) * width - (at_dst & (width - 1)))
            at_dst = cast(index, at_dst + column * dst_step)
            at_a = cast(index, at_a + outermost * a_pitch + column * a_step)
            at_x = cast(index, at_x + outermost * x_pitch + column * x_step)
            lanes = lanes_within(column, length) if slot < total else int32(0)
            places[k], inside[k] = at_dst, lanes
            is_whole = width > 1 and lanes == all_lanes and a_step == 1 and x_step == 1
            if inc and sources > 1 and is_whole and (at_a | at_x) & (width - 1) == 0:
                # Under branches of their own, narrow floats would be waited for one by one.
                load(olds + k * width, dst + at_dst, width)
                load(a_values + k * width, a + at_a, width)
                load(x_values + k * width, x + at_x, width)
                continue
            if inc:
                fetch(olds + k * width, dst, at_dst, cast(index, 1), lanes)
            elif has_gaps and lanes:
                room = cast(index, length - column)
                if column <= 0 or dst_step > 1:
                    prefetch_if_cut(dst + cast(index, at_dst - min(column, 0)))
                if room <= width or dst_step > 1:
                    prefetch_if_cut(dst + cast(index, at_dst + min(room, width)))
            if masked:
                lanes = int32(lanes & lanes_kept(at_x, x_step))
            if sources > 0:
                fetch(a_values + k * width, a, at_a, a_step, lanes)
            if sources > 1:
                fetch(x_values + k * width, x, at_x, x_step, lanes)

        scale = scale_of(scalar, factors, has_factors)
        for k in unrolled(count):
            sums[k] = term(scale, a_values[k], x_values[k])
            if inc:
                sums[k] += olds[k]
        for k in unrolled(depth):
            put(dst + places[k], sums + k * width, int32(inside[k]))

    return kernel
