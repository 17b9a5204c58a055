"""The kernel that adds up the parts of sums, and applies the epilogue.

A thread group takes `width` runs of neighbouring sums. `sharers` threads take turns at the parts of
each run, and the first of them adds their shares through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning.methods import THREADS
from dualk.ops.convolution.planning.parts import TotalAxis
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, activator, alpha_and_beta
from kernels_cuda.convolution.summation import add_compensated
from kernels_cuda.early_starts import take_turn
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    group,
    load,
    quotient,
    record,
    registers,
    shared,
    store,
    thread,
    unrolled,
)

AXIS_SIZE = len(TotalAxis._fields)


def total_kernel(
    dtype: np.dtype, part: np.dtype, activation: str | None, run: int, is_compensated: bool
) -> Kernel:
    return Kernel(total, (dtype, activation, run, is_compensated), starts_early=True)


def total(
    dtype: np.dtype, activation: str | None, run: int, is_compensated: bool
) -> Callable[..., None]:
    activate, real = activator(dtype, activation), accumulator(dtype)
    length, zero = THREADS * run, real.type(0)

    def kernel(
        parts: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        axes: Pointer,
        size: int,
        step: int,
        rank: int,
        count: int,
        width: int,
        sharers: int,
    ) -> None:
        shares, sums, values = shared(real, length), registers(real, run), registers(real, run)
        lost = registers(real, run)
        sharer = quotient(thread(), width)
        rest = ((group(0) - sharer) * width + thread()) * run
        is_there = rest < size * run
        for number in range(rank):
            axis = record(TotalAxis, axes + AXIS_SIZE * number)
            outer = quotient(rest, axis.length) if number + 1 < rank else 0
            index = rest - outer * axis.length
            parts += index * axis.parts
            out += index * axis.out
            bias += index * axis.bias
            rest = outer
        for i in unrolled(run):
            sums[i] = lost[i] = 0
        take_turn()
        alpha, beta = alpha_and_beta(factors)
        if is_there:
            parts += sharer * step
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
        if sharer > 0 or not is_there:
            return
        for other in range(1, sharers):
            for i in unrolled(run):
                sums[i] += shares[i * THREADS + thread() + other * width]
        # The epilogue, with vectors for its loads and stores.
        bias_step = record(TotalAxis, axes).bias if run > 1 else 0
        for i in unrolled(run):
            sums[i] = alpha * sums[i] + bias[i * bias_step]
        if beta != zero:
            load(values, out, run)
            for i in unrolled(run):
                sums[i] += beta * values[i]
        for i in unrolled(run):
            sums[i] = activate(sums[i])
        store(out, sums, run)

    return kernel
