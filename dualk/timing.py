"""The one way of timing: many calls back to back, a wait, and the median of several such runs.

It imports nothing of dualk's, so that the benchmarks can time old commits with it too.
"""

import statistics
import timeit
from collections.abc import Callable

Run = Callable[[], object]
Prepare = Callable[[int], Run]
"""Given n, returns a function that makes n calls and waits until they are done."""

_RUN_SECONDS = 0.004
"""Long enough to hide the cost of starting and of waiting."""
_SETTLED = 1.05
"""A median that is further than this above the fastest run was disturbed."""


def seconds_per_call(
    prepare: Prepare, *, runs: int = 5, most_calls: int = 500, patience: float = 0
) -> float:
    """The median time of a call. The first run of anything is a warm-up, and does not count.

    While the runs disagree, more are taken for `patience` seconds, and the lowest median wins.
    """
    run = prepare(1)
    run()
    fastest = timeit.timeit(run, number=1)
    times = [fastest]
    calls = min(int(_RUN_SECONDS / fastest), most_calls) or 1
    if calls > 1:
        run, times = prepare(calls), []
        run()
    times += timeit.repeat(run, number=1, repeat=runs - len(times))
    median = statistics.median(times)
    while patience > 0 and median > _SETTLED * min(fastest * calls, *times):
        fastest = min(fastest, min(times) / calls)
        times = timeit.repeat(run, number=1, repeat=runs)
        median = min(median, statistics.median(times))
        patience -= sum(times)
    return median / calls


def back_to_back(call: Run, wait: Run = lambda: None) -> Prepare:
    """For work that is not recorded: the host makes each call."""

    def prepare(calls: int) -> Run:
        def run() -> None:
            for _ in range(calls):
                call()
            wait()

        return run

    return prepare
