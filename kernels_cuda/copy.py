"""copy on CUDA: a thread for each element, which finds its place from a table of axes."""

from collections.abc import Callable

import numpy as np

from dualk.backend import Device
from dualk.plans import Operand, Plan, Variant
from dualk.specs.copy import Problem
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import Pointer, group, quotient, thread

THREADS = 128


def strided_copy() -> Callable[..., None]:
    def kernel(src: Pointer, dst: Pointer, axes: Pointer, rank: int, size: int) -> None:
        rest = group(0) * THREADS + thread()
        if rest >= size:
            return
        for axis in range(rank):
            outer = quotient(rest, axes[3 * axis])
            position = rest - outer * axes[3 * axis]
            src += position * axes[3 * axis + 1]
            dst += position * axes[3 * axis + 2]
            rest = outer
        dst[0] = src[0]

    return kernel


def plan_strided(problem: Problem, device: Device) -> Plan:
    src, dst = problem
    plan = Plan(device)
    axes = plan.table(np.array([dst.shape, src.strides, dst.strides], np.int64).T[::-1])
    operands = Operand("src", src.dtype), Operand("dst", dst.dtype)
    sizes = np.int32(len(dst.shape)), np.int64(dst.size)
    plan.launch(Kernel(strided_copy), -(-dst.size // THREADS), THREADS, *operands, axes, *sizes)
    return plan


VARIANTS = [Variant("strided", plan_strided)]
