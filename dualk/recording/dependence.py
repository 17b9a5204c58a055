"""Which recorded calls must wait for which, from the memory that they read and write.

Memory is cut into *cells* at the edges of all the views. Calls are then taken in order, and each
*span* of neighbouring cells remembers its last writer, and the readers since. Many calls are
remembered as one *join node* that waits for them all, so the graph grows as the calls do, however
their views nest.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.combs import Combs, touched
from dualk.arrays.layout import Shape, tabulate
from dualk.arrays.overlap import Footprint, first_duplicates, isolated
from dualk.arrays.ragged import Ragged
from dualk.fusion.statements import View
from dualk.recording.entries import Entry

Operand = Array | Ragged | View
Span = tuple[int, int]
"""A first cell, and one past the last."""

_NOBODY = -1
_RUNS_FOR_A_LAUNCH = 20_000
"""Planning one more launch takes about as long as comparing this many runs of bytes."""


class Graph:
    """The dependence graph. Its first nodes are the entries, and the rest are join nodes."""

    def __init__(self, entries: int):
        self.entries = entries
        self.nodes = entries
        self.edges: list[tuple[int, int, bool]] = []
        """An earlier node, a later one, and whether the two may still merge. All the edges into a
        node come before those out of it."""

    def both(self, first: int, second: int) -> int:
        """A node that is done when two others are."""
        if first in (_NOBODY, second):
            return second
        if second == _NOBODY:
            return first
        self.edges += (first, self.nodes, False), (second, self.nodes, False)
        self.nodes += 1
        return self.nodes - 1


def dependences(entries: Sequence[Entry], kinds: Sequence[int]) -> Graph:
    """The graph of some entries, whose `kinds` are equal where they can merge."""
    graph = Graph(len(entries))
    views, spans, cells = _locate(entries)
    memory = _Memory(cells, graph)
    writers, readers, targets, claim = memory.writers, memory.readers, memory.targets, memory.claim
    wait = graph.edges.append
    leader = _NOBODY
    for node, entry in enumerate(entries):
        part = entry.part
        reads = [span for each in part.reads for span in spans[views[each]]]
        writes = [
            (low, high, (views[each], kinds[node]))
            for each in part.writes
            for low, high in spans[views[each]]
        ]
        if entry.is_ordered:
            if leader != _NOBODY:
                wait((leader, node, False))
            leader = node
        for low, high in reads:
            claim(low, high)
            if writers[low] != _NOBODY:
                wait((writers[low], node, False))
        for low, high, target in writes:
            claim(low, high)
            if readers[low] != _NOBODY:
                wait((readers[low], node, False))
            if writers[low] != _NOBODY:
                wait((writers[low], node, part.adds and targets[low] == target))
        # Only now, so that the call does not wait for itself.
        for low, high in reads:
            claim(low, high)
            readers[low] = graph.both(readers[low], node)
        for low, high, target in writes:
            claim(low, high)
            writers[low], readers[low], targets[low] = node, _NOBODY, target
    return graph


class _Memory:
    """The last writer and the readers of each span, which are kept at its first cell."""

    def __init__(self, cells: int, graph: Graph):
        self.writers = [_NOBODY] * cells
        self.readers = [_NOBODY] * cells
        self.targets: list[Hashable] = [None] * cells
        """The writer's view and kind. A call that adds may merge with it if it has both too."""
        self._ends = list(range(1, cells + 1))
        self._is_first = bytearray([True]) * (cells + 1)
        self._graph = graph

    def claim(self, low: int, high: int) -> None:
        """Make these cells one span, with the writers and readers of any of them."""
        if self._ends[low] == high and self._is_first[low]:
            return
        self._cut(low)
        self._cut(high)
        while (inner := self._ends[low]) < high:
            self.writers[low] = self._graph.both(self.writers[low], self.writers[inner])
            self.readers[low] = self._graph.both(self.readers[low], self.readers[inner])
            self.targets[low] = None
            self._ends[low] = self._ends[inner]
            self._is_first[inner] = False

    def _cut(self, cell: int) -> None:
        if not self._is_first[cell]:
            first = self._is_first.rfind(True, 0, cell)
            tables: list[list[Any]] = [self.writers, self.readers, self.targets, self._ends]
            for table in tables:
                table[cell] = table[first]
            self._ends[first] = cell
            self._is_first[cell] = True


def _locate(entries: Sequence[Entry]) -> tuple[dict[Operand, int], list[list[Span]], int]:
    """A number for each operand, equal for the same view; each view's spans; and the cells."""
    reads = [*chain.from_iterable(entry.part.reads for entry in entries)]
    writes = [*chain.from_iterable(entry.part.writes for entry in entries)]
    numbers: dict[Operand, int] = {}
    used = np.array([numbers.setdefault(each, len(numbers)) for each in reads + writes], np.int64)
    footprint, itemsizes = _footprint([*numbers])
    # Views are the same only if their elements have one size, too.
    duplicates = first_duplicates(footprint._replace(ranks=footprint.ranks * 32 + itemsizes))
    uses = np.bincount(duplicates[used], minlength=len(duplicates))
    is_written = np.bincount(duplicates[used[len(reads) :]], minlength=len(duplicates)) > 0

    views = np.flatnonzero((uses > 0) & footprint.shapes.all(axis=1))
    addresses, _, shapes, strides, _ = footprint.take(views)
    combs = Combs.of(addresses, shapes, strides, itemsizes[views])
    # What no call writes, such as most matrices, makes no call wait.
    written = combs.take(is_written[views])
    matters = touched(combs.starts, combs.ends, written.starts, written.ends)
    views, combs = views[matters], combs.take(matters)
    owners, starts, ends = combs.intervals(uses[views])
    # Combs of mixed pitches, as of diagonals beside columns, are listed as if they were solid.
    is_blurred = (combs.pitches[owners] > 0) & (ends - starts > combs.widths[owners])
    if blurred := int(is_blurred.sum()):
        alone = _alone(combs, footprint.take(views), itemsizes[views], blurred * _RUNS_FOR_A_LAUNCH)
        # For such a view, its first byte can stand for them all.
        ends, pitches = np.where(alone, combs.starts + 1, combs.ends), combs.pitches * ~alone
        owners, starts, ends = combs._replace(ends=ends, pitches=pitches).intervals(uses[views])
    edges, cells = np.unique([starts, ends], return_inverse=True)
    spans: list[list[Span]] = [[] for _ in duplicates]
    for view, low, high in zip(views[owners].tolist(), *cells.reshape(2, -1).tolist(), strict=True):
        spans[view].append((low, high))
    return dict(zip(numbers, duplicates.tolist(), strict=True)), spans, len(edges)


def _alone(combs: Combs, views: Footprint, itemsizes: np.ndarray, most_runs: int) -> np.ndarray:
    """Which views with gaps meet no other view, apart from solid ones that contain them."""
    gapped = combs.take(combs.pitches > 0)
    edges = np.stack([combs.starts, combs.ends])
    cuts_one = touched(edges, edges, gapped.starts, gapped.ends).any(axis=0)
    compared = np.flatnonzero((combs.pitches > 0) | cuts_one)
    alone = np.zeros(len(itemsizes), bool)
    alone[compared] = isolated(views.in_bytes(itemsizes).take(compared), most_runs)
    return np.asarray(alone & (combs.pitches > 0))


def _footprint(operands: list[Operand]) -> tuple[Footprint, np.ndarray]:
    """The operands' views and element sizes. A Ragged counts as all the bytes within its bounds."""
    rows = [*map(_outline, operands)]
    addresses, itemsizes = (np.array([row[n] for row in rows], np.int64) for n in (0, 1))
    ranks, shapes = tabulate([row[2] for row in rows], padding=1)
    _, strides = tabulate([row[3] for row in rows], padding=0)
    return Footprint(addresses, ranks, shapes, strides, itemsize=1), itemsizes


def _outline(operand: Operand) -> tuple[int, int, Shape, Shape]:
    """Its address, element size, shape and strides."""
    if isinstance(operand, Ragged):
        return operand.bounds[0], 1, (operand.bounds[1] - operand.bounds[0],), (1,)
    shape: Shape = operand.shape
    strides: Shape = operand.strides
    if isinstance(operand, Array):
        return operand.pointer.address, operand.dtype.itemsize, shape, strides
    if operand.pick:
        shape, strides = (operand.pick.count, *shape), (operand.pick.pitch, *strides)
    return operand.address, operand.dtype.itemsize, shape, strides
