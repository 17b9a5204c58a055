"""asv's files of results: one for each machine, commit and Python."""

import io
import itertools
import json
import math
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asv_bench.suite import Case, classes, figures_of
from asv_bench.workers import ROOT, Outcomes

RESULTS = ROOT / "asv_bench/results"
_COLUMNS = ["result", "params", "version"]


def _write(file: Path, content: dict[str, Any], indent: int | None = None) -> None:
    """Whole or not at all, since a run may be killed at any time."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(content, indent=indent) + "\n")
    draft.replace(file)


def describe_suite(results: Path) -> None:
    """Write benchmarks.json, which asv needs to read results. `asv run` writes it too."""
    from asv_runner.discovery import list_benchmarks

    listing = io.StringIO()
    list_benchmarks(str(ROOT / "asv_bench/benchmarks"), listing)
    benchmarks = {each["name"]: each for each in json.loads(listing.getvalue())}
    _write(results / "benchmarks.json", benchmarks | {"version": 2}, indent=1)


def values_in(run: dict[str, Any]) -> Iterator[tuple[Case, str, float | None]]:
    """Each case, figure and value that is still current. NaN was skipped, and None failed."""
    for name, row in run["results"].items():
        columns = dict(zip(run["result_columns"], row, strict=False))
        benchmark, _, figure = name.partition(".track_")
        if benchmark in classes() and columns["version"] == classes()[benchmark].version:
            current = itertools.product(*classes()[benchmark].params)
            by_spelling = {tuple(map(repr, params)): params for params in current}
            spellings = itertools.product(*columns["params"])
            for spelling, value in zip(spellings, columns["result"] or (), strict=False):
                if spelling in by_spelling:
                    yield Case(benchmark, by_spelling[spelling]), figure, value


class Run:
    """One commit's results on one machine. It keeps those that were saved before."""

    def __init__(self, results: Path, machine: str, commit: str, date: int, versions: dict):
        python = "{}.{}".format(*platform.python_version_tuple())
        self._file = results / machine / f"{commit[:8]}-existing-py{python}.json"
        self._run = {
            "version": 2,
            "commit_hash": commit,
            "date": date * 1000,
            "env_name": f"existing-py{python}",
            "python": python,
            "params": {"machine": machine, "python": python},
            "requirements": versions,
            "result_columns": _COLUMNS,
            "results": {},
        }
        before = json.loads(self._file.read_text()) if self._file.exists() else self._run
        self._values = {(case, figure): value for case, figure, value in values_in(before)}

    def add(self, outcomes: Outcomes) -> None:
        for case, outcome in outcomes.items():
            for figure in () if outcome.skipped else figures_of(case.benchmark):
                value = outcome.figures.get(figure)
                self._values[case, figure] = value and float(f"{value:.5g}")
        for name, figure in sorted({(case.benchmark, figure) for case, figure in self._values}):
            benchmark = classes()[name]
            cases = (Case(name, params) for params in itertools.product(*benchmark.params))
            self._run["results"][f"{name}.track_{figure}"] = [
                [self._values.get((case, figure), math.nan) for case in cases],
                [list(map(repr, axis)) for axis in benchmark.params],
                benchmark.version,
            ]
        if self._values:
            _write(self._file, self._run)
            # Without this file, asv ignores a machine's results.
            if not (file := self._file.with_name("machine.json")).exists():
                _write(file, {"machine": file.parent.name, "version": 1})
