"""Measure topics of the benchmarks in one process, peers and ceilings too, and print tables.

python -m asv_bench.compare ceilings multi_gemv
"""

import argparse
import importlib
import os
import statistics
from collections import defaultdict
from typing import Any

import dualk
from asv_bench.benchmarks.common import Timed

Results = dict[tuple[Any, ...], float]


def table(name: str, results: Results) -> str:
    """Microseconds: a row for each case, and a column for each device or peer."""
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for params, seconds in results.items():
        *case, column = params if len(params) > 1 else (*params, "time")
        rows[" ".join(map(str, case))][column] = seconds * 1e6
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    means = {
        column: statistics.geometric_mean(row[column] for row in rows.values())
        for column in columns
        if all(column in row for row in rows.values())
    }
    lines = [[f"{name}, µs", *columns], ["---"] * (len(columns) + 1)]
    for case, row in [*rows.items(), ("geometric mean", means)]:
        lines.append([case, *(f"{row[column]:.1f}" if column in row else "" for column in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="+", help="a module of benchmarks/, or module.Class")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if not arguments.no_peers:
        os.environ["DUALK_BENCH_PEERS"] = "1"
    print(*dualk.devices(), sep="\n")
    for topic in arguments.topics:
        module_name, _, wanted = topic.partition(".")
        module = importlib.import_module(f"asv_bench.benchmarks.{module_name}")
        for name, benchmark in vars(module).items():
            is_timed = isinstance(benchmark, type) and Timed in benchmark.__mro__[1:]
            if is_timed and wanted in ("", name) and (results := benchmark().measure_all()):
                print(f"\n{table(name, results)}", flush=True)


if __name__ == "__main__":
    main()
