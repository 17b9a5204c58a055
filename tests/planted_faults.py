"""Puts a faulty kernel in the place of an op's variants, and runs it as any other is run.

No fault changes the result, so only a checker can see it.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

import dualk
from dualk import specs
from dualk.plans import Operand, Plan, Variant
from dualk.specs.base import Sample
from tests import under_checker

FAULTS = [
    "none",
    "stray read",
    "global race",
    "divergent barrier",
    "local race",
    "stale scratch",
    "idle variant",
    "b2",
    "b3",
]
SIZE, THREADS = 20, 64


def staged_copy(fault):
    """For CUDA, as planted_faults.cl is for OpenCL."""
    from numba import cuda

    from kernels_cuda.primitives import barrier, shared, thread

    real, number = np.dtype(np.float32), FAULTS.index(fault)

    def kernel(src, dst, scratch, size):
        staged, me = shared(real, THREADS), thread()
        staged[me] = 0
        if me < size + (number == 1):
            staged[me] = src[me]
        if number == 5:
            staged[me] = staged[me] if scratch[0] != 12345 else 0
        if number == 3 and me >= size:
            return
        if number == 7:
            if me & 1:
                barrier()
                staged[me] += 0
            else:
                scratch[1 + me] = 1
                barrier()
        if number == 8:
            cuda.syncwarp(1)
        barrier()
        if me < size:
            dst[me] = staged[size - 1 - (size - 1 - me) % size]
        if number == 4 and 32 <= me < 32 + size:
            staged[me - 32] = src[me - 32]

    return kernel


def _kernel(fault, device):
    if device.backend == "cuda":
        from kernels_cuda.compiler import Kernel

        return Kernel(staged_copy, (fault,))
    from kernels_cl.compiler import Kernel

    source = str(Path(__file__).with_suffix(".cl"))
    return Kernel.of(source, "staged_copy", FAULT=FAULTS.index(fault))


def run_with(fault, device_name, *options):
    def plan_staged(problem, device):
        plan, dtype = Plan(device), np.dtype(np.float32)
        pointers = Operand("x", dtype), Operand("out", dtype), plan.scratch(100, dtype)
        plan.launch(_kernel(fault, device), 1, THREADS, *pointers, np.int32(SIZE))
        return plan

    variants = [Variant("staged", plan_staged)]
    if fault == "idle variant":
        variants.append(Variant("shy", plan_staged, serves=lambda problem, device: False))
    # A sum over no axes is a copy.
    samples = [
        Sample(name, lambda s, n=n: {"x": s.random(n), "axis": ()}, dtypes=["f4"])
        for name, n in [("empty", 0), ("dense", SIZE)]
    ]
    spec = specs.get("reduce")._replace(samples=samples)
    with (
        mock.patch.object(dualk.device(device_name), "variants", return_value=variants),
        mock.patch.object(specs, "get", return_value=spec),
    ):
        under_checker.main([device_name, "reduce", *options])


if __name__ == "__main__":
    run_with(*sys.argv[1:])
