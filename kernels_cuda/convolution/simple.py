"""A thread for each output.

It visits only the taps that lie on a pixel, and its sum is compensated, so that one of any length
is accurate.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.ops.convolution.planning.methods import THREADS
from dualk.ops.convolution.planning.simple import OutputAxis, Walk
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, finisher
from kernels_cuda.convolution.summation import add_compensated
from kernels_cuda.primitives import (
    Pointer,
    device_function,
    group,
    quotient,
    record,
    registers,
    thread,
)

AXIS_SIZE = len(OutputAxis._fields)


def simple_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return Kernel(simple, (dtype, activation))


@device_function
def first_meeting(table: Pointer, origin: int) -> tuple[int, int]:
    """The first tap on a pixel, and that pixel. The tap is past the last if there is none."""
    walk = record(Walk, table)
    origin += walk.start
    tap = quotient(walk.dilation - 1 - origin, walk.dilation) if origin < 0 else 0
    if walk.spread == 1:
        return tap, origin + tap * walk.dilation
    gap = walk.spread - (origin + tap * walk.dilation) % walk.spread
    tap += quotient(gap, walk.common) * walk.inverse % walk.tap_step
    position = origin + tap * walk.dilation
    pixel = quotient(position, walk.spread)
    return tap if pixel * walk.spread == position else walk.taps, pixel


def simple(dtype: np.dtype, activation: str | None) -> Callable[..., None]:
    """The kernel, in which a thread finds its output by dividing its number by each axis."""
    finish = finisher(dtype, activation)

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        axes: Pointer,
        walk_down: Pointer,
        walk_across: Pointer,
        size: int,
        channels: int,
        image_step: int,
        weights_step: int,
        rank: int,
    ) -> None:
        rest = group(0) * THREADS + thread()
        if rest >= size:
            return
        top = left = 0
        for _ in range(rank):
            axis = record(OutputAxis, axes)
            outer = quotient(rest, axis.length)
            index = rest - outer * axis.length
            out += index * axis.out
            image += index * axis.image
            weights += index * axis.weights
            bias += index * axis.bias
            top += index * axis.down
            left += index * axis.across
            axes += AXIS_SIZE
            rest = outer
        total, lost = registers(dtype, 1), registers(dtype, 1)
        total[0] = lost[0] = 0
        down, across = record(Walk, walk_down), record(Walk, walk_across)
        r, row = first_meeting(walk_down, top)
        first_s, first_column = first_meeting(walk_across, left)
        while (r < down.taps) & (row < down.size):
            s, column = first_s, first_column
            while (s < across.taps) & (column < across.size):
                pixel = image + (row * down.image + column * across.image)
                tap = weights + (r * down.weights + s * across.weights)
                for c in range(channels):
                    add_compensated(total, lost, pixel[c * image_step] * tap[c * weights_step])
                s, column = s + across.tap_step, column + across.pixel_step
            r, row = r + down.tap_step, row + down.pixel_step
        alpha, beta = alpha_and_beta(factors)
        finish(out, total[0], alpha, beta, bias[0])

    return kernel
