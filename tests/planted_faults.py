"""Puts a faulty kernel in the place of an op's variants, and runs it as any other is run."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

from dualk import specs
from dualk.plans import Operand, Plan, Variant
from dualk.specs.base import Sample
from kernels_cl.compiler import Kernel
from kernels_cl.runtime import OpenCLDevice
from tests.under_oclgrind import run_samples

FAULTS = ["none", "stray read", "global race", "divergent barrier", "local race", "idle variant"]
SIZE, THREADS = 20, 32


def run_with(fault):
    def plan_staged(problem, device):
        plan, dtype = Plan(device), np.dtype(np.float32)
        source = str(Path(__file__).with_suffix(".cl"))
        kernel = Kernel.of(source, "staged_copy", FAULT=FAULTS.index(fault))
        operands = Operand("x", dtype), Operand("out", dtype)
        plan.launch(kernel, 1, THREADS, *operands, np.int32(SIZE))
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
        mock.patch.object(OpenCLDevice, "variants", return_value=variants),
        mock.patch.object(specs, "get", return_value=spec),
    ):
        run_samples("reduce")


if __name__ == "__main__":
    run_with(sys.argv[1])
