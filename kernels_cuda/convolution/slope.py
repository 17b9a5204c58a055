"""The gradient before an activation, from its output: a thread for each element."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning.methods import THREADS, SlopeAxis
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import Pointer, group, inline, quotient, record, thread

AXIS_SIZE = len(SlopeAxis._fields)


def slope_kernel(dtype: np.dtype, activation: str) -> Kernel:
    return Kernel(slope, (dtype, activation))


def slope(dtype: np.dtype, activation: str) -> Callable[..., None]:
    zero, one = map(accumulator(dtype).type, (0, 1))
    rules = {
        "relu": lambda gradient, y: zero if y <= zero else gradient,
        "tanh": lambda gradient, y: gradient * (one - y) * (one + y),
        "sigmoid": lambda gradient, y: gradient * (one - y) * y,
    }
    rule = inline(rules[activation])

    def kernel(grad_y: Pointer, y: Pointer, sloped: Pointer, axes: Pointer, size: int) -> None:
        element = rest = group(0) * THREADS + thread()
        if element >= size:
            return
        for number in range(4):
            axis = record(SlopeAxis, axes + AXIS_SIZE * number)
            outer = quotient(rest, axis.length)
            index = rest - outer * axis.length
            grad_y += index * axis.grad_y
            y += index * axis.y
            rest = outer
        sloped[element] = rule(grad_y[0], y[0])

    return kernel
