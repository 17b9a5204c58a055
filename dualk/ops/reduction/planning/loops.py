"""Any reduction as three loops: over outputs, over runs, and along a run.

Axes are sorted by stride and merged. The *kept* axes number the outputs. Of the reduced axes, the
one with the shortest stride becomes the *run*, and the *outer* ones number the runs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dualk.arrays.layout import VECTOR_BYTES, axis_order, dense_strides
from dualk.ops.axes import simplify
from dualk.ops.reduction.planning.contract import Axis
from dualk.ops.reduction.problem import POSITIONS, Problem

SHORT_RUN = 64


class Loops(NamedTuple):
    """The loops of a reduction. Axes are listed innermost first."""

    kept: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    run: Axis
    deferred: int
    """If above 1, the length of `kept[0]`, which is in truth reduced, but by a later launch."""
    x_offset: int
    out_offset: int
    misalignment: int
    """How far the first element visited lies past an aligned vector."""

    @property
    def outputs(self) -> int:
        return math.prod(axis.length for axis in self.kept)

    @property
    def runs(self) -> int:
        return math.prod(axis.length for axis in self.outer)

    @property
    def is_matrix(self) -> bool:
        """Whether there is one kept axis and one reduced axis."""
        return len(self.kept) == 1 and not self.outer and self.deferred == 1

    @property
    def runs_are_finest(self) -> bool:
        """Whether a step along a run is the shortest step in memory."""
        return self.outputs == 1 or _coarseness(self.run) <= _coarseness(self.kept[0])


def arrange(problem: Problem) -> Loops:
    """The loops of a problem. A short run gives way to a long outer axis, if there is one."""
    x, out = problem.x, problem.out
    strides = x.strides if x.size else (0,) * len(x.shape)
    shape = tuple(1 if axis in problem.axes else n for axis, n in enumerate(x.shape))
    merged = simplify(shape, [strides, out.strides])
    kept = [Axis(n, x, out, 0) for n, x, out in zip(merged.shape, *merged.strides, strict=True)]
    kept.sort(key=_coarseness)
    (run, *outer), x_offset = _reduced(problem) if x.size else ([Axis(0, 0, 0, 0)], 0)
    x_offset += merged.offsets[0]
    misalignment = (x.misalignment + x_offset) % (VECTOR_BYTES // x.dtype.itemsize)
    loops = Loops(tuple(kept), tuple(outer), run, 1, x_offset, merged.offsets[1], misalignment)
    longest = max(outer, key=lambda axis: axis.length, default=run)
    if not run.length < SHORT_RUN <= longest.length:
        return loops
    outer.remove(longest)
    if not loops.runs_are_finest:
        return loops._replace(outer=(run, *outer), run=longest)
    # Threads lie side by side along the short axis, and walk down the long one.
    return loops._replace(kept=(run, *kept), outer=tuple(outer), run=longest, deferred=run.length)


def _reduced(problem: Problem) -> tuple[list[Axis], int]:
    """The reduced axes, innermost first, and the offset of the first element that they visit."""
    shape = tuple(problem.x.shape[axis] for axis in problem.axes)
    strides = tuple(problem.x.strides[axis] for axis in problem.axes)
    if problem.op in POSITIONS:
        # No axis is flipped, so that positions ascend along a run and the first of a tie stays.
        order = axis_order(strides)
        lengths, *steps = (
            tuple(values[axis] for axis in order)
            for values in (shape, strides, dense_strides(shape))
        )
        merged = simplify(lengths, steps, reorder=False)
    else:
        merged = simplify(shape, [strides, (0,) * len(shape)])
    axes = [Axis(n, x, 0, tag) for n, x, tag in zip(merged.shape, *merged.strides, strict=True)]
    return sorted(axes, key=_coarseness), merged.offsets[0]


def _coarseness(axis: Axis) -> float:
    """The key that sorts axes as they lie in memory. One that stays in one place goes last."""
    return abs(axis.x) if axis.x and axis.length > 1 else math.inf
