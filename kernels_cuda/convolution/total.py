"""Adds up the parts of sums. A group takes `width` runs of them, with `sharers` threads on each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning.methods import THREADS
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, finisher
from kernels_cuda.convolution.summation import add_compensated
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    group,
    load,
    quotient,
    registers,
    shared,
    thread,
    unrolled,
)


def total_kernel(dtype: np.dtype, activation: str | None, run: int, is_compensated: bool) -> Kernel:
    return Kernel(total, (dtype, activation, run, is_compensated))


def total(
    dtype: np.dtype, activation: str | None, run: int, is_compensated: bool
) -> Callable[..., None]:
    finish, real = finisher(dtype, activation), accumulator(dtype)
    length = THREADS * run

    def kernel(
        parts: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        axes: Pointer,
        size: int,
        step: int,
        spacing: int,
        rank: int,
        count: int,
        width: int,
        sharers: int,
    ) -> None:
        shares, sums, values = shared(real, length), registers(real, run), registers(real, run)
        lost = registers(real, run)
        sharer = quotient(thread(), width)
        rest = ((group(0) - sharer) * width + thread()) * run
        alpha, beta = alpha_and_beta(factors)
        for i in unrolled(run):
            sums[i] = lost[i] = 0
        if rest < size * run:
            parts += rest * spacing + sharer * step
            for turn in range(quotient(count - sharer + sharers - 1, sharers)):
                load(values, parts + turn * sharers * step, run)
                for i in unrolled(run):
                    if is_compensated:
                        add_compensated(sums + i, lost + i, values[i])
                    else:
                        sums[i] += values[i]
        for i in unrolled(run):
            shares[i * THREADS + thread()] = sums[i]
        barrier()
        if (sharer > 0) | (rest >= size * run):
            return
        for other in range(1, sharers):
            for i in unrolled(run):
                sums[i] += shares[i * THREADS + thread() + other * width]
        for axis in range(rank):
            outer = quotient(rest, axes[3 * axis]) if axis + 1 < rank else 0
            index = rest - outer * axes[3 * axis]
            out += index * axes[3 * axis + 1]
            bias += index * axes[3 * axis + 2]
            rest = outer
        out_step, bias_step = (axes[1], axes[2]) if run > 1 else (0, 0)
        for i in unrolled(run):
            values[i] = bias[i * bias_step]
        for i in unrolled(run):
            finish(out + i * out_step, sums[i], alpha, beta, values[i])

    return kernel
