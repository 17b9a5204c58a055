"""Fills and copies of a rectangle of bytes, by the driver."""

from functools import partial

from dualk.backend import Device
from dualk.planning.moves.rectangles import Rectangle, plan_rectangle
from dualk.plans import Variant
from dualk.specs.moves.problem import Problem
from kernels_cuda.runtime import copy_rectangle, fill_rectangle

_LARGEST_PITCH = 2**31 - 1


def serves(problem: Problem, device: Device) -> bool:
    rectangle = Rectangle.of(problem)
    if rectangle is None or device.kind != "gpu":
        return False
    if not problem.sources and problem.dtypes[0].itemsize > 4:
        return False
    return rectangle.height == 1 or max(rectangle.pitches) <= _LARGEST_PITCH


def suits(problem: Problem, device: Device) -> bool:
    return False


DRIVER = Variant(
    "driver", partial(plan_rectangle, fill=fill_rectangle, copy=copy_rectangle), serves, suits
)
