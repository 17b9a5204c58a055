"""Runs many cases of the fuzzer, and counts them. A case that fails prints its own command."""

import argparse
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import dualk
from dualk.runtime import kernel_cache
from tests.fuzz.cases import Skipped, run_case
from tests.fuzz.draw import FAMILY, SUBJECTS, subject_of

FAILED, SKIPPED = "FAILED", "skipped"
_MOST_FAILURES = 3
"""In one family, whose other cases would mostly fail in the same way."""


def run_family(options, deadline, family):
    device, counts = dualk.device(options.device), Counter()
    compiled, start = kernel_cache.compiled, kernel_cache.compilations.seconds

    def compiled_in_time(key, compile_kernel, afresh=False):
        spent = kernel_cache.compilations.seconds - start
        if spent >= options.compile_seconds and not kernel_cache.holds(key):
            raise Skipped("it needs a compile")
        return compiled(key, compile_kernel, afresh)

    with mock.patch.object(kernel_cache, "compiled", compiled_in_time):
        for number in range(family * FAMILY, family * FAMILY + options.each):
            if time.time() > deadline or counts[FAILED] == _MOST_FAILURES:
                break
            if options.verbose:
                print("case", number, flush=True)
            try:
                counts[run_case(number, device, options.variant)] += 1
            except Skipped:
                counts[SKIPPED] += 1
            except Exception:
                print(traceback.format_exc(), flush=True)
                counts[FAILED] += 1
    return counts


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--device", help="by default the best")
    add("--case", type=int, help="run only the case of this number")
    add("--only", nargs="+", choices=SUBJECTS, default=SUBJECTS, help="only these ops' families")
    add("--variant", help="only the calls that this variant supports, and with it")
    add("--first", type=int, default=0, help="the first family")
    add("--families", type=int, default=40, help="how many (default 40)")
    add("--each", type=int, default=250, help=f"cases of a family, up to {FAMILY} (default 250)")
    add("--jobs", type=int, default=1, help="processes")
    add("--seconds", type=float, default=float("inf"), help="stop after this long")
    add(
        "--compile-seconds",
        type=float,
        default=float("inf"),
        help="once a family has compiled for this long, skip its cases that need a new kernel",
    )
    add("--verbose", action="store_true", help="name each case first, to find a crash or a hang")
    options = parser.parse_args()
    if not 0 < options.each <= FAMILY:
        parser.error(f"--each must be from 1 to {FAMILY}")
    return options


def main():
    options = parse()
    if options.case is not None:
        print(run_case(options.case, dualk.device(options.device), options.variant), "passed")
        return 0
    families = range(options.first, options.first + options.families)
    families = [family for family in families if subject_of(family) in options.only]
    run, counts = partial(run_family, options, time.time() + options.seconds), Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for family, counted in zip(families, pool.map(run, families), strict=True):
            counts += counted
            if counted:
                print(
                    f"family {family}, {subject_of(family)}: {passed(counted)} passed", flush=True
                )
    for name, count in sorted(counts.items()):
        print(f"{count:9,} {name}")
    print(f"{passed(counts):9,} passed on {dualk.device(options.device)!r}")
    return 1 if counts[FAILED] or not passed(counts) else 0


def passed(counts):
    return counts.total() - counts[FAILED] - counts[SKIPPED]


if __name__ == "__main__":
    # Workers find their function by its module's name, and they do not import a `__main__`.
    from tests.fuzz.__main__ import main

    sys.exit(main())
