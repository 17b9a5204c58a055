"""Fills of one run of bytes, and copies of a rectangle of them, by the driver."""

import math
from functools import partial

from dualk.dispatch.plans import Variant
from dualk.ops.elementwise.planning.rectangles import Rectangle, is_aligned_run, plan_rectangle
from dualk.ops.elementwise.problem import Problem
from dualk.runtime.device import Device
from kernels_cl.commands import copy_rectangle, fill_rectangle

_LARGEST_FILL = {"gpu": 2 << 20, "cpu": 16 << 10}
_LARGEST_COPY = {"gpu": 32 << 20, "cpu": 256 << 10}


def supports(problem: Problem, device: Device) -> bool:
    # Within one buffer, OpenCL refuses rectangles whose pitches differ.
    rectangle = Rectangle.of(problem)
    if rectangle is None:
        return False
    return rectangle.height == 1 or (bool(problem.sources) and problem.separate)


def prefers(problem: Problem, device: Device) -> bool:
    # It starts sooner than a kernel does. On a GPU, it also copies single bytes quicker.
    if device.kind == "gpu" and problem.sources and problem.dtypes[0].itemsize == 1:
        return is_aligned_run(problem, math.inf)
    largest = _LARGEST_COPY if problem.sources else _LARGEST_FILL
    return is_aligned_run(problem, largest.get(device.kind, 0))


DRIVER = Variant(
    "driver", partial(plan_rectangle, fill=fill_rectangle, copy=copy_rectangle), supports, prefers
)
