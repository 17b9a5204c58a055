"""A machine's page. A benchmark with no section of its own here gets a plain table."""

import inspect
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from asv_bench import frames
from asv_bench.report import headline, simulations
from asv_bench.report.tables import (
    by_device,
    in_order,
    markdown,
    name_of,
    number,
    paragraph,
    speedups,
    table,
)
from asv_bench.suite import classes, figures_of, unit_of

_BEYOND_CACHES = 100e6
_CEILING_OF = {
    "apply": "copy",
    "reset": "fill",
    "random": "fill",
    "copy": "copy",
    "elementwise_inc": "copy",
}
"""The other ops only read, or nearly."""


def page(name: str, results: pd.DataFrame) -> Iterator[str]:
    versions = {each for run in results["versions"].unique() for each in run.split(", ")}
    yield f"# {name}"
    yield paragraph(
        "Every case that was measured on this machine. [Performance](../performance.md) has the "
        f"headline figures and the method. Installed: {', '.join(sorted(versions))}."
    )
    yield from headline.summaries(results, headline.DETAILS, headline.OPENCL_ALONE)
    ceilings = frames.ceilings(results[~results["on_cpu"]])
    for benchmark in classes():
        some = results[results["benchmark"] == benchmark]
        if len(some):
            title, _, notes = inspect.getdoc(classes()[benchmark]).partition("\n")
            commits = ", ".join(some["commit"].unique())
            yield f"## {title.rstrip('.')}"
            yield paragraph(f"{notes.strip()} Measured at {commits}.".strip())
            if benchmark.startswith("ceilings."):
                yield _ceilings(some)
            elif benchmark == simulations.BENCHMARK:
                yield from simulations.sections(results)
            elif benchmark == "nengo_simulator.Minibatch":
                yield from simulations.minibatches(results)
            elif benchmark.startswith("conv2d."):
                yield from _convolutions(some)
            else:
                yield from _tables(benchmark, some, ceilings)


def _ceilings(results: pd.DataFrame) -> str:
    def rate(row: Any) -> str:
        if row.flops:
            return f"{number(row.flops / row.seconds / 1e12)} TFLOP/s"
        return f"{number(row.bytes / row.seconds / 1e9)} GB/s"

    return table(by_device(results, rate), ["case"])


def _tables(benchmark: str, results: pd.DataFrame, ceilings: dict) -> Iterator[str]:
    by = [name for name in classes()[benchmark].param_names if name not in ("device", "peer")]
    for figure in figures_of(benchmark):
        if figure != "seconds":
            unit = unit_of(benchmark, figure)
            scale, unit = (1e6, "MB") if unit == "bytes" else (1, unit)
            yield f"{figure.replace('_bytes', '').replace('_', ' ').capitalize()}, in {unit}:"
            yield table(by_device(results, partial(_scaled, figure, scale)), by)
            continue
        scale, unit = (1e-3, "ms") if results["seconds"].min() > 1e-3 else (1e-6, "µs")
        columns = by_device(results, partial(_time, scale, ceilings)) + speedups(results)
        if results["bytes"].notna().all():
            columns.insert(0, ("MB", results.drop_duplicates(by), partial(_scaled, "bytes", 1e6)))
        yield f"Times in {unit}:"
        yield table(columns, by)


def _scaled(figure: str, scale: float, row: Any) -> str:
    return number(getattr(row, figure) / scale)


def _time(scale: float, ceilings: dict, row: Any) -> str:
    text = number(row.seconds / scale)
    ceiling = ceilings.get(_CEILING_OF.get(row.op, "read"))
    if ceiling and row.bytes >= _BEYOND_CACHES and not row.is_peer and not row.on_cpu:
        return f"{text} ({row.bytes / row.seconds / 1e9 / ceiling:.0%})"
    return text


def _convolutions(results: pd.DataFrame) -> Iterator[str]:
    modes = results.sort_values("position").groupby("mode", sort=False)
    for mode, some in modes:
        work = "GFLOP", some.drop_duplicates("case"), partial(_scaled, "flops", 1e9)
        times = by_device(some, partial(_scaled, "seconds", 1e-6))
        yield f"{mode}, in µs for forward / input gradient / weight gradient:"
        yield table([work, *times, *speedups(some)], ["case"])
    yield paragraph(
        "The relative error ‖out - ref‖ / ‖ref‖ against float64 on the same stored operands, over "
        "a sample of each result. The geometric mean / the largest, over all its cases:"
    )
    devices = in_order(results["device"])
    rows = [
        [mode, *(_errors(some["error"][some["device"] == device]) for device in devices)]
        for mode, some in modes
    ]
    yield markdown(["mode", *map(name_of, devices)], rows)


def _errors(errors: pd.Series) -> str:
    return f"{statistics.geometric_mean(errors):.1e} / {errors.max():.1e}" if len(errors) else ""
