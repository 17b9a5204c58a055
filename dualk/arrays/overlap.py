"""Exact tests of whether strided arrays share bytes.

A view is a grid of *runs* of contiguous bytes. Each test tries the cheaper methods first:

1. Bounds, which settle most calls.
2. For a few large views, NumPy's solver for one pair at a time.
3. Combs (see `combs`), which tell many views of one pitch apart, such as columns.
4. Marking every run on a map of the memory, or, if they are few for its size, sorting them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.combs import Combs, meetings, touched, unions
from dualk.arrays.groups import expand, starts_of_runs
from dualk.arrays.layout import Shape, padded, stacked, tabulate, view_of_address
from dualk.arrays.ragged import Ragged
from dualk.runtime.lru import LruCache

_RUNS_FOR_A_PAIR = 200
"""NumPy settles one pair of views in about the time that it takes to list this many runs."""
_RUNS_FOR_A_COMB = 8
"""With fewer runs than this in the average view, it is quickest to sort them all."""
_CELLS_FOR_A_RUN = 32
"""Sorting takes about this many bytes for each run, and a map one for each cell."""
_CELLS_IN_A_STORE = 4
"""About as many of a run's cells are marked in the time that one takes alone."""
_verdicts: LruCache[bool] = LruCache(max_entries=1024, max_bytes=0)
"""Recent answers. Many views of one buffer take milliseconds to settle, and come again."""
_MOST_WORK: Any = 10**5
"""The most that NumPy's solver may try on one pair. Some of its stubs admit only 0 and -1."""


class Footprint(NamedTuple):
    """The bytes of many arrays, a row each."""

    addresses: np.ndarray
    ranks: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray
    """In bytes."""
    itemsize: int

    @classmethod
    def of(cls, operand: Array | Ragged) -> Footprint:
        itemsize = operand.dtype.itemsize
        if isinstance(operand, Array):
            return cls._of_views([operand.pointer.address], [operand], itemsize)
        layout = operand.layout
        return cls(
            operand.addresses, layout.ranks, layout.shapes, layout.strides * itemsize, itemsize
        )

    @classmethod
    def of_host(cls, arrays: Sequence[np.ndarray]) -> Footprint:
        return cls._of_views([array.ctypes.data for array in arrays], arrays, arrays[0].itemsize)

    @classmethod
    def _of_views(
        cls, addresses: list[int], views: Sequence[Array | np.ndarray], itemsize: int
    ) -> Footprint:
        ranks, shapes = tabulate([view.shape for view in views], padding=1)
        _, strides = tabulate([view.strides for view in views], padding=0)
        return cls(np.array(addresses, np.int64), ranks, shapes, strides, itemsize)

    def take(self, items: np.ndarray) -> Footprint:
        return self._replace(
            addresses=self.addresses[items],
            ranks=self.ranks[items],
            shapes=self.shapes[items],
            strides=self.strides[items],
        )

    def in_bytes(self, itemsizes: np.ndarray | int) -> Footprint:
        """The footprint with a further axis, along the bytes of an element."""
        ones = np.ones_like(self.ranks)
        shapes = np.column_stack([self.shapes, itemsizes * ones])
        strides = np.column_stack([self.strides, ones])
        return Footprint(self.addresses, self.ranks + 1, shapes, strides, 1)

    def identity(self, width: int = 0) -> np.ndarray:
        """A row for each item, equal for items that are the same view."""
        width = max(width, self.shapes.shape[1])
        shapes = padded(self.shapes, width, 1)
        strides = padded(self.strides, width, 0) * (shapes > 1)
        return np.column_stack([self.addresses, self.ranks, shapes, strides])


def overlaps(first: Array | Ragged, second: Array | Ragged) -> bool:
    """Whether any byte belongs to both."""
    return _overlaps(first, second, spare_identical=False)


def overlaps_elsewhere(source: Array | Ragged, output: Array | Ragged) -> bool:
    """Like `overlaps`, leaving out each item of `source` that is its own item of `output`."""
    return source is not output and _overlaps(source, output, spare_identical=True)


def _overlaps(first: Array | Ragged, second: Array | Ragged, spare_identical: bool) -> bool:
    (low, high), (other_low, other_high) = first.bounds, second.bounds
    if high <= other_low or other_high <= low:
        return False
    key = first.view_key, second.view_key, spare_identical
    verdict = _verdicts.get(key)
    if verdict is None:
        mine, theirs = Footprint.of(first), Footprint.of(second)
        if spare_identical and len(mine.addresses) == len(theirs.addresses):
            mine = mine.take(~_same_views(mine, theirs))
        verdict = _collide(_Runs.of(mine), _Runs.of(theirs))
        _verdicts.put(key, verdict, nbytes=0)
    return verdict


def identical(first: Array | Ragged, second: Array | Ragged) -> bool:
    """Whether the two are the same view, item by item."""
    if first is second:
        return True
    if first.bounds != second.bounds:
        return False
    mine, theirs = Footprint.of(first), Footprint.of(second)
    return len(mine.addresses) == len(theirs.addresses) and bool(_same_views(mine, theirs).all())


def _same_views(first: Footprint, second: Footprint) -> np.ndarray:
    width = max(first.shapes.shape[1], second.shapes.shape[1])
    same = (first.identity(width) == second.identity(width)).all(axis=1)
    return np.asarray(same & (first.itemsize == second.itemsize))


def first_duplicates(footprint: Footprint) -> np.ndarray:
    """For each item, the first one that is the same view: itself, unless it repeats another."""
    duplicates = np.arange(len(footprint.addresses))
    if starts_of_runs(np.sort(footprint.addresses)).all():
        return duplicates
    keys = footprint.identity().T
    order = np.lexsort(keys)
    starts = starts_of_runs(*keys[:, order])
    duplicates[order] = order[starts][np.cumsum(starts) - 1]
    return duplicates


def is_nested(array: Array | np.ndarray) -> bool:
    """Whether each stride steps over the smaller ones, which proves that no elements overlap."""
    return _is_nested(array.shape, array.strides, array.dtype.itemsize)


@lru_cache(maxsize=8192)
def _is_nested(shape: Shape, strides: Shape, covered: int) -> bool:
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < covered:
            return False
        covered += (length - 1) * stride
    return True


def overlaps_itself(footprint: Footprint) -> bool:
    """Whether any byte belongs to two elements, of one item or of two."""
    filled = footprint.shapes.all(axis=1)
    if ((footprint.strides == 0) & (footprint.shapes > 1))[filled].any():
        return True
    runs = _Runs.of(footprint)
    # An item is surely clear of itself if each stride steps over all the smaller ones.
    reach = (runs.shapes - 1) * runs.strides
    covered = runs.lengths[:, None] + np.cumsum(reach, axis=1) - reach
    tangled = ((runs.strides < covered) & (runs.shapes > 1)).any(axis=1)
    if tangled.any():
        suspects = runs.take(tangled)
        if (suspects.counts * suspects.lengths > suspects.ends - suspects.starts).any():
            return True
        if suspects.repeat_a_byte():
            return True
    runs = runs.take(_crowded(runs.starts, runs.ends))
    # Columns of one matrix, say, keep to their own places within its rows.
    if period := np.gcd.reduce(runs.strides[runs.shapes > 1]):
        places = (runs.starts - runs.starts.min()) % period
        ends = places + runs.lengths
        if ends.max() <= period and not _crowded(places, ends).any():
            return False
    count = len(runs.starts)
    if count * count * _RUNS_FOR_A_PAIR < runs.counts.sum():
        return any(runs.meets(i, runs, j) for i, j in combinations(range(count), 2))
    if runs.are_many and not _crowded(*runs.combs().intervals()[1:]).any():
        return False
    return runs.repeat_a_byte()


def first_overlapping_item(footprint: Footprint) -> int:
    """The first item that overlaps itself or an earlier one, given that there is one."""
    items = np.arange(len(footprint.addresses))
    return bisect_left(
        range(len(items)), True, key=lambda last: overlaps_itself(footprint.take(items[: last + 1]))
    )


def isolated(footprint: Footprint, most_runs: int) -> np.ndarray:
    """Which items surely share no byte with another; none, if that takes long to find out.

    No item may be empty.
    """
    runs = _Runs.of(footprint)
    if runs.counts.sum() > most_runs or (memory := _Map.of(runs)) is None:
        return np.zeros(len(runs.starts), bool)
    for cells in memory.views():
        cells[...] = np.minimum(cells, 1) + 1
    return np.array([cells.max() == 1 for cells in memory.views()])


class _Runs(NamedTuple):
    """Items as grids of contiguous runs, with ascending positive strides."""

    starts: np.ndarray
    lengths: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray

    @classmethod
    def of(cls, footprint: Footprint) -> _Runs:
        filled = footprint.shapes.all(axis=1)
        addresses, _, shapes, strides, itemsize = footprint.take(np.flatnonzero(filled))
        starts = addresses + np.minimum((shapes - 1) * strides, 0).sum(axis=1)
        order = np.argsort(np.abs(strides), axis=1)
        shapes = np.take_along_axis(np.where(strides == 0, 1, shapes), order, axis=1)
        strides = np.take_along_axis(np.abs(strides), order, axis=1)
        lengths = np.full(len(starts), itemsize)
        for axis in range(shapes.shape[1]):
            joins = strides[:, axis] == lengths
            lengths[joins] *= shapes[joins, axis]
            shapes[joins, axis] = 1
        return cls(starts, lengths, shapes, strides)

    @property
    def ends(self) -> np.ndarray:
        return np.asarray(self.starts + self.lengths + ((self.shapes - 1) * self.strides).sum(1))

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.shapes.prod(axis=1))

    @property
    def nbytes(self) -> float:
        return float(self.counts @ self.lengths.astype(float))

    @property
    def are_many(self) -> bool:
        """Whether it pays to try combs or a map before listing them all."""
        return int(self.counts.sum()) > _RUNS_FOR_A_COMB * len(self.starts) + _RUNS_FOR_A_PAIR

    def combs(self) -> Combs:
        return Combs.of(self.starts, self.shapes, self.strides, self.lengths)

    def take(self, items: np.ndarray) -> _Runs:
        return _Runs(*(table[items] for table in self))

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and end of every run."""
        items, rest = expand(self.counts)
        starts = self.starts[items]
        for axis in np.flatnonzero((self.shapes > 1).any(axis=0)):
            rest, position = np.divmod(rest, self.shapes[items, axis])
            starts += position * self.strides[items, axis]
        return starts, starts + self.lengths[items]

    def repeat_a_byte(self) -> bool:
        _, lows, highs = unions(self.starts, self.ends)
        if self.nbytes > (highs - lows).sum():
            return True
        if (memory := _Map.of(self)) is None:
            starts, ends = map(np.sort, self.intervals())
            return bool((starts[1:] < ends[:-1]).any())
        marked = 0
        for cells in memory.views():
            cells[...] = 1
            marked += cells.size
        return bool(np.count_nonzero(memory.cells) < marked)

    def meets(self, item: int, other: _Runs, other_item: int) -> bool:
        try:
            return np.shares_memory(
                self._bytes(item), other._bytes(other_item), max_work=_MOST_WORK
            )
        except np.exceptions.TooHardError:
            pair = self.take(np.array([item])), other.take(np.array([other_item]))
            return bool(touched(*pair[0].intervals(), *pair[1].intervals()).any())

    def _bytes(self, item: int) -> np.ndarray:
        shape = (*self.shapes[item].tolist(), int(self.lengths[item]))
        strides = (*self.strides[item].tolist(), 1)
        return view_of_address(int(self.starts[item]), shape, strides, np.dtype(np.uint8))


class _Map(NamedTuple):
    """A byte for each cell of the memory that some items span. No run begins or ends in a cell."""

    cells: np.ndarray
    offsets: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray
    """The items' views of `cells`."""

    @classmethod
    def of(cls, runs: _Runs) -> _Map | None:
        """A map of zeros, or None if it is better to sort the runs."""
        if not runs.are_many:
            return None
        labels, lows, highs = unions(runs.starts, runs.ends)
        offsets = runs.starts - (highs - np.cumsum(highs - lows))[labels]
        strides = runs.strides * (runs.shapes > 1)
        cell = np.gcd.reduce([offsets, runs.lengths, *strides.T], axis=None)
        count = (highs - lows).sum() // cell
        # Items that cover each other are marked again and again, though quickly within a run.
        marks = runs.nbytes / cell / _CELLS_IN_A_STORE
        if max(count, marks) > _CELLS_FOR_A_RUN * runs.counts.sum():
            return None
        axes = (runs.shapes > 1).any(axis=0)
        shapes = np.column_stack([runs.shapes[:, axes], runs.lengths // cell])
        strides = np.column_stack([strides[:, axes] // cell, np.ones_like(offsets)])
        return cls(np.zeros(count, np.uint8), offsets // cell, shapes, strides)

    def views(self, items: slice = slice(None)) -> Iterator[np.ndarray]:
        tables = (table[items].tolist() for table in (self.shapes, self.offsets, self.strides))
        for shape, offset, strides in zip(*tables, strict=True):
            yield np.ndarray(shape, np.uint8, self.cells, offset, strides)


def _collide(first: _Runs, second: _Runs) -> bool:
    first = first.take(touched(first.starts, first.ends, second.starts, second.ends))
    second = second.take(touched(second.starts, second.ends, first.starts, first.ends))
    items = range(len(first.starts)), range(len(second.starts))
    if len(items[0]) * len(items[1]) * _RUNS_FOR_A_PAIR < first.counts.sum() + second.counts.sum():
        return any(first.meets(i, second, j) for i, j in product(*items))
    both, count = _joined(first, second), len(first.starts)
    if first.are_many or second.are_many:
        owners, starts, ends = both.combs().intervals()
        mine = owners < count
        if not touched(starts[mine], ends[mine], starts[~mine], ends[~mine]).any():
            return False
    if (memory := _Map.of(both)) is None:
        # The total does not depend on which start goes with which end, and sorted ones are quick.
        starts, ends = map(np.sort, first.intervals())
        return bool(meetings(starts, ends, *second.intervals()).sum())
    for cells in memory.views(slice(count)):
        cells[...] = 1
    return any(cells.any() for cells in memory.views(slice(count, None)))


def _joined(*parts: _Runs) -> _Runs:
    starts, lengths, shapes, strides = zip(*parts, strict=True)
    return _Runs(
        np.concatenate(starts), np.concatenate(lengths), stacked(shapes, 1), stacked(strides, 0)
    )


def _crowded(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Which intervals meet another of the same set."""
    return meetings(starts, ends, starts, ends) > 1
