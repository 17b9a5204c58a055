"""The items of an elementwise op as tables, so that planning has no Python loop over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import starts_of_runs
from dualk.arrays.layout import Layout, as_items, padded
from dualk.ops.axes import simplify_items
from dualk.ops.duplicates import duplicates_of, shares_outputs
from dualk.ops.elementwise.planning.config import OPERANDS
from dualk.ops.elementwise.problem import Problem, Triangle


class Items(NamedTuple):
    """The terms that each item writes or adds: one, or with indices one for each picked row."""

    counts: np.ndarray
    """How many terms each item has; none if it is empty."""
    sizes: np.ndarray
    """The elements in one of its terms."""
    starts: np.ndarray
    """By operand and item: the offset at which its loops start."""
    nests: np.ndarray
    """The loops of one of its terms: their number, and then an `Axis` for each, innermost first.
    Items that share an output visit it in the same order."""
    rounds: np.ndarray
    """Items of a later round must go into a later launch."""
    buffers: np.ndarray
    """By operand and item. The items of one launch lie in the same buffers."""
    row_shapes: np.ndarray
    """By operand, item and axis: the axes over which its rows are numbered, and 1 for the rest."""
    row_strides: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Items:
        count = len(problem.dst) if isinstance(problem.dst, Layout) else 1
        layouts = [as_items(layout, count) for layout in (problem.dst, *problem.sources)]
        if problem.triangle is not None:
            layouts.append(_levels(layouts[1], problem.triangle))
        width = max(layout.shapes.shape[1] for layout in layouts)
        shapes = np.ones((OPERANDS, count, width), np.int64)
        strides = np.zeros_like(shapes)
        offsets, buffers = np.zeros((2, OPERANDS, count), np.int64)
        for operand, layout in enumerate(layouts):
            shapes[operand] = padded(layout.shapes, width, 1)
            strides[operand] = padded(layout.strides * (layout.shapes > 1), width, 0)
            offsets[operand], buffers[operand] = layout.offsets, layout.buffers

        counts, in_term = np.minimum(layouts[0].sizes, 1), np.ones((count, width), bool)
        if problem.selection is not None:
            counts *= problem.selection.counts
            in_term = np.arange(width, 0, -1) <= problem.selection.row_ranks[:, None]
        term_shapes = np.where(in_term, shapes[0], 1)
        ranks, axes, flips = simplify_items(term_shapes, strides)
        return cls(
            counts=counts,
            sizes=term_shapes.prod(axis=1),
            starts=offsets + flips,
            nests=np.column_stack([ranks, axes.reshape(count, -1)]),
            rounds=rounds(duplicates_of(layouts[0]), layouts[1:]) if count > 1 else buffers[0] * 0,
            buffers=buffers,
            row_shapes=np.where(in_term, 1, shapes),
            row_strides=strides,
        )

    @property
    def elements(self) -> int:
        """The number of elements in all the terms."""
        return int(self.counts @ self.sizes)

    @property
    def index_type(self) -> np.dtype:
        """The integers of counts, and of offsets within an item. Its start always has 64 bits."""
        axes = self.nests[:, 1:].reshape(len(self.nests), -1, 1 + OPERANDS)
        within_term = (axes[:, :, :1] * np.abs(axes[:, :, 1:])).sum(axis=1)
        to_row = ((self.row_shapes - 1) * np.abs(self.row_strides)).sum(axis=2)
        largest = within_term.max(), to_row.max(), self.sizes.max(), self.counts.sum()
        return dtypes.index_type(max(largest))


def may_sum_terms(problem: Problem) -> bool:
    """Whether an element may have more than one term added to it."""
    is_shared = isinstance(problem.dst, Layout) and shares_outputs(problem.dst)
    return problem.inc and (is_shared or problem.selection is not None)


def rounds(duplicates: np.ndarray, sources: Sequence[Layout]) -> np.ndarray:
    """For each item, how often the terms of its output have changed buffers before it."""
    order = np.argsort(duplicates, kind="stable")
    changes = np.empty_like(duplicates)
    buffers = [source.buffers[order] for source in sources]
    changes[order] = np.cumsum(starts_of_runs(duplicates[order], *buffers))
    return np.asarray(changes - changes[duplicates])


def _levels(src: Layout, triangle: Triangle) -> Layout:
    """A layout whose offsets are each element's distance outside the triangle."""
    strides = np.zeros_like(src.shapes)
    strides[:, -2:] = -triangle.sign, triangle.sign
    offsets = np.full(len(src), -triangle.sign * triangle.k)
    return Layout(src.ranks, src.shapes, strides, offsets, np.zeros_like(offsets))
