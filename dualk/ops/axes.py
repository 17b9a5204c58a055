"""The fewest axes that visit the same elements, so that a view costs only its bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import Shape


class LoopNest(NamedTuple):
    """A loop nest over several operands, outermost axis first. All counts are in elements."""

    shape: Shape
    strides: tuple[Shape, ...]
    """For each operand."""
    offsets: tuple[int, ...]
    """For each operand, from its first element to the first one visited."""


def simplify(shape: Shape, strides: Sequence[Shape], *, reorder: bool = True) -> LoopNest:
    """Drop axes of length 1, and merge neighbours that every operand steps through evenly.

    With `reorder`, axes are first flipped and sorted so that the first operand is visited in the
    order of its memory. At least one axis is left.
    """
    axes = [(n, steps) for n, *steps in zip(shape, *strides, strict=True) if n != 1]
    offsets = [0] * len(strides)
    if reorder:
        for length, steps in axes:
            if steps[0] < 0:
                for operand, step in enumerate(steps):
                    offsets[operand] += (length - 1) * step
                    steps[operand] = -step
        axes.sort(key=lambda axis: [-abs(step) for step in axis[1]])
    merged: list[tuple[int, list[int]]] = []
    for length, steps in axes:
        if merged and merged[-1][1] == [step * length for step in steps]:
            length *= merged.pop()[0]
        merged.append((length, steps))
    lengths, steps_by_axis = zip(*(merged or [(1, [1] * len(strides))]), strict=True)
    return LoopNest(lengths, tuple(zip(*steps_by_axis, strict=True)), tuple(offsets))


def simplify_items(
    shapes: np.ndarray, strides: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same as `simplify`, for tables of shapes (item, axis) and strides (operand, item, axis).

    Gives each item's rank; its axes, innermost first, as a length and a stride for each operand
    (item, axis, 1 + operand); and the offsets (operand, item).
    """
    flipped = strides[0] < 0
    offsets = (strides * (shapes - 1) * flipped).sum(axis=2)
    axes = np.stack([shapes, *np.where(flipped, -strides, strides)], axis=2)
    axes = _sorted_axes(axes, axes[:, :, 1])
    items, last = np.arange(len(axes)), np.zeros(len(axes), np.int64)
    for axis in range(1, axes.shape[1]):
        inner, outer = axes[items, last], axes[:, axis]
        joins = (inner[:, :1] * inner[:, 1:] == outer[:, 1:]).all(axis=1)
        axes[joins, last[joins], 0] *= outer[joins, 0]
        axes[joins, axis, 0] = 1
        last[~joins] = axis
    axes = _sorted_axes(axes, np.zeros_like(shapes))
    ranks = np.maximum((axes[:, :, 0] != 1).sum(axis=1), 1)
    return ranks, axes[:, : ranks.max(initial=1)], offsets


def _sorted_axes(axes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each item's axes in the order of the keys, with those of length 1 last."""
    order = np.lexsort((keys, axes[:, :, 0] == 1), axis=1)
    return np.take_along_axis(axes, order[:, :, None], axis=1)
