"""Measure the working tree beside its peers, and print tables.

python -m asv_bench.compare conv2d --only case=resnet_1x1 --only mode=tf32,float16
"""

import argparse
import re
import statistics
import sys
from collections import defaultdict

from asv_bench import suite, workers
from asv_bench.benchmarks import devices

_UNITS = {"seconds": ("µs", lambda seconds: f"{seconds * 1e6:.1f}")}


def table(name: str, figure: str, rows: dict[str, dict[str, float]]) -> str:
    """A row for each case, and a column for each device or peer."""
    unit, spelled = _UNITS.get(figure, (figure, "{:.3g}".format))
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    means = {
        column: statistics.geometric_mean(row[column] for row in rows.values())
        for column in columns
        if all(row.get(column) for row in rows.values())
    }
    lines = [[f"{name}, {unit}", *columns], ["---"] * (len(columns) + 1)]
    for case, row in [*rows.items(), ("geometric mean", means)]:
        lines.append([case, *(spelled(row[column]) if column in row else "" for column in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_tables(outcomes: workers.Outcomes, lineup: devices.Lineup) -> None:
    tables = defaultdict(lambda: defaultdict(dict))
    for (benchmark, params), outcome in outcomes.items():
        *case, column = params if len(params) > 1 else (*params, "host")
        if "device" in suite.classes()[benchmark].param_names and column in lineup:
            column = lineup[column].name
        for figure, value in outcome.figures.items():
            rows = tables[benchmark.removesuffix("Peers"), figure]
            rows[" ".join(map(str, case))][column] = value
    for (name, figure), rows in tables.items():
        print(f"\n{table(name, figure, rows)}")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help="a module of benchmarks/, or module.Class")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--compile-only", action="store_true", help="fill the kernel cache")
    suite.add_options(parser)
    arguments = parser.parse_args()
    arguments.bench += [rf"^{re.escape(topic)}\." for topic in arguments.topics]
    cases, complaints = suite.chosen(parser, arguments), []
    for lineup in devices.lineups(devices.listed()) or [{}]:
        for device in lineup.values():
            print(f"{device.name} is {device.hardware}", flush=True)
        outcomes, timed = {}, not arguments.compile_only
        with devices.using(lineup):
            for _, some in workers.measure(cases, jobs=arguments.jobs, timed=timed):
                outcomes |= some
        if timed:
            print_tables(outcomes, lineup)
        workers.print_skips(outcomes.values())
        complaints.append(workers.complaint(outcomes.values()))
    sys.exit("; ".join(filter(None, complaints)) or 0)


if __name__ == "__main__":
    main()
