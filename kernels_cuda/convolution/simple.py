"""A thread for each output.

It keeps what each addition rounds off, and adds that at the end, so that a sum of any length is
accurate.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dualk.ops.convolution.planning.methods import THREADS
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, finisher
from kernels_cuda.primitives import Pointer, cast, group, inline, quotient, thread

# The fields of an axis of the output, and of a window.
LENGTH, OUT, IMAGE, WEIGHTS, BIAS, DOWN, ACROSS, AXIS_FIELDS = range(8)
TAPS, START, DILATION, SPREAD, SIZE, PIXEL_STEP, TAP_STEP = range(7)


def simple_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return Kernel(simple, (dtype, activation))


@inline
def pixel_under(window: Pointer, origin: int, tap: int) -> int:
    """The pixel under a tap, or a negative number if there is none."""
    position = origin + window[START] + tap * window[DILATION]
    pixel = quotient(abs(position), window[SPREAD])
    return pixel if (pixel < window[SIZE]) & (pixel * window[SPREAD] == position) else -1


def simple(dtype: np.dtype, activation: str | None) -> Callable[..., None]:
    finish = finisher(dtype, activation)

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        axes: Pointer,
        down: Pointer,
        across: Pointer,
        size: int,
        channels: int,
        image_step: int,
        weights_step: int,
    ) -> None:
        rest = group(0) * THREADS + thread()
        if rest >= size:
            return
        top = left = 0
        for _ in range(5):
            outer = quotient(rest, axes[LENGTH])
            index = rest - outer * axes[LENGTH]
            out += index * axes[OUT]
            image += index * axes[IMAGE]
            weights += index * axes[WEIGHTS]
            bias += index * axes[BIAS]
            top += index * axes[DOWN]
            left += index * axes[ACROSS]
            axes += AXIS_FIELDS
            rest = outer
        total = lost = cast(dtype, 0)
        for r in range(down[TAPS]):
            row = pixel_under(down, top, r)
            for s in range(across[TAPS] if row >= 0 else 0):
                column = pixel_under(across, left, s)
                pixel = image + (row * down[PIXEL_STEP] + column * across[PIXEL_STEP])
                tap = weights + (r * down[TAP_STEP] + s * across[TAP_STEP])
                for c in range(channels if column >= 0 else 0):
                    term = pixel[c * image_step] * tap[c * weights_step]
                    following = total + term
                    lost += (total - following) + term
                    total = following
        if math.isfinite(lost):
            total += lost
        alpha, beta = alpha_and_beta(factors)
        finish(out, total, alpha, beta, bias[0])

    return kernel
