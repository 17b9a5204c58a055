"""An order for recorded calls that puts like ones together.

Each batch is all the ready calls of one kind. The kind is chosen by these rules, in order:

1. One that has no calls left to wait for. A call that merges with nothing is such a kind.
2. That of the ready call with the longest chain behind it; the others can wait for company.
3. Host functions, which so make the fewest round trips.

Statements are all of one kind. Their batch also takes those that wait only for it, if they fit in
its clusters.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from dualk.fusion.clusters import Clustering
from dualk.recording.dependence import Graph, dependences
from dualk.recording.entries import Entry

Order = Sequence[tuple[int, list[int]]]
"""Each batch's dependence level, and the positions of its entries in ascending order."""

_ON_HOST, _FUSED = 0, 1
_MOST_NEEDS = 64
"""A statement that waits for more clusters than this is left for the next launch."""


def batches(
    entries: Sequence[Entry], clustering: Clustering | None = None
) -> Iterator[tuple[int, list[int]]]:
    """The items of an Order. As a batch of statements is yielded, `clustering` has its clusters."""
    numbers: dict[Hashable, int] = {None: _ON_HOST, "statements": _FUSED}
    statements = clustering.statements if clustering else {}
    kinds = [
        _FUSED
        if position in statements
        else numbers.setdefault(_kind(entry, position), len(numbers))
        for position, entry in enumerate(entries)
    ]
    return iter(_Scheduler(dependences(entries, kinds), kinds, clustering).next_batch, (0, []))


def _kind(entry: Entry, position: int) -> Hashable:
    kind = entry.part.kind
    if kind is None or entry.part.is_large:
        return None if entry.is_host_function else position
    return type(kind), kind


class _Scheduler:
    def __init__(self, graph: Graph, kinds: Sequence[int], clustering: Clustering | None):
        self._kinds, self._clustering = kinds, clustering
        self._waits = [0] * graph.nodes
        self._heights = heights = [0] * graph.nodes
        self._after: defaultdict[int, list[int]] = defaultdict(list)
        self._beside: defaultdict[int, list[int]] = defaultdict(list)
        """Calls that may be in a node's own batch."""
        for earlier, later, may_merge in reversed(graph.edges):
            self._waits[later] += 1
            (self._beside if may_merge else self._after)[earlier].append(later)
            height = heights[later] + (later < graph.entries and not may_merge)
            if height > heights[earlier]:
                heights[earlier] = height
        self._levels = [0] * graph.nodes
        """For each node, the lowest level that its ended waits allow."""
        self._woken: list[int] = []
        """The nodes that have waited for the batch being made."""
        self._left = Counter(kinds)
        self._ready: defaultdict[int, list[int]] = defaultdict(list)
        self._complete: deque[int] = deque()
        self._tallest: list[tuple[int, int]] = []
        self._is_done = [False] * graph.entries
        for node in range(graph.entries):
            if not self._waits[node]:
                self._offer(node)

    def next_batch(self) -> tuple[int, list[int]]:
        kind = self._next_kind()
        batch = self._ready.pop(kind, [])
        if kind == _FUSED and self._clustering:
            ready = self._fuse(batch, self._clustering)
        else:
            ready = self._merge(batch, kind)
        self._left[kind] -= len(batch)
        for later in ready:
            self._offer(later)
        levels = self._levels
        level = max(map(levels.__getitem__, batch), default=0)
        for node in self._woken:
            if levels[node] <= level:
                levels[node] = level + 1
        self._woken = []
        return level, sorted(batch)

    def _merge(self, batch: list[int], kind: int) -> list[int]:
        """Extend a batch by the calls that may join it. Returns the others that it makes ready."""
        ready: list[int] = []
        # Host functions run one by one, so what waits for them alone can come along.
        joining = self._after if kind == _ON_HOST else self._beside
        for node in batch:
            self._is_done[node] = True
            for later in self._released(joining.pop(node, ())):
                (batch if self._kinds[later] == kind else ready).append(later)
        return ready + self._released([each for n in batch for each in self._after.pop(n, ())])

    def _fuse(self, batch: list[int], clustering: Clustering) -> list[int]:
        """As `_merge`, for statements. They join in rounds, one for each depth."""
        clustering.start(batch)
        needs: defaultdict[int, set[int]] = defaultdict(set)
        ready, admitted = [], [*batch]
        while admitted:
            candidates = {}
            for node in admitted:
                self._is_done[node] = True
                needs[node] = {node}
            # Join nodes are appended as their waits end, and pass on what they needed.
            for node in admitted:
                passed = needs.pop(node)
                if 1 < len(passed) <= _MOST_NEEDS:
                    passed = clustering.one_for_each_cluster(passed)
                for later in self._after.pop(node, ()):
                    if len(needs[later]) <= _MOST_NEEDS:
                        needs[later] |= passed
                    if node >= len(self._kinds):
                        self._levels[later] = max(self._levels[later], self._levels[node])
                    self._woken.append(later)
                    self._waits[later] -= 1
                    if self._waits[later]:
                        continue
                    if later >= len(self._kinds):
                        admitted.append(later)
                    elif self._kinds[later] == _FUSED and len(needs[later]) <= _MOST_NEEDS:
                        candidates[later] = needs.pop(later)
                    else:
                        ready.append(later)
            admitted = clustering.admit(candidates)
            ready += candidates.keys() - admitted
            batch += admitted
        return ready

    def _next_kind(self) -> int:
        while self._complete:
            if (kind := self._complete.popleft()) in self._ready:
                return kind
        while self._tallest:
            if not self._is_done[node := heapq.heappop(self._tallest)[1]]:
                return self._kinds[node]
        return _ON_HOST

    def _offer(self, node: int) -> None:
        kind = self._kinds[node]
        self._ready[kind].append(node)
        if kind != _ON_HOST:
            heapq.heappush(self._tallest, (-self._heights[node], node))
            if len(self._ready[kind]) == self._left[kind]:
                self._complete.append(kind)

    def _released(self, followers: Sequence[int]) -> list[int]:
        """The calls that are ready once each follower has one wait less.

        A follower may be a join node, which stands for its own followers.
        """
        calls, followers = [], list(followers)
        for node in followers:
            self._waits[node] -= 1
            if self._waits[node]:
                continue
            if node < len(self._kinds):
                calls.append(node)
            else:
                for later in self._after.pop(node, ()):
                    self._levels[later] = max(self._levels[later], self._levels[node])
                    followers.append(later)
        self._woken += followers
        return calls
