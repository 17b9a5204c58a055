"""A thread computes a few neighbouring strips of outputs, for a few filters.

It loads each column of pixels under a block of taps once, and slides down it in registers.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import bits
from dualk.ops.convolution.planning.methods import THREADS
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.strips import ORIGIN_FIELDS, Steps, Strip
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, column_finisher
from kernels_cuda.convolution.summation import blocked_sums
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
    registers,
    thread,
    thread_memory,
    unrolled,
)

IMAGE, WEIGHTS, OUT, BIAS, TOP, LEFT, ROWS, COLUMNS, CHANNELS, TAPS_DOWN, TAPS_ACROSS = range(11)
FIELDS = len(ORIGIN_FIELDS)


def strips_kernel(
    dtype: np.dtype, out: np.dtype, activation: str | None, index: np.dtype, strip: Strip
) -> Kernel:
    return Kernel(strips, (dtype, activation, index, strip))


def column_loader(length: int) -> Callable[..., None]:
    """Loads `length` values that lie `step` apart, with zeros for those whose flag is set."""

    @inline
    def load_column(values: Pointer, source: Pointer, step: int, flags: int) -> None:
        for i in unrolled(length):
            values[i] = load_unless(flags & 1 << i, source, 0)
            source = pinned(source + step)

    return load_column


def strips(
    dtype: np.dtype, activation: str | None, index: np.dtype, strip: Strip
) -> Callable[..., None]:
    filters, outputs, taps, stride, dilation, width, taps_across, is_ragged, is_blocked = strip
    finish, unsigned = column_finisher(dtype, activation, outputs), bits(index)
    pixel_count, column_count = strip.pixels, width + taps_across - 1
    sum_count, factor_count = width * filters * outputs, taps_across * filters * taps
    load_taps, load_pixels = column_loader(taps), column_loader(pixel_count)
    save, set_aside, add_back = blocked_sums(dtype, sum_count)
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
        n: Steps,
    ) -> None:
        me = cast(index, group(0) * THREADS + thread())
        if me >= n.threads:
            return
        high = quotient(me, n.inner_origins)
        origin, more = registers(index, FIELDS), registers(index, 4)
        for vector in unrolled(FIELDS // 4):
            near = cast(index, me + (vector - high) * n.inner_origins)
            load(origin + 4 * vector, inner + 4 * near, 4)
            load(more, outer + 4 * cast(index, high + vector * n.outer_origins), 4)
            for i in unrolled(4):
                origin[4 * vector + i] += more[i]
        sums, pixels = registers(dtype, sum_count), registers(dtype, pixel_count)
        block = registers(dtype, factor_count)
        subtotals, chained = thread_memory(dtype, sum_count) if is_blocked else sums, int32(0)
        for i in unrolled(sum_count):
            sums[i] = 0
        if is_blocked:
            save(subtotals, sums)

        pitch = cast(index, n.row_gap * n.image_row)
        r = cast(index, 0)
        while r < origin[TAPS_DOWN]:
            top = cast(index, origin[TOP] + r * n.dilation_down)
            outside = 0
            for i in unrolled(pixel_count):
                if cast(unsigned, top + i * n.row_gap) >= cast(unsigned, n.height):
                    outside |= 1 << i
            no_taps = int32(-1 << min(origin[TAPS_DOWN] - r, taps) if is_ragged else 0)
            c = cast(index, 0)
            while c < origin[CHANNELS]:
                s = cast(index, 0)
                while s < origin[TAPS_ACROSS]:
                    across = cast(index, origin[TAPS_ACROSS] - s if is_ragged else taps_across)
                    at = origin[WEIGHTS] + c * n.weights_c + r * n.weights_r + s * n.weights_s
                    for j in unrolled(taps_across):
                        flags = int32(no_taps if j < across else -1)
                        for f in unrolled(filters):
                            tap = weights + cast(index, at + j * n.weights_s + f * n.weights_f)
                            load_taps(block + (j * filters + f) * taps, tap, n.weights_r, flags)
                    at = origin[IMAGE] + c * n.image_c + top * n.image_row
                    left = origin[LEFT] + s * n.dilation_across
                    for j in unrolled(column_count):
                        column = cast(index, left + j * n.column_gap)
                        # A branch, which also keeps the compiler from loading all columns at once.
                        if cast(unsigned, column) >= cast(unsigned, n.width):
                            continue
                        pixel = image + cast(index, at + column * n.image_column)
                        load_pixels(pixels, pixel, pitch, pinned(outside))
                        for v in unrolled(width):
                            if (v <= j) & (j - v < taps_across) & (j - v < across):
                                own = block + (j - v) * filters * taps
                                slide(sums + v * filters * outputs, pixels, own, no_taps)
                    s, chained = cast(index, s + n.s_gap), int32(chained + 1)
                    if is_blocked and chained == chain_blocks:
                        set_aside(subtotals, sums)
                        chained = int32(0)
                c = cast(index, c + n.c_gap)
            r = cast(index, r + n.r_gap)
        if is_blocked:
            add_back(subtotals, sums)

        alpha, beta = alpha_and_beta(factors)
        for f in unrolled(filters):
            shift = bias[origin[BIAS] + f * n.bias_f]
            for v in unrolled(width):
                target = out + (origin[OUT] + f * n.out_f + v * n.out_v)
                count = int32(min(origin[ROWS], outputs) if v < origin[COLUMNS] else 0)
                own = sums + (v * filters + f) * outputs
                finish(target, n.out_u, own, count, alpha, beta, shift)

    return kernel
