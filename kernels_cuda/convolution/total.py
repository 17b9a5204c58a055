"""Adds up the parts of sums. A group takes `width` sums, and `sharers` threads add to each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.dtypes import accumulator
from dualk.planning.convolution.methods import THREADS
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import finisher
from kernels_cuda.primitives import Pointer, barrier, cast, group, quotient, shared, thread


def total_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return Kernel(total, (dtype, activation))


def total(dtype: np.dtype, activation: str | None) -> Callable[..., None]:
    finish, real = finisher(dtype, activation), accumulator(dtype)

    def kernel(
        parts: Pointer,
        out: Pointer,
        bias: Pointer,
        alpha_at: Pointer,
        beta_at: Pointer,
        alpha: float,
        beta: float,
        axes: Pointer,
        size: int,
        step: int,
        spacing: int,
        rank: int,
        count: int,
        width: int,
        sharers: int,
    ) -> None:
        shares = shared(real, THREADS)
        sharer = quotient(thread(), width)
        rest = (group(0) - sharer) * width + thread()
        value = cast(real, 0)
        if rest < size:
            parts += rest * spacing + sharer * step
            for turn in range(quotient(count - sharer + sharers - 1, sharers)):
                value += parts[turn * sharers * step]
        shares[thread()] = value
        barrier()
        if (sharer > 0) | (rest >= size):
            return
        for other in range(1, sharers):
            value += shares[thread() + other * width]
        for axis in range(rank):
            outer = quotient(rest, axes[3 * axis]) if axis + 1 < rank else 0
            index = rest - outer * axes[3 * axis]
            out += index * axes[3 * axis + 1]
            bias += index * axes[3 * axis + 2]
            rest = outer
        finish(out, value, alpha * alpha_at[0], beta * beta_at[0], bias[0])

    return kernel
