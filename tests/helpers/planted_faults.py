"""Puts a faulty kernel in the place of an op's variants, and runs it as any other is run."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

import dualk
from dualk.dispatch.plans import Operand, Plan, Variant
from dualk.testing.samples import Sample
from tests.helpers import under_checker
from tests.helpers.suites import SUITES

FAULTS = [
    "none",
    "stray read",
    "global race",
    "divergent barrier",
    "local race",
    "stale scratch",
    "idle variant",
]
SIZE, THREADS = 20, 64


def staged_copy(fault):
    """For CUDA, as planted_faults.cl is for OpenCL. The last warp reads, and the first writes."""
    from kernels_cuda.primitives import barrier, shared, thread

    real = np.dtype(np.float32)
    strays, races = fault == "stray read", fault == "local race"
    diverges, is_stale = fault == "divergent barrier", fault == "stale scratch"

    def kernel(src, dst, scratch, size):
        staged, me = shared(real, THREADS), thread()
        if THREADS - 1 - me < size + strays:
            staged[THREADS - 1 - me] = src[THREADS - 1 - me]
        if is_stale and scratch[0] == 12345:
            return
        if diverges and me & 1:
            scratch[me] = 1
            barrier()
            scratch[me] += 1
        elif not races:
            barrier()
        if me < size:
            dst[me] = staged[me]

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
        pointers = Operand("x", dtype), Operand("out", dtype), plan.scratch(THREADS, dtype)
        plan.launch(_kernel(fault, device), 1, THREADS, *pointers, np.int32(SIZE))
        return plan

    variants = [Variant("staged", plan_staged)]
    if fault == "idle variant":
        variants.append(Variant("shy", plan_staged, supports=lambda problem, device: False))
    # A sum over no axes is a copy.
    samples = [
        Sample(name, lambda s, n=n: {"x": s.random(n), "axis": ()}, dtypes=["f4"])
        for name, n in [("empty", 0), ("dense", SIZE)]
    ]
    with (
        mock.patch.object(dualk.Op.named("reduce"), "variants", return_value=variants),
        mock.patch.dict(SUITES, reduce=SUITES["reduce"]._replace(samples=samples)),
    ):
        under_checker.main([device_name, "reduce", *options])


if __name__ == "__main__":
    run_with(*sys.argv[1:])
