"""The benchmarks by name, and choosing among their cases."""

import argparse
import importlib
import inspect
import itertools
import os
import pkgutil
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from asv_bench import benchmarks
from asv_bench.benchmarks import devices
from asv_bench.benchmarks.common import Benchmark

_FIRST_TOPICS = "ceilings", "multi_gemv", "conv2d", "matmul", "reduce", "moves", "variants"
"""On the performance page, and in a run, which may be cut short."""


class Case(NamedTuple):
    benchmark: str
    """As in "conv2d.Conv2dPeers"."""
    params: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.benchmark}({', '.join(map(repr, self.params))})"

    @property
    def named_params(self) -> dict[str, Any]:
        return dict(zip(classes()[self.benchmark].param_names, self.params, strict=True))


@cache
def classes() -> dict[str, type[Benchmark]]:
    found = {}
    topics = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    for topic in dict.fromkeys([*_FIRST_TOPICS, *topics]):
        module = importlib.import_module(f"{benchmarks.__name__}.{topic}")
        for name, value in vars(module).items():
            is_benchmark = inspect.isclass(value) and issubclass(value, Benchmark)
            if is_benchmark and not name.startswith("_") and not inspect.isabstract(value):
                found[f"{topic}.{name}"] = value
    return found


def figures_of(benchmark: str) -> list[str]:
    methods = dir(classes()[benchmark])
    return [name.removeprefix("track_") for name in methods if name.startswith("track_")]


def unit_of(benchmark: str, figure: str) -> str:
    return getattr(classes()[benchmark], f"track_{figure}").unit


def select(patterns: Sequence[str] = (), only: Sequence[str] = ()) -> list[Case]:
    """Cases that match a pattern, as asv's --bench, and each filter, as in "dtype=float32"."""
    cases = [
        Case(name, params)
        for name, benchmark in classes().items()
        for params in itertools.product(*benchmark.params)
    ]
    known = {(name, str(value)) for case in cases for name, value in case.named_params.items()}
    for condition in only:
        name, _, listed = condition.partition("=")
        values = listed.split(",")
        if unknown := [value for value in values if (name, value) not in known]:
            raise ValueError(f"no benchmark has {name}={unknown[0]}")
        cases = [case for case in cases if str(case.named_params.get(name, values[0])) in values]
    for pattern in patterns:
        if not any(_matches(pattern, case) for case in cases):
            raise ValueError(f"no case matches {pattern!r}; there are {', '.join(classes())}")
    return [case for case in cases if not patterns or any(_matches(p, case) for p in patterns)]


def _matches(pattern: str, case: Case) -> bool:
    names = (str(case).replace("(", f".track_{f}(", 1) for f in figures_of(case.benchmark))
    return any(re.search(pattern, name) for name in names)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Those that `compare` and `save` share."""
    add = parser.add_argument
    add("--bench", "-b", action="append", default=[], metavar="REGEX", help="as in asv")
    add(
        "--only",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="of the benchmarks that have this parameter, only these values",
    )
    add("--jobs", "-j", type=int, default=1, help="processes that compile first, side by side")


def chosen(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Case]:
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, and is {arguments.jobs}")
    if arguments.peers:
        os.environ["DUALK_BENCH_PEERS"] = "1"
    try:
        devices.listed()
        return select(arguments.bench, arguments.only)
    except (ValueError, re.error) as error:
        parser.error(str(error))
