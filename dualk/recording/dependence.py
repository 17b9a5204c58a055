"""Which recorded calls must wait for which, from the memory that they read and write.

Memory is cut into atoms at the edges of all the views. Calls are then taken in order, and each
stretch of atoms remembers its last writer, and the readers since. Many calls are remembered as one
node that waits for them all, so the graph grows as the calls do, however their views nest.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.combs import Combs, touched
from dualk.arrays.layout import tabulate
from dualk.arrays.overlap import Footprint, first_duplicates
from dualk.arrays.ragged import Ragged
from dualk.recording.entries import Entry

Operand = Array | Ragged
Stretch = tuple[int, int]
"""A first atom, and one past the last."""

_NOBODY = -1


class Graph:
    """The first nodes are the entries. Later ones are gates, which open when their waits end."""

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
    """`kinds` are equal for entries that can merge."""
    graph = Graph(len(entries))
    views, stretches, atoms = _locate(entries)
    memory = _Memory(atoms, graph)
    writers, readers, sums, claim = memory.writers, memory.readers, memory.sums, memory.claim
    wait = graph.edges.append
    leader = _NOBODY
    for node, entry in enumerate(entries):
        part = entry.part
        reads = [stretch for each in part.reads for stretch in stretches[views[each]]]
        writes = [
            (low, high, (views[each], kinds[node], part.series))
            for each in part.writes
            for low, high in stretches[views[each]]
        ]
        if entry.follows:
            if leader != _NOBODY:
                wait((leader, node, False))
            leader = node
        for low, high in reads:
            claim(low, high)
            if writers[low] != _NOBODY:
                wait((writers[low], node, False))
        for low, high, total in writes:
            claim(low, high)
            if readers[low] != _NOBODY:
                wait((readers[low], node, False))
            if writers[low] != _NOBODY:
                wait((writers[low], node, part.adds and sums[low] == total))
        # Only now, so that the call does not wait for itself.
        for low, high in reads:
            claim(low, high)
            readers[low] = graph.both(readers[low], node)
        for low, high, total in writes:
            claim(low, high)
            writers[low], readers[low], sums[low] = node, _NOBODY, total
    return graph


class _Memory:
    """Atoms in stretches. What is known of a stretch is kept at its first atom."""

    def __init__(self, atoms: int, graph: Graph):
        self.writers = [_NOBODY] * atoms
        self.readers = [_NOBODY] * atoms
        self.sums: list[Hashable] = [None] * atoms
        """The view that the writer wrote, and what a call must be to join in."""
        self._ends = list(range(1, atoms + 1))
        self._is_first = bytearray([True]) * (atoms + 1)
        self._graph = graph

    def claim(self, low: int, high: int) -> None:
        """Make these atoms one stretch, with the writers and readers of any of them."""
        if self._ends[low] == high and self._is_first[low]:
            return
        self._cut(low)
        self._cut(high)
        while (inner := self._ends[low]) < high:
            self.writers[low] = self._graph.both(self.writers[low], self.writers[inner])
            self.readers[low] = self._graph.both(self.readers[low], self.readers[inner])
            self.sums[low] = None
            self._ends[low] = self._ends[inner]
            self._is_first[inner] = False

    def _cut(self, atom: int) -> None:
        if not self._is_first[atom]:
            first = self._is_first.rfind(True, 0, atom)
            tables: list[list[Any]] = [self.writers, self.readers, self.sums, self._ends]
            for table in tables:
                table[atom] = table[first]
            self._ends[first] = atom
            self._is_first[atom] = True


def _locate(entries: Sequence[Entry]) -> tuple[dict[Operand, int], list[list[Stretch]], int]:
    """A number for each operand, equal for the same view; each view's stretches; and the atoms."""
    reads = [*chain.from_iterable(entry.part.reads for entry in entries)]
    writes = [*chain.from_iterable(entry.part.writes for entry in entries)]
    numbers: dict[Operand, int] = {}
    used = np.array([numbers.setdefault(each, len(numbers)) for each in reads + writes], np.int64)
    footprint, itemsizes = _footprint([*numbers])
    # Views are the same only if their elements have one size, too.
    twins = first_duplicates(footprint._replace(ranks=footprint.ranks * 32 + itemsizes))
    uses = np.bincount(twins[used], minlength=len(twins))
    is_written = np.bincount(twins[used[len(reads) :]], minlength=len(twins)) > 0

    views = np.flatnonzero((uses > 0) & footprint.shapes.all(axis=1))
    addresses, _, shapes, strides, _ = footprint.take(views)
    combs = Combs.of(addresses, shapes, strides, itemsizes[views])
    # What no call writes, such as most matrices, makes no call wait.
    written = combs.take(is_written[views])
    matters = touched(combs.starts, combs.ends, written.starts, written.ends)
    views = views[matters]
    owners, starts, ends = combs.take(matters).intervals(uses[views])
    edges, atoms = np.unique([starts, ends], return_inverse=True)
    stretches: list[list[Stretch]] = [[] for _ in twins]
    for view, low, high in zip(views[owners].tolist(), *atoms.reshape(2, -1).tolist(), strict=True):
        stretches[view].append((low, high))
    return dict(zip(numbers, twins.tolist(), strict=True)), stretches, len(edges)


def _footprint(operands: list[Operand]) -> tuple[Footprint, np.ndarray]:
    """With the size of each one's elements. A Ragged counts as all the bytes within its bounds."""
    rows = [
        (each.pointer.address, each.dtype.itemsize, each.shape, each.strides)
        if isinstance(each, Array)
        else (each.bounds[0], 1, (each.bounds[1] - each.bounds[0],), (1,))
        for each in operands
    ]
    addresses, itemsizes = (np.array([row[n] for row in rows], np.int64) for n in (0, 1))
    ranks, shapes = tabulate([row[2] for row in rows], padding=1)
    _, strides = tabulate([row[3] for row in rows], padding=0)
    return Footprint(addresses, ranks, shapes, strides, itemsize=1), itemsizes
