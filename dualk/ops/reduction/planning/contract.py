"""What a plan tells the kernels of reduce: constants when they compile, and a table when they run.

Kernels turn each element into a *state*, merge states, and finish the last one into a result. A
state is a value and a tag. The tag is the position for argmin and argmax, the scale for a scaled
norm, and otherwise unused.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout
from dualk.ops.reduction.problem import EXTREMES, POSITIONS, result_dtype

CPU_VECTOR = 16
"""The states in a vector on a CPU. Its kernels are written for this length."""


class Fold(NamedTuple):
    """The part of a kernel's config that gives its arithmetic: the op, and the types of a state."""

    op: str
    element: np.dtype
    value: np.dtype
    integer: np.dtype
    """The integers of tags, offsets and the table."""
    result: np.dtype
    as_truth: bool
    """Whether an element counts only as 0 or 1."""
    scaled: bool
    """Whether this is a norm whose squares could leave the range of `value`."""

    @classmethod
    def of(cls, op: str, dtype: np.dtype, reach: int, has_float64: bool) -> Fold:
        """The arithmetic for elements of a dtype, whose numbers and offsets go up to `reach`."""
        element, result = (
            np.dtype(np.uint8) if each.kind == "b" else each
            for each in (dtype, result_dtype(op, dtype))
        )
        value = dtypes.accumulator(element if op in EXTREMES else result)
        may_overflow = op == "norm" and dtype in dtypes.FLOATS and dtype != np.float16
        if op in ("sum", "prod") and value.kind != "f":
            # Only unsigned integers are sure to wrap around.
            value = result = dtypes.bits(value)
        elif may_overflow and has_float64:
            value = np.dtype(np.float64)
        elif value.itemsize < 4:
            value = np.dtype(np.int32)
        integer = dtypes.index_type(reach)
        as_truth = op in ("any", "all") or dtype.kind == "b"
        scaled = may_overflow and value == dtypes.accumulator(dtype)
        return cls(op, element, value, integer, result, as_truth, scaled)

    @property
    def tagged(self) -> bool:
        return self.scaled or self.op in POSITIONS

    @property
    def neutral(self) -> np.generic:
        """An element that changes no result, with which kernels pad their loads."""
        dtype: np.dtype[np.generic] = dtypes.accumulator(self.element)
        if self.op not in EXTREMES:
            return dtype.type(self.op in ("prod", "all"))
        if dtype.kind == "f":
            return dtype.type(np.inf if self.op.endswith("min") else -np.inf)
        limits = np.iinfo(dtype.name)
        return dtype.type(limits.max if self.op.endswith("min") else limits.min)

    @property
    def scaling(self) -> tuple[int, int]:
        """The exponents (far, shift): an element beyond 2^±far is moved towards 1 by 2^shift.

        Then no square underflows, and 2^40 of them do not overflow.
        """
        return (352, 688) if self.value == np.float64 else (44, 86)


def reach_of(view: ArrayLayout) -> int:
    """A bound on the numbers and the offsets of a view's elements."""
    steps = zip(view.shape, view.strides, strict=True)
    return max(view.size, sum((length - 1) * abs(stride) for length, stride in steps))


class Loads(NamedTuple):
    """The part of a kernel's config that says what a thread reads in one step, all at once."""

    depth: int
    """How many times it loads."""
    width: int = 1
    """How many elements each time."""
    as_vector: bool = False
    """Whether they are aligned neighbours."""


class Job(NamedTuple):
    """The first record of a launch's table. The kept axes follow, and then the outer reduced ones.

    Each output reduces `runs` runs of `length` elements. That work is cut into parts, each some
    whole runs or a piece of one. A group does one part for one tile of outputs.
    """

    outputs: int
    tile: int
    """The outputs of one group."""
    tiles: int
    lanes: int
    """The threads that share an output."""
    length: int
    stride: int
    tag_stride: int = 0
    runs: int = 1
    piece: int = 0
    """The elements in a piece of a run."""
    pieces: int = 1
    runs_in_part: int = 1
    is_last: int = 0
    """Whether states are finished into `out`, and not stored for another launch to merge."""
    terms: int = 0
    """What a mean divides by."""
    misalignment: int = 0
    """How far x lies past an aligned vector."""
    kept_rank: int = 0


class Axis(NamedTuple):
    """The record of an axis: its length, and its strides in x, in out and in the positions."""

    length: int
    x: int
    out: int
    tag: int
