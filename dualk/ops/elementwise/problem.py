"""The problem of an elementwise op, its cost, and its NumPy reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout, Frozen, Layout
from dualk.dispatch.calls import Cost

SOURCES = ("a", "x")
"""The sources' names among a call's arguments."""


class Triangle(NamedTuple):
    """The triangle of the elements where `sign * (column - row - k) <= 0`."""

    sign: int
    k: int


class Selection(Frozen):
    """The shape of what index arrays pick, without their values: `counts[i]` rows of item i.

    A row of item i is its last `row_ranks[i]` axes.
    """

    def __init__(self, row_ranks: np.ndarray, counts: np.ndarray):
        super().__init__(row_ranks, counts)
        self.row_ranks = row_ranks
        self.counts = counts


class Problem(NamedTuple):
    """All that the plan of a reset, a copy or an elementwise_inc depends on."""

    dst: ArrayLayout | Layout
    sources: tuple[ArrayLayout | Layout, ...]
    """Up to two, not yet broadcast. An ArrayLayout is shared by every item."""
    dtypes: tuple[np.dtype, ...]
    """The dtypes of dst, and then of the sources."""
    inc: bool
    scaled: bool
    """Whether the sources are multiplied by the scalar."""
    factors: ArrayLayout | None
    """Further scales, on the device: one for all items, or one for each."""
    triangle: Triangle | None
    selection: Selection | None
    separate: bool
    """Whether dst and the sources are single arrays, in different buffers."""


class Rows(Frozen):
    """For each item of src or dst: its rows, and where the number of one is read.

    An item with no index is one row.
    """

    def __init__(
        self, counts: np.ndarray, strides: np.ndarray, offsets: np.ndarray, buffers: np.ndarray
    ):
        super().__init__(counts, strides, offsets, buffers)
        self.counts = counts
        self.strides = strides
        self.offsets = offsets
        self.buffers = buffers


class RowProblem(NamedTuple):
    """All that the plan of a copy with a row index depends on. Pairs are for dst and src."""

    first_rows: Problem
    """The copy, were every index 0."""
    rows: tuple[Rows, ...]
    index_dtypes: tuple[np.dtype | None, ...]
    dst: Layout
    """The whole items, which tells those that share an output."""


def cost(problem: Problem) -> Cost:
    """The bytes and the arithmetic of a problem."""
    written = problem.dst.distinct_elements
    read = [source.distinct_elements for source in problem.sources]
    if problem.selection is not None:
        shapes = np.atleast_2d(_shapes(problem.dst))
        in_row = np.arange(shapes.shape[1], 0, -1) <= problem.selection.row_ranks[:, None]
        written = int(problem.selection.counts @ np.where(in_row, shapes, 1).prod(axis=1))
        read = [min(count, written) for count in read]
    counts = [written * (1 + problem.inc), *read]
    nbytes = sum(n * dtype.itemsize for n, dtype in zip(counts, problem.dtypes, strict=True))
    return Cost(nbytes, written * (problem.inc + problem.scaled * len(read)))


def _shapes(layout: ArrayLayout | Layout) -> Any:
    return layout.shape if isinstance(layout, ArrayLayout) else layout.shapes


def reference(dst: Any, inc: bool, dst_index: list[Any] | None, **operands: Any) -> None:
    """The op in NumPy. Products are made in float64, and plain sums in order, as kernels must."""
    outputs = dst if isinstance(dst, list) else [dst]
    sums: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
    for item, (output, term) in enumerate(zip(outputs, terms(outputs, **operands), strict=True)):
        index = None if dst_index is None else dst_index[item]
        if not inc:
            output[... if index is None else index] = term
            continue
        if view_key(output) not in sums:
            wide = np.float64 if operands["scaled"] else dtypes.accumulator(output.dtype)
            sums[view_key(output)] = output, output.astype(wide)
        _, total = sums[view_key(output)]
        if index is None:
            total += term.astype(total.dtype)
        else:
            shape = index.shape + total.shape[1:]
            np.add.at(total, index, np.broadcast_to(term.astype(total.dtype), shape))
    for output, total in sums.values():
        output[...] = total


def terms(
    outputs: list[np.ndarray],
    a: Any,
    x: Any,
    scalar: np.generic,
    scaled: bool,
    factors: np.ndarray | None,
    triangle: Triangle | None,
    src_index: list[Any] | None,
    **_: Any,
) -> Iterator[np.ndarray]:
    """What each item writes or adds."""
    for item in range(len(outputs)):
        term, other = (each[item] if isinstance(each, list) else each for each in (a, x))
        if term is None:
            term = scalar
        if scaled:
            factor = 1 if factors is None else factors[item if factors.ndim else ()]
            term = np.float64(scalar) * factor * term * (1 if other is None else other)
        if triangle is not None:
            term = (np.tril if triangle.sign > 0 else np.triu)(term, triangle.k)
        if src_index is not None and src_index[item] is not None:
            term = term[src_index[item]]
        yield np.asarray(term)


def view_key(array: np.ndarray) -> tuple[Any, ...]:
    """A key that is equal for items that share an output."""
    return array.ctypes.data, array.shape
