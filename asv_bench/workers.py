"""Measuring cases in a few long-lived processes, where asv starts one for each class.

With several, they first rehearse side by side: they import, compile, and work out references.
Then they take turns, so that each timing has the machine to itself.
"""

import gc
import multiprocessing
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from asv_bench.benchmarks import libraries
from asv_bench.benchmarks.common import Outcome
from asv_bench.suite import Case, classes

ROOT = Path(__file__).resolve().parent.parent

Outcomes = dict[Case, Outcome]


def measure(
    cases: Sequence[Case], trees: Sequence[Path] = (ROOT,), jobs: int = 1, timed: bool = True
) -> Iterator[tuple[Path, Outcomes]]:
    """The outcomes for the dualk in each source tree, a few cases at a time."""
    groups = _grouped(cases)
    crew_size = min(max(jobs // len(trees), 1), len(groups))
    for start in range(0, len(trees), jobs):
        crews = {tree: [_Worker(tree) for _ in range(crew_size)] for tree in trees[start:][:jobs]}
        try:
            if jobs > 1 or not timed:
                _rehearse(list(crews.values()), groups)
            for tree, crew in crews.items() if timed else ():
                for index, group in enumerate(groups):
                    yield tree, crew[index % crew_size].measure(group)
        finally:
            for worker in (worker for crew in crews.values() for worker in crew):
                worker.stop()


def _grouped(cases: Sequence[Case]) -> list[list[Case]]:
    """dualk and its peers meet a case in one process, and within seconds of each other."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.benchmark.split(".")[0], classes()[case.benchmark].op, case.params[0]] += [case]
    return list(groups.values())


def _rehearse(crews: list[list["_Worker"]], groups: list[list[Case]]) -> None:
    start, rehearsals = time.perf_counter(), []
    for crew in crews:
        for index, worker in enumerate(crew):
            share = groups[index :: len(crew)]
            # Each starts with another topic, or all would compile the same kernels at once.
            first = len(rehearsals) % len(share)
            rehearsals.append(worker.submit(_rehearse_here, share[first:] + share[:first]))
    wait(rehearsals)
    print(f"{time.perf_counter() - start:5.1f} s  rehearsal", file=sys.stderr)


class _Worker:
    def __init__(self, tree: Path):
        self._tree = tree
        self._start()

    def _start(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        # The process starts at the first task, and takes over this path.
        sys.path.insert(0, str(self._tree))
        try:
            self.submit(int)
        finally:
            del sys.path[0]

    def submit(self, *task: object) -> Future:
        return self._pool.submit(*task)

    def measure(self, group: list[Case]) -> Outcomes:
        start = time.perf_counter()
        try:
            outcomes = self.submit(_measure_here, group).result()
        except BrokenProcessPool:
            self._start()
            outcomes = dict.fromkeys(group, Outcome({}, failure="the process died"))
        _report(outcomes, time.perf_counter() - start)
        _report_failures(outcomes)
        return outcomes

    def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _report(outcomes: Outcomes, seconds: float) -> None:
    first, measured = next(iter(outcomes)), sum(bool(each.figures) for each in outcomes.values())
    line = f"{first.benchmark} {first.params[0]}: {measured} of {len(outcomes)} measured"
    print(f"{seconds:5.1f} s  {line}", file=sys.stderr)


def _report_failures(outcomes: Outcomes) -> None:
    for case, outcome in outcomes.items():
        if outcome.failure:
            print(f"{case} failed: {outcome.failure}", file=sys.stderr)


def _measure_here(group: list[Case]) -> Outcomes:
    outcomes = {case: classes()[case.benchmark]().attempt(*case.params) for case in group}
    libraries.release_memory()
    return outcomes


def _rehearse_here(groups: list[list[Case]]) -> None:
    libraries.rehearsing = True
    for group in groups:
        _report_failures(_measure_here(group))
    libraries.rehearsing = False
    # The compilers leave millions of objects, which each collection would walk.
    gc.collect()
    gc.freeze()
