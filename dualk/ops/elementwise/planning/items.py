"""The items of a move as tables, so that planning has no Python loop over them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualk.arrays.groups import starts_of_runs
from dualk.arrays.layout import Layout, as_items, padded
from dualk.arrays.overlap import Footprint, first_duplicates
from dualk.ops.axes import simplify_items
from dualk.ops.elementwise.planning.recipe import OPERANDS
from dualk.ops.elementwise.problem import Problem, Triangle


class Terms(NamedTuple):
    """What a move writes or adds: each item that is not empty, or each row that indices pick."""

    items: np.ndarray
    offsets: np.ndarray
    """For each term, where it starts in each operand."""
    nests: np.ndarray
    """For each item: its rank, then a length and each operand's stride for each axis, innermost
    first. Items that share an output visit it in the same order."""
    sizes: np.ndarray
    """For each item, the elements in one of its terms."""
    launches: np.ndarray
    """For each item, its round and each operand's buffer."""


def list_terms(problem: Problem) -> Terms:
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

    selection = problem.selection
    items = np.repeat(np.arange(count), 1 if selection is None else selection.counts)
    filled = layouts[0].sizes[items] > 0
    items = items[filled]
    starts = offsets[:, items]
    walked = shapes[0]
    if selection is not None:
        leading = np.arange(width, 0, -1) > selection.row_ranks[:, None]
        walked = np.where(leading, 1, walked)
        for operand in range(len(layouts)):
            rows = (selection.src_rows if operand else selection.dst_rows)[filled]
            lengths = np.where(leading, shapes[operand], 1)
            starts[operand] += _row_offsets(rows, items, lengths, strides[operand])

    ranks, axes, flips = simplify_items(walked, strides)
    starts += flips[:, items]
    nests = np.column_stack([ranks, axes.reshape(count, -1)])
    order = rounds(twins_of(layouts[0]), layouts[1:]) if count > 1 else [0]
    return Terms(items, starts.T, nests, walked.prod(axis=1), np.vstack([order, buffers]).T)


@lru_cache(maxsize=32)
def twins_of(dst: Layout) -> np.ndarray:
    """For each item, the first that has the same output."""
    places = dst.offsets * (dst.buffers.max(initial=0) + 1) + dst.buffers
    return first_duplicates(Footprint(places, dst.ranks, dst.shapes, dst.strides, 1))


def shares_outputs(dst: Layout) -> bool:
    return bool(((twins_of(dst) != np.arange(len(dst))) & (dst.sizes > 0)).any())


def may_sum_terms(problem: Problem) -> bool:
    """Whether an element may have more than one term added to it."""
    is_shared = isinstance(problem.dst, Layout) and shares_outputs(problem.dst)
    return problem.inc and (is_shared or problem.selection is not None)


def rounds(twins: np.ndarray, sources: Sequence[Layout]) -> np.ndarray:
    """For each item, how often the terms of its output have changed buffers before it."""
    order = np.argsort(twins, kind="stable")
    changes = np.empty_like(twins)
    buffers = [source.buffers[order] for source in sources]
    changes[order] = np.cumsum(starts_of_runs(twins[order], *buffers))
    return changes - changes[twins]


def _levels(src: Layout, triangle: Triangle) -> Layout:
    strides = np.zeros_like(src.shapes)
    strides[:, -2:] = -triangle.sign, triangle.sign
    offsets = np.full(len(src), -triangle.sign * triangle.k)
    return Layout(src.ranks, src.shapes, strides, offsets, np.zeros_like(offsets))


def _row_offsets(
    rows: np.ndarray, items: np.ndarray, shapes: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    outermost, *inner = np.flatnonzero((shapes > 1).any(axis=0)).tolist() or [0]
    offsets = np.zeros_like(rows)
    for axis in reversed(inner):
        rows, positions = np.divmod(rows, shapes[items, axis])
        offsets += positions * strides[items, axis]
    return offsets + rows * strides[items, outermost]
