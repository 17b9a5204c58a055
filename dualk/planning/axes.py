"""The fewest axes that visit the same elements, so that a view costs only its bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dualk.arrays.layout import Shape


class Axes(NamedTuple):
    """A loop nest over several operands, outermost axis first. All counts are in elements."""

    shape: Shape
    strides: tuple[Shape, ...]
    """For each operand."""
    offsets: tuple[int, ...]
    """For each operand, from its first element to the first one visited."""


def simplify(shape: Shape, strides: Sequence[Shape], *, reorder: bool = True) -> Axes:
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
    return Axes(lengths, tuple(zip(*steps_by_axis, strict=True)), tuple(offsets))
