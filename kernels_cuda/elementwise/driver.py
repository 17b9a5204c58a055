"""Fills and copies of a rectangle of bytes, by the driver."""

import math
from functools import partial

from dualk.dispatch.plans import Variant
from dualk.ops.elementwise.planning.rectangles import Rectangle, is_aligned_run, plan_rectangle
from dualk.ops.elementwise.problem import Problem
from dualk.runtime.device import Device
from kernels_cuda.commands import copy_rectangle, fill_rectangle

_LARGEST_COPY = 32 << 20


def supports(problem: Problem, device: Device) -> bool:
    can_fill = problem.dtypes[0].itemsize <= 4
    is_real = device.kind == "gpu"
    return is_real and (can_fill or bool(problem.sources)) and Rectangle.of(problem) is not None


def prefers(problem: Problem, device: Device) -> bool:
    # It starts a copy sooner than a kernel does, and is quicker with single bytes.
    if problem.dtypes[0].itemsize == 1:
        return is_aligned_run(problem, math.inf)
    return bool(problem.sources) and is_aligned_run(problem, _LARGEST_COPY)


DRIVER = Variant(
    "driver", partial(plan_rectangle, fill=fill_rectangle, copy=copy_rectangle), supports, prefers
)
