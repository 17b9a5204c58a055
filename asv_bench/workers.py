"""Measuring cases in a few long-lived processes, where asv starts one for each class.

With several, they first rehearse side by side: they import, compile, and work out references.
Then they take turns, so that each timing has the machine to itself.
"""

import gc
import multiprocessing
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path

from asv_bench.benchmarks import libraries
from asv_bench.benchmarks.common import Outcome
from asv_bench.suite import Case, classes

ROOT = Path(__file__).resolve().parent.parent

Group = tuple[Case, ...]
"""dualk and its peers meet a case in one process, and within seconds of each other."""
Outcomes = dict[Case, Outcome]


def measure(
    cases: Sequence[Case], trees: Sequence[Path] = (ROOT,), jobs: int = 1, timed: bool = True
) -> Iterator[tuple[Path, Outcomes]]:
    """The outcomes for the dualk in each source tree, a group of cases at a time."""
    groups = _grouped(cases)
    crew_size = min(max(jobs // len(trees), 1), len(groups))
    for start in range(0, len(trees), jobs):
        workers = [_Worker(tree) for tree in trees[start:][:jobs] for _ in range(crew_size)]
        try:
            # The commits meet a case one after another, so a machine's drift hits all alike.
            owners = {(worker.tree, group): worker for group in groups for worker in workers}
            if jobs > 1 or not timed:
                owners |= _rehearse(workers, groups)
            for (tree, group), worker in owners.items() if timed else ():
                worker.begin(group, rehearsal=False)
                yield tree, worker.finish()
        finally:
            for worker in workers:
                worker.stop()


def _grouped(cases: Sequence[Case]) -> list[Group]:
    groups = defaultdict(list)
    for case in cases:
        company = classes()[case.benchmark]().company(*case.params)
        groups[_topic(case), case.params[0], company].append(case)
    return list(map(tuple, groups.values()))


def _topic(case: Case) -> tuple[str, str]:
    return case.benchmark.split(".")[0], classes()[case.benchmark].op


def _rehearse(workers: list["_Worker"], groups: list[Group]) -> dict[tuple[Path, Group], "_Worker"]:
    """Each takes the next group when it is free. Returns who took which."""
    seen: Counter = Counter()

    def turn(group: Group) -> int:
        """The topics alternate, or all workers would compile the same kernels at once."""
        seen[_topic(group[0])] += 1
        is_slow = any(classes()[case.benchmark].slow_to_prepare for case in group)
        return 0 if is_slow else seen[_topic(group[0])]

    order, start = sorted(groups, key=turn), time.perf_counter()
    waiting = {worker.tree: deque(order) for worker in workers}
    owners, busy, free = {}, {}, workers
    while free:
        for worker in free:
            if waiting[worker.tree]:
                group = waiting[worker.tree].popleft()
                worker.begin(group, rehearsal=True)
                owners[worker.tree, group] = busy[worker.connection] = worker
        free = [busy.pop(connection) for connection in wait(busy)] if busy else []
        for worker in free:
            worker.finish()
    print(f"{time.perf_counter() - start:5.1f} s  the whole rehearsal", file=sys.stderr)
    return owners


class _Worker:
    """A process that imports dualk from `tree`."""

    def __init__(self, tree: Path):
        self.tree = tree
        self._start()

    def _start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=[theirs])
        # A spawned process takes over its parent's path.
        sys.path.insert(0, str(self.tree))
        try:
            self._process.start()
        finally:
            del sys.path[0]
            theirs.close()

    def begin(self, group: Group, rehearsal: bool) -> None:
        self._task, self._began = (group, rehearsal), time.perf_counter()
        self.connection.send(self._task)

    def finish(self) -> Outcomes:
        group, rehearsal = self._task
        try:
            outcomes = self.connection.recv()
        except (EOFError, ConnectionError):
            outcomes = dict.fromkeys(group, Outcome({}, failure="the process died"))
            self.stop()
            self._start()
        count = sum(bool(outcome.figures) for outcome in outcomes.values())
        lines = [
            f"{time.perf_counter() - self._began:5.1f} s  {group[0].benchmark} {group[0].params[0]}"
            f": {count} of {len(group)} {'rehearsed' if rehearsal else 'measured'}",
            *(f"{case} failed: {each.failure}" for case, each in outcomes.items() if each.failure),
        ]
        print(*lines, sep="\n", file=sys.stderr)
        return outcomes

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(connection: Connection) -> None:
    while True:
        group, rehearsal = connection.recv()
        if libraries.rehearsing and not rehearsal:
            # The compilers leave millions of objects, which each collection would walk.
            gc.freeze()
        libraries.rehearsing = rehearsal
        outcomes = {case: classes()[case.benchmark]().attempt(*case.params) for case in group}
        libraries.release_memory()
        connection.send(outcomes)
