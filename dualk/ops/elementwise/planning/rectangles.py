"""What a driver can do with no kernel of ours: fills and copies of evenly spaced runs of bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dualk.arrays import dtypes
from dualk.arrays.layout import VECTOR_BYTES, ArrayLayout, Shape
from dualk.dispatch.plans import Operand, Plan, Scalar
from dualk.ops.elementwise.planning.config import Axis
from dualk.ops.elementwise.planning.single import Nest, is_single
from dualk.ops.elementwise.problem import SOURCES, Problem
from dualk.runtime.device import Command, Device

_LARGEST_PITCH = 2**31 - 1


class Rectangle(NamedTuple):
    """A rectangle of `height` runs of `width` bytes. Its tuples count bytes, in dst and in src."""

    width: int
    height: int
    offsets: Shape
    """From each operand's first element."""
    pitches: Shape

    @classmethod
    def of(cls, problem: Problem) -> Rectangle | None:
        if not is_single(problem) or problem.inc or problem.triangle or len({*problem.dtypes}) > 1:
            return None
        views = [view for view in (problem.dst, *problem.sources) if isinstance(view, ArrayLayout)]
        (line, *outer), starts = Nest.of(problem)
        count, itemsize = len(views), problem.dtypes[0].itemsize
        rows = outer[0] if outer else Axis(1, *[line.length] * count)
        height, pitches = rows.length, rows.strides
        if len(outer) > 1 or {*line.strides[:count]} != {1} or min(pitches[:count]) < line.length:
            return None
        if height > 1 and max(pitches[:count]) * itemsize > _LARGEST_PITCH:
            return None
        return cls(
            line.length * itemsize,
            height,
            tuple((starts[each] - view.misalignment) * itemsize for each, view in enumerate(views)),
            tuple(pitch * itemsize for pitch in pitches[:count]),
        )


def is_aligned_run(problem: Problem, most_bytes: float) -> bool:
    """Whether all operands are contiguous and aligned, which is where drivers do well."""
    rectangle = Rectangle.of(problem)
    if rectangle is None or rectangle.height > 1 or rectangle.width > most_bytes:
        return False
    itemsize = problem.dtypes[0].itemsize
    return not any(start * itemsize % VECTOR_BYTES for start in Nest.of(problem).starts)


def plan_rectangle(
    problem: Problem, device: Device, fill: Callable[..., Command], copy: Callable[..., Command]
) -> Plan:
    """A plan of one driver call: `fill(rectangle, dst, bits)` or `copy(rectangle, dst, src)`."""
    rectangle = Rectangle.of(problem)
    if rectangle is None:
        raise ValueError("the call is no rectangle of bytes")
    dtype = problem.dtypes[0]
    names = ("dst", *SOURCES)
    pointers = [
        Operand(name, dtype, 0, at) for name, at in zip(names, rectangle.offsets, strict=False)
    ]
    plan = Plan(device)
    if problem.sources:
        plan.call(copy, rectangle, *pointers)
    else:
        plan.call(fill, rectangle, *pointers, Scalar("bits", dtypes.bits(dtype)))
    return plan
