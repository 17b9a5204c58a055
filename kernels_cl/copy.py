"""copy on OpenCL."""

import numpy as np

from dualk.backend import Device
from dualk.plans import Operand, Plan, Variant
from dualk.specs.copy import Problem
from kernels_cl.compiler import Kernel


def plan_strided(problem: Problem, device: Device) -> Plan:
    src, dst = problem
    plan = Plan(device)
    threads = min(128, device.max_threads)
    kernel = Kernel.of("copy.cl", "strided_copy", SRC=src.dtype, DST=dst.dtype)
    axes = plan.table(np.array([dst.shape, src.strides, dst.strides], np.int64).T[::-1])
    operands = Operand("src", src.dtype), Operand("dst", dst.dtype)
    sizes = np.int32(len(dst.shape)), np.int64(dst.size)
    plan.launch(kernel, -(-dst.size // threads), threads, *operands, axes, *sizes)
    return plan


VARIANTS = [Variant("strided", plan_strided)]
