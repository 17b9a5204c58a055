"""Layouts: where an array's elements lie, apart from which memory holds them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

MAX_RANK = 32
VECTOR_BYTES = 16
"""The widest load of a GPU thread, and so the most alignment that a problem tells apart."""

Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None
"""Those that a reduction takes; None for all."""


class ArrayLayout(NamedTuple):
    """The layout of one array."""

    shape: Shape
    strides: Shape
    """In elements."""
    dtype: np.dtype
    misalignment: int
    """How many elements the first one lies past a multiple of VECTOR_BYTES."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_elements(self) -> int:
        """Its elements, where a broadcast one counts once."""
        return math.prod(
            n for n, step in zip(self.shape, self.strides, strict=True) if step or not n
        )


class Frozen:
    """Immutable tables, compared and hashed by their contents."""

    def __init__(self, *tables: np.ndarray):
        for table in tables:
            table.flags.writeable = False
        self._tables = tables

    @cached_property
    def digest(self) -> bytes:
        """A hash of the contents, which is as good as they are."""
        digest = hashlib.sha256()
        for table in self._tables:
            digest.update(f"{table.dtype.char}{table.shape}".encode())
            digest.update(np.ascontiguousarray(table).data)
        return digest.digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.digest == other.digest


class Layout(Frozen):
    """The layouts of many arrays, a row each.

    Strides and offsets count elements. An offset starts from the base of the item's buffer, which
    is a multiple of VECTOR_BYTES. Items of lower rank are padded in front with axes of length 1.
    """

    def __init__(
        self,
        ranks: np.ndarray,
        shapes: np.ndarray,
        strides: np.ndarray,
        offsets: np.ndarray,
        buffers: np.ndarray,
    ):
        super().__init__(ranks, shapes, strides, offsets, buffers)
        self.ranks = ranks
        self.shapes = shapes
        self.strides = strides
        self.offsets = offsets
        self.buffers = buffers

    @classmethod
    def packed(
        cls, ranks: np.ndarray, shapes: np.ndarray, itemsize: int, strides: np.ndarray | None = None
    ) -> Layout:
        """Dense items, one after another; in C order unless `strides` says otherwise."""
        if strides is None:
            strides = np.ones_like(shapes)
            strides[:, :-1] = np.cumprod(shapes[:, :0:-1], axis=1)[:, ::-1]
        sizes = shapes.prod(axis=1)
        # Items start where vector loads can; the tiny ones go last, so as to need no padding.
        vector = VECTOR_BYTES // itemsize
        tiny = sizes < vector
        room = np.where(tiny, sizes, -(-sizes // vector) * vector)
        order = np.argsort(tiny, kind="stable")
        offsets = np.empty_like(sizes)
        offsets[order] = np.cumsum(room[order]) - room[order]
        return cls(ranks, shapes, strides, offsets, np.zeros_like(offsets))

    def __len__(self) -> int:
        return len(self.ranks)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.shapes.prod(axis=1))

    @cached_property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's lowest element, and one past its highest."""
        reach = (self.shapes - 1) * self.strides * (self.sizes > 0)[:, None]
        low = self.offsets + np.minimum(reach, 0).sum(axis=1)
        return low, self.offsets + np.maximum(reach, 0).sum(axis=1) + (self.sizes > 0)

    @cached_property
    def distinct_elements(self) -> int:
        """The elements of all items, where a broadcast one counts once."""
        if self.strides.all():
            return int(self.sizes.sum())
        return int(reduce(np.multiply, np.where(self.strides, self.shapes, 1).T).sum())

    @cached_property
    def end(self) -> int:
        """One past the highest element of all."""
        return int(self.extents[1].max(initial=0))

    @cached_property
    def common_shape(self) -> Shape | None:
        """The shape of all the items, if they have one."""
        alike = (self.ranks == self.ranks[:1]).all() and (self.shapes == self.shapes[:1]).all()
        return self.shape(0) if len(self) and alike else None

    def shape(self, item: int) -> Shape:
        return tuple(self.shapes[item, self.shapes.shape[1] - self.ranks[item] :].tolist())

    def take(self, items: np.ndarray) -> Layout:
        return Layout(*(table[items] for table in self._tables))


def tabulate(rows: Sequence[Shape], padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of shapes or strides, and a table of them that is padded in front."""
    ranks = np.fromiter(map(len, rows), np.int64, len(rows))
    width = max(int(ranks.max(initial=0)), 1)
    table = np.full((len(rows), width), padding, np.int64)
    table[np.arange(width) >= width - ranks[:, None]] = np.fromiter(
        chain.from_iterable(rows), np.int64
    )
    return ranks, table


def padded(table: np.ndarray, width: int, padding: int) -> np.ndarray:
    """A table of shapes or strides, widened in front."""
    front = np.full((len(table), width - table.shape[1]), padding)
    return np.hstack([front, table])


def stacked(tables: Sequence[np.ndarray], padding: int) -> np.ndarray:
    """The rows of several tables of shapes or strides in one, padded in front."""
    width = max(table.shape[1] for table in tables)
    return np.concatenate([padded(table, width, padding) for table in tables])


def as_items(layout: ArrayLayout | Layout, count: int) -> Layout:
    """A Layout as it is, or an ArrayLayout once for each item."""
    if isinstance(layout, Layout):
        return layout
    ranks, shapes = tabulate([layout.shape], padding=1)
    _, strides = tabulate([layout.strides], padding=0)
    zeros = np.zeros(count, np.int64)
    return Layout(ranks[zeros], shapes[zeros], strides[zeros], zeros + layout.misalignment, zeros)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides in elements, with the axes in `order` from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def axis_order(strides: Shape) -> list[int]:
    """The axes from outermost in memory to innermost."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def without_repeats(array: Any) -> Any:
    """A broadcast view cut down to the elements that it really has."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def byte_bounds(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The address of a view's lowest byte, and one past its highest."""
    if 0 in shape:
        return address, address
    low = high = address
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high + itemsize


def view_of_address(
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: np.dtype,
    writeable: bool = True,
    owner: Any = None,
) -> np.ndarray:
    """An ndarray over the memory of `owner`, which it keeps alive. Never read one on a device."""
    data = address, not writeable
    interface = {"data": data, "shape": shape, "strides": strides, "typestr": dtype.str}
    # The interface has no name for bfloat16.
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
