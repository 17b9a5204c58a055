"""Measuring cases in a few long-lived processes, where asv starts one for each class.

With several, they first rehearse side by side: they import, compile, and work out references.
Then they take turns, so that each timing has the machine to itself.
"""

import gc
import multiprocessing
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path

import scipy.linalg  # noqa: F401  It has a BLAS of its own, which a limit reaches only once loaded.
from threadpoolctl import threadpool_limits

from asv_bench.benchmarks import libraries
from asv_bench.benchmarks.common import Outcome
from asv_bench.suite import Case, classes, unit_of

ROOT = Path(__file__).resolve().parent.parent

Group = tuple[Case, ...]
"""dualk and its peers meet a case in one process, and within seconds of each other."""
Outcomes = dict[Case, Outcome]


def measure(
    cases: Sequence[Case], trees: Sequence[Path] = (ROOT,), jobs: int = 1, timed: bool = True
) -> Iterator[tuple[Path, Outcomes]]:
    """The outcomes for the dualk in each source tree, a group of cases at a time.

    Each case's figures are printed as it ends. Unless `timed`, the outcomes are the rehearsal's.
    """
    groups, rehearsed = _grouped(cases), jobs > 1 or not timed
    crew_size = min(max(jobs // len(trees), 1), len(groups))
    for start in range(0, len(trees), jobs):
        workers = [_Worker(tree) for tree in trees[start:][:jobs] for _ in range(crew_size)]
        try:
            # The commits meet a case one after another, so a machine's drift hits all alike.
            owners = {(worker.tree, group): worker for group in groups for worker in workers}
            for worker, group, outcomes in _rehearse(workers, groups) if rehearsed else ():
                owners[worker.tree, group] = worker
                if not timed:
                    yield worker.tree, outcomes
            for (tree, group), worker in owners.items() if timed else ():
                yield tree, {case: worker.measure(case) for case in group}
        finally:
            for worker in workers:
                worker.stop()


def complaint(outcomes: Iterable[Outcome]) -> str | None:
    """Why a run with these outcomes is no success, for `sys.exit`."""
    outcomes = list(outcomes)
    if failed := sum(bool(outcome.failure) for outcome in outcomes):
        return f"{failed} of {len(outcomes)} cases failed"
    if not any(outcome.figures for outcome in outcomes):
        return "nothing was measured"
    return None


def print_skips(outcomes: Iterable[Outcome]) -> None:
    for reason, count in Counter(each.skipped for each in outcomes if each.skipped).items():
        print(f"skipped {count}: {reason}")


def _grouped(cases: Sequence[Case]) -> list[Group]:
    groups = defaultdict(list)
    for case in cases:
        company = classes()[case.benchmark]().company(*case.params)
        groups[_topic(case), case.params[0], company].append(case)
    return list(map(tuple, groups.values()))


def _topic(case: Case) -> tuple[str, str]:
    return case.benchmark.split(".")[0], classes()[case.benchmark].op


def _rehearse(
    workers: list["_Worker"], groups: list[Group]
) -> Iterator[tuple["_Worker", Group, Outcomes]]:
    """Each takes the next group when it is free. Yields who took which, as each ends."""
    seen: Counter = Counter()

    def turn(group: Group) -> int:
        """The topics alternate, or all workers would compile the same kernels at once."""
        seen[_topic(group[0])] += 1
        is_slow = any(classes()[case.benchmark].slow_to_prepare for case in group)
        return 0 if is_slow else seen[_topic(group[0])]

    order, start = sorted(groups, key=turn), time.perf_counter()
    waiting = {worker.tree: deque(order) for worker in workers}
    busy, free = {}, workers
    while free:
        for worker in free:
            if waiting[worker.tree]:
                worker.begin(waiting[worker.tree].popleft(), rehearsal=True)
                busy[worker.connection] = worker
        free = [busy.pop(connection) for connection in wait(busy)] if busy else []
        for worker in free:
            outcomes, first = worker.finish(), worker.group[0]
            count = sum(bool(outcome.figures) for outcome in outcomes.values())
            what = f"{first.benchmark} {first.params[0]}: {count} of {len(outcomes)} rehearsed"
            _progress(worker.began, what)
            yield worker, worker.group, outcomes
    _progress(start, "the whole rehearsal")


def _progress(since: float, what: str) -> None:
    print(f"{time.perf_counter() - since:5.1f} s  {what}", file=sys.stderr, flush=True)


def _spelled(case: Case, figure: str, value: float) -> str:
    if figure == "seconds":
        return f"{value * 1e6:,.1f} µs"
    unit = unit_of(case.benchmark, figure)
    return f"{value:.3g} {unit}" if figure in unit else f"{figure} {value:.3g} {unit}"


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

    def measure(self, case: Case) -> Outcome:
        self.begin((case,), rehearsal=False)
        outcome = self.finish()[case]
        if figures := [_spelled(case, *each) for each in outcome.figures.items()]:
            commit = [] if self.tree == ROOT else [self.tree.name[:8]]
            name = " ".join(map(str, [*commit, case.benchmark, *case.params]))
            _progress(self.began, f"{name}: {', '.join(figures)}")
        return outcome

    def begin(self, group: Group, rehearsal: bool) -> None:
        self.group, self.began = group, time.perf_counter()
        self.connection.send((group, rehearsal))

    def finish(self) -> Outcomes:
        try:
            outcomes = self.connection.recv()
        except (EOFError, ConnectionError):
            outcomes = dict.fromkeys(self.group, Outcome({}, failure="the process died"))
            self.stop()
            self._start()
        for case, outcome in outcomes.items():
            if outcome.failure:
                _progress(self.began, f"{case} failed: {outcome.failure}")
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
        # Side by side, the workers' BLAS threads would spin against each other for minutes.
        with threadpool_limits(1 if rehearsal else None, "blas"):
            outcomes = {case: classes()[case.benchmark]().attempt(*case.params) for case in group}
        libraries.release_memory()
        connection.send(outcomes)
