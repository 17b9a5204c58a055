"""Fills of one run of bytes, and copies of a rectangle of them, by the driver."""

from functools import partial

from dualk.backend import Device
from dualk.planning.moves.rectangles import Rectangle, plan_rectangle
from dualk.plans import Variant
from dualk.specs.moves.problem import Problem
from kernels_cl.runtime import copy_rectangle, fill_rectangle


def serves(problem: Problem, device: Device) -> bool:
    """Within one buffer, OpenCL refuses rectangles whose pitches differ."""
    rectangle = Rectangle.of(problem)
    if rectangle is None:
        return False
    return rectangle.height == 1 or (bool(problem.sources) and problem.separate)


def suits(problem: Problem, device: Device) -> bool:
    return False


DRIVER = Variant(
    "driver", partial(plan_rectangle, fill=fill_rectangle, copy=copy_rectangle), serves, suits
)
