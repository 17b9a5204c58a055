"""The kernel in which a thread computes a few neighbouring strips of outputs, for a few filters.

It loads each column of pixels under a block of taps once, and slides down it in registers.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import bits
from dualk.ops.convolution.planning.methods import THREADS
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.strips.config import StripsConfig
from dualk.ops.convolution.planning.strips.grid import Origin, StripsArguments
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, column_finisher
from kernels_cuda.convolution.summation import subtotal_functions
from kernels_cuda.early_starts import share_spare_units
from kernels_cuda.primitives import (
    Pointer,
    cast,
    group,
    inline,
    int32,
    load,
    load_unless,
    pinned,
    quotient,
    record,
    registers,
    thread,
    thread_memory,
    unrolled,
    wait_for_previous,
)

ORIGIN_SIZE = len(Origin._fields)


def strips_kernel(
    dtype: np.dtype, out: np.dtype, activation: str | None, index: np.dtype, config: StripsConfig
) -> Kernel:
    return Kernel(strips, (dtype, activation, index, config), starts_early=True)


def column_loader(length: int) -> Callable[..., None]:
    """A device function that loads `length` values `step` apart, and 0 where a flag is set."""

    @inline
    def load_column(values: Pointer, source: Pointer, step: int, flags: int) -> None:
        for i in unrolled(length):
            values[i] = load_unless(flags & 1 << i, source, 0)
            source = pinned(source + step)

    return load_column


def strips(
    dtype: np.dtype, activation: str | None, index: np.dtype, config: StripsConfig
) -> Callable[..., None]:
    """The kernel, in which a thread's Origin is the sum of one from each of two tables."""
    filters, outputs, taps, stride, dilation, width, taps_across, is_ragged, has_subtotals = config
    finish, unsigned = column_finisher(dtype, activation, outputs), bits(index)
    pixel_count, column_count = config.pixels, width + taps_across - 1
    sum_count, factor_count = width * filters * outputs, taps_across * filters * taps
    load_taps, load_pixels = column_loader(taps), column_loader(pixel_count)
    save, set_aside, add_back = subtotal_functions(dtype, sum_count)
    chain_blocks = LONGEST_CHAIN // (taps * taps_across)

    @inline
    def slide(sums: Pointer, pixels: Pointer, block: Pointer, no_taps: int) -> None:
        for t in unrolled(taps):
            if int32(no_taps & 1 << t) == 0:
                for f in unrolled(filters):
                    for u in unrolled(outputs):
                        term = pixels[u * stride + t * dilation] * block[f * taps + t]
                        sums[f * outputs + u] += term

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        inner: Pointer,
        outer: Pointer,
        args: StripsArguments,
    ) -> None:
        me = cast(index, group(0) * THREADS + thread())
        if me >= args.threads:
            return
        high = quotient(me, args.inner_origins)
        fields, more = registers(index, ORIGIN_SIZE), registers(index, 4)
        for vector in unrolled(ORIGIN_SIZE // 4):
            near = cast(index, me + (vector - high) * args.inner_origins)
            load(fields + 4 * vector, inner + 4 * near, 4)
            load(more, outer + 4 * cast(index, high + vector * args.outer_origins), 4)
            for i in unrolled(4):
                fields[4 * vector + i] += more[i]
        origin = record(Origin, fields)
        sums, pixels = registers(dtype, sum_count), registers(dtype, pixel_count)
        block = registers(dtype, factor_count)
        subtotals, chained = thread_memory(dtype, sum_count) if has_subtotals else sums, int32(0)
        for i in unrolled(sum_count):
            sums[i] = 0
        if has_subtotals:
            save(subtotals, sums)

        wait_for_previous()
        share_spare_units()
        pitch = cast(index, args.row_gap * args.image_row)
        r = cast(index, 0)
        while r < origin.taps_down:
            top = cast(index, origin.top + r * args.dilation_down)
            outside = 0
            for i in unrolled(pixel_count):
                if cast(unsigned, top + i * args.row_gap) >= cast(unsigned, args.height):
                    outside |= 1 << i
            no_taps = int32(-1 << min(origin.taps_down - r, taps) if is_ragged else 0)
            c = cast(index, 0)
            while c < origin.channels:
                s = cast(index, 0)
                while s < origin.taps_across:
                    across = cast(index, origin.taps_across - s if is_ragged else taps_across)
                    at = (
                        origin.weights
                        + c * args.weights_c
                        + r * args.weights_r
                        + s * args.weights_s
                    )
                    for j in unrolled(taps_across):
                        flags = int32(no_taps if j < across else -1)
                        for f in unrolled(filters):
                            tap = weights + cast(
                                index, at + j * args.weights_s + f * args.weights_f
                            )
                            load_taps(block + (j * filters + f) * taps, tap, args.weights_r, flags)
                    at = origin.image + c * args.image_c + top * args.image_row
                    left = origin.left + s * args.dilation_across
                    for j in unrolled(column_count):
                        column = cast(index, left + j * args.column_gap)
                        # A branch, which also keeps the compiler from loading all columns at once.
                        if cast(unsigned, column) >= cast(unsigned, args.width):
                            continue
                        pixel = image + cast(index, at + column * args.image_column)
                        load_pixels(pixels, pixel, pitch, pinned(outside))
                        for v in unrolled(width):
                            if (v <= j) & (j - v < taps_across) & (j - v < across):
                                own = block + (j - v) * filters * taps
                                slide(sums + v * filters * outputs, pixels, own, no_taps)
                    s, chained = cast(index, s + args.s_gap), int32(chained + 1)
                    if has_subtotals and chained == chain_blocks:
                        set_aside(subtotals, sums)
                        chained = int32(0)
                c = cast(index, c + args.c_gap)
            r = cast(index, r + args.r_gap)
        if has_subtotals:
            add_back(subtotals, sums)

        alpha, beta = alpha_and_beta(factors)
        for f in unrolled(filters):
            shift = bias[origin.bias + f * args.bias_f]
            for v in unrolled(width):
                target = out + (origin.out + f * args.out_f + v * args.out_v)
                count = int32(min(origin.rows, outputs) if v < origin.columns else 0)
                own = sums + (v * filters + f) * outputs
                finish(target, args.out_u, own, count, alpha, beta, shift)

    return kernel
