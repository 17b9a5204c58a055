"""Clusters: the statements of a launch that depend on each other, and so share their groups.

One group runs a whole cluster. But if each row of a cluster needs only the same row of its other
statements, it is *aligned*, and groups share out its rows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dualk.fusion.costs import Costs, work_of
from dualk.fusion.statements import Form, Statement, View
from dualk.runtime.memory import Buffer

MOST_BUFFERS = 16
"""That a launch can reach, where one pointer does not reach them all."""
LONGEST = 2_000
"""The µs that a group may take for a cluster."""
_MOST_ALIGNED = 64
"""Statements. The test for alignment is made anew for each one that joins."""
_HIDDEN_IN_A_ROUND = 0.5
"""A round mostly waits for memory, so this share of its time comes free for work."""
_SLACK_IN_LAUNCHES = 1
_SLACK_IN_WORK = 0.7
"""A cluster may take this much longer than its chain of dependences forces it to. A short delay
is better than another launch, and a launch with much work has other clusters that hide one."""


@dataclass(slots=True, eq=False)
class Cluster:
    """Statements, with the totals that decide whether more may join."""

    members: list[int]
    """Their positions."""
    work: int
    time: float
    """In one group, apart from the least that its rounds take."""
    depth: int
    rows: int | None
    """None if its statements differ in that."""
    buffers: frozenset[Buffer]


class Clustering:
    """The clusters of one launch after another."""

    def __init__(self, statements: dict[int, Statement], costs: Costs, counts_buffers: bool):
        self.statements, self.costs = statements, costs
        self._counts_buffers = counts_buffers
        self._work = {position: work_of(each) for position, each in statements.items()}
        self._work_so_far = 0
        self.cluster_of: dict[int, Cluster] = {}
        """For each statement of the launch that is being filled."""
        self.round_of: dict[int, int] = {}
        """For each statement so far. It depends only on those of earlier rounds."""
        self._rounds = 0

    def start(self, positions: Iterable[int]) -> None:
        """Begin a launch, with statements that do not depend on each other."""
        self.cluster_of = {position: self._alone(position) for position in positions}
        self._work_so_far = sum(map(self._work.__getitem__, self.cluster_of))
        self._end_round(self.cluster_of)

    def clusters(self) -> list[Cluster]:
        return [*dict.fromkeys(self.cluster_of.values())]

    def one_for_each_cluster(self, positions: set[int]) -> set[int]:
        return {self.cluster_of[each].members[0] for each in positions}

    def whole(self) -> Cluster:
        """One cluster of all the statements."""
        whole = _totals([*map(self._alone, self.statements)], self._rounds)
        whole.members += self.statements
        return whole

    def admit(self, needs: dict[int, set[int]]) -> list[int]:
        """Add those of some statements that fit, and return them.

        Each needs some that are in the launch already. Statements that would end up in one cluster
        are taken all or none, since a launch must follow for any that is left. A few that do not
        fit should not keep out the rest, though, so the likely ones are tried again by themselves.
        """
        left, admitted = dict(needs), []
        self._work_so_far += sum(map(self._work.__getitem__, left))
        for is_tried in (None, self._keeps_rows, self._needs_one_cluster):
            tried = {p: n for p, n in left.items() if is_tried is None or is_tried(p, n)}
            for positions, clusters in self._connected(tried):
                if self._join(positions, clusters):
                    admitted += positions
                    for position in positions:
                        del left[position]
        self._work_so_far -= sum(map(self._work.__getitem__, left))
        self._end_round(admitted)
        return admitted

    def _end_round(self, positions: Collection[int]) -> None:
        self.round_of |= dict.fromkeys(positions, self._rounds)
        self._rounds += bool(positions)

    def _keeps_rows(self, position: int, needs: set[int]) -> bool:
        rows = self.statements[position].shape[0]
        return all(self.cluster_of[each].rows == rows for each in needs)

    def _needs_one_cluster(self, position: int, needs: set[int]) -> bool:
        return len({self.cluster_of[each] for each in needs}) == 1

    def _connected(self, needs: dict[int, set[int]]) -> Iterator[tuple[list[int], list[Cluster]]]:
        """The sets of new statements and of clusters that hang together."""
        needed = {p: [*dict.fromkeys(self.cluster_of[n] for n in needs[p])] for p in needs}
        users: dict[Cluster, list[int]] = {}
        for position, clusters in needed.items():
            for cluster in clusters:
                users.setdefault(cluster, []).append(position)
        while users:
            cluster, waiting = users.popitem()
            positions, clusters = [], [cluster]
            for position in waiting:
                if position in needed:
                    positions.append(position)
                    for cluster in needed.pop(position):
                        if cluster in users:
                            clusters.append(cluster)
                            waiting += users.pop(cluster)
            yield positions, clusters

    def _join(self, positions: list[int], clusters: list[Cluster]) -> bool:
        parts = sorted([*clusters, *map(self._alone, positions)], key=lambda c: -len(c.members))
        union = _totals(parts, max(cluster.depth for cluster in clusters) + 1)
        if len(union.buffers) > MOST_BUFFERS or not self._is_quick(union, parts):
            return False
        # The largest cluster takes in the others, so that a long chain is not copied at each link.
        largest = parts[0]
        moved = [each for part in parts[1:] for each in part.members]
        largest.members += moved
        self.cluster_of.update(dict.fromkeys(moved + positions, largest))
        largest.work, largest.time, largest.depth = union.work, union.time, union.depth
        largest.rows, largest.buffers = union.rows, union.buffers
        return True

    def _is_quick(self, union: Cluster, parts: list[Cluster]) -> bool:
        costs = self.costs
        slack = _SLACK_IN_LAUNCHES * costs.launch
        slack += _SLACK_IN_WORK * costs.on_all_units(self._work_so_far)
        allowed = slack + union.depth * (costs.statement + _HIDDEN_IN_A_ROUND * costs.round)
        if union.time <= allowed:
            return union.time + union.depth * costs.round <= LONGEST
        count = sum(len(part.members) for part in parts)
        if union.rows is None or count > _MOST_ALIGNED:
            return False
        # With a row or more for each compute unit, its work takes no longer than it must.
        delay = union.work / costs.rate / union.rows - costs.on_all_units(union.work)
        if count * costs.statement + max(delay, 0) > allowed:
            return False
        return is_aligned([self.statements[each] for part in parts for each in part.members])

    def _alone(self, position: int) -> Cluster:
        statement, work = self.statements[position], self._work[position]
        buffers = buffers_of(statement) if self._counts_buffers else frozenset()
        time = self.costs.in_one_group(work)
        return Cluster([position], work, time, 1, statement.shape[0], buffers)


def _totals(parts: Sequence[Cluster], depth: int) -> Cluster:
    """Those of their union, which is left without members."""
    rows = {part.rows for part in parts}
    return Cluster(
        [],
        sum(part.work for part in parts),
        sum(part.time for part in parts),
        depth,
        rows.pop() if len(rows) == 1 else None,
        frozenset().union(*(part.buffers for part in parts)),
    )


def buffers_of(statement: Statement) -> frozenset[Buffer]:
    return frozenset([view.buffer for view in (*statement.reads, *statement.outputs)])


def is_aligned(statements: Sequence[Statement]) -> bool:
    """Whether statements with equally many rows meet in memory only in the same row."""
    written = {view for statement in statements for view in statement.outputs}
    for_all_rows = {each.inputs[1] for each in statements if each.action is Form.PRODUCT}
    views = written.union(*(statement.reads for statement in statements))
    return all(
        written.isdisjoint(together)
        or (for_all_rows.isdisjoint(together) and _share_rows(together))
        for together in _overlapping(views)
    )


def _overlapping(views: Iterable[View]) -> Iterator[list[View]]:
    """The sets of views whose bounds hang together."""
    together: list[View] = []
    end = 0
    for view in sorted(views, key=lambda view: view.bounds):
        if together and view.bounds[0] >= end:
            yield together
            together = []
        together.append(view)
        end = max(end, view.bounds[1])
    yield together


def _share_rows(views: list[View]) -> bool:
    """Whether memory can be cut into one stretch for each row, which holds that row of them all."""
    if len(views) == 1:
        return True
    pitches = {view.strides[0] for view in views}
    firsts = [view.first_row.bounds for view in views]
    reach = max(high for _, high in firsts) - min(low for low, _ in firsts)
    return len(pitches) == 1 and reach <= abs(pitches.pop())
