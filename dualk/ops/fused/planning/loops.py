"""The loop nests of a fused call, as tables, so that planning has no Python loop over items."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout, Layout, as_items, padded
from dualk.ops.axes import simplify_items
from dualk.ops.duplicates import duplicates_of
from dualk.ops.fused.problem import Problem


class Loops(NamedTuple):
    """The loops of the items that are not empty. A single array is one item."""

    nests: np.ndarray
    """By item and axis: a length, and the arrays' strides."""
    starts: np.ndarray
    """By array and item: the first offset, from a pointer that is aligned for vectors."""
    buffers: np.ndarray
    """By array and item. The items of one launch lie in the same buffers."""
    rounds: np.ndarray
    """Items of a later round must go into a later launch."""

    @staticmethod
    @lru_cache(maxsize=8)
    def of(problem: Problem) -> Loops:
        """The loops of a problem, which each variant asks for in turn."""
        layouts = [as_items(each, problem.items or 1) for each in arrays_of(problem)]
        first_output = len(layouts) - len(problem.outputs)
        filled = np.flatnonzero(layouts[first_output].sizes)
        width = max(each.shapes.shape[1] for each in layouts)
        strides = np.stack([padded(a.strides * (a.shapes > 1), width, 0)[filled] for a in layouts])
        shapes = padded(layouts[first_output].shapes, width, 1)[filled]
        # The axes follow the first array that they are given, which must be the first output.
        _, axes, flips = simplify_items(shapes, np.roll(strides, -first_output, axis=0))
        axes[:, :, 1:] = np.roll(axes[:, :, 1:], first_output, axis=2)
        offsets, buffers = np.stack([(a.offsets, a.buffers) for a in layouts], axis=1)[:, :, filled]
        starts = offsets + np.roll(flips, first_output, axis=0)
        return Loops(axes, starts, buffers, _rounds(layouts[first_output:])[filled])

    @property
    def rank(self) -> int:
        return int(self.nests.shape[1])

    def starting_with(self, *axes: int) -> Loops:
        """The same loops, with these axes innermost."""
        return self._replace(nests=self.nests[:, [*dict.fromkeys([*axes, *range(self.rank)])]])

    def transposed_axis(self) -> int | None:
        """The innermost axis of an array whose elements lie far apart along the lines."""
        steps = np.abs(self.nests[0, :, 1:].T)
        innermost = np.where(steps, steps, np.inf).argmin(axis=1)
        return next((int(axis) for axis in innermost[steps[:, 0] > 0] if axis), None)

    def index_type(self, slots: int, width: int) -> np.dtype:
        """The integers of counts, and of offsets within an item. Its start always has 64 bits."""
        reach = ((self.nests[:, :, :1] + width) * np.abs(self.nests[:, :, 1:])).sum(axis=1)
        return dtypes.index_type(max(reach.max(), slots))


def arrays_of(problem: Problem) -> list[ArrayLayout | Layout]:
    """The layouts of the operands that are no scalars, in the order of a nest's strides."""
    return [each for each in (*problem.inputs, *problem.outputs) if each is not None]


def _rounds(outputs: list[Layout]) -> np.ndarray:
    """For each item, the longest chain of earlier ones that share outputs, and end in it."""
    count = len(outputs[0])
    firsts = np.stack([*map(duplicates_of, outputs)], axis=1)
    rounds = np.zeros(count, np.int64)
    if (firsts != np.arange(count)[:, None]).any():
        taken: dict[tuple[int, int], int] = {}
        for item, row in enumerate(firsts.tolist()):
            rounds[item] = mine = max(taken.get(output, 0) for output in enumerate(row))
            taken |= dict.fromkeys(enumerate(row), mine + 1)
    return rounds
