"""dualk against its peers, summed up as geometric means."""

import statistics
from collections.abc import Iterator

import pandas as pd

from asv_bench import frames
from asv_bench.benchmarks import training
from asv_bench.benchmarks.common import PORTABLE
from asv_bench.report import simulations
from asv_bench.report.tables import LOSS, in_order, markdown, name_of, paragraph, ratio

_GEMV = "benchmark == 'multi_gemv.MultiGemv' and dtype == 'float32'"
_CONV = "benchmark == 'conv2d.Conv2d'"
_HELD_OUT = "benchmark == 'conv2d.HeldOutLayers'"
_MATMUL = "benchmark == 'matmul.Matmul'"
_MOVES = "benchmark.str.startswith('moves.') and dtype == 'float32'"
_DENSE = "case not in ['go_fc500', 'mnist_final', 'depthwise_7x7']"
_MODES = {
    "float32": "float32",
    "tf32": "tf32",
    "float16": "float16 channels-last",
    "bfloat16": "bfloat16 channels-last",
}

_NENGO = "Nengo models"
PROGRAMS = {
    _NENGO: f"benchmark == '{simulations.BENCHMARK}'",
    **{
        f"PyTorch training, {mode}, {words}": (
            f"benchmark == 'training.Training' and mode == '{mode}' and launch == '{launch}'"
        )
        for launch, words in {"eager": "eager", "graph": "in a CUDA graph"}.items()
        for mode in training.MODES
    },
    "the digits network's training": f"benchmark == 'digits.DigitsStep' and device != '{PORTABLE}'",
}
HEADLINES = {
    "multi_gemv": _GEMV,
    "conv2d, float32": f"{_CONV} and mode == 'float32'",
    **{
        f"conv2d, dense layers, {words}": f"{_CONV} and mode == '{mode}' and {_DENSE}"
        for mode, words in _MODES.items()
    },
    **{
        f"conv2d, networks' layers, {words}": f"{_HELD_OUT} and mode == '{mode}'"
        for mode, words in _MODES.items()
    },
    **{f"matmul, {dtype}": f"{_MATMUL} and dtype == '{dtype}'" for dtype in ("float32", "float16")},
    "reduce": "benchmark == 'reduce.Reduce' and dtype == 'float32'",
    "reset, copy, elementwise_inc: one array": f"{_MOVES} and case != 'many'",
    "reset, copy, elementwise_inc: 10,000 arrays": f"{_MOVES} and case == 'many'",
}
DETAILS = {
    "multi_gemv, OpenCL libraries only": f"{_GEMV} and device.str.contains(':')",
    **{
        f"conv2d, {words}": f"{_CONV} and mode == '{mode}'"
        for mode, words in _MODES.items()
        if mode != "float32"
    },
    "multi_gemv, float16": _GEMV.replace("float32", "float16"),
    "reduce, float16": "benchmark == 'reduce.Reduce' and dtype == 'float16'",
    "reduce, int8": "benchmark == 'reduce.Reduce' and dtype == 'int8'",
    "reset, copy, elementwise_inc: one array, float16": (
        f"{_MOVES.replace('float32', 'float16')} and case != 'many'"
    ),
}
OPENCL_ALONE = {
    "matmul": "benchmark == 'opencl.Matmul'",
    "multi_gemv": "benchmark == 'opencl.MultiGemv'",
    "conv2d, forward": "benchmark == 'opencl.Conv2d'",
}
"""A table of its own, since it has a column for the portable kernels."""


def comparisons(results: pd.DataFrame, queries: dict = HEADLINES) -> dict[str, pd.DataFrame]:
    """For each title that has results, dualk's rows with their speed-ups."""
    found = {}
    for title, query in queries.items():
        chosen = results.query(query)
        if len(paired := frames.against_peers(chosen)):
            peers = in_order(chosen["device"][chosen["is_peer"]])
            found[title] = paired.assign(peers=", ".join(map(name_of, peers)))
    return found


def summaries(results: pd.DataFrame, *tables: dict) -> Iterator[str]:
    """A table for each of these sets of queries that has results."""
    for queries in tables:
        if found := comparisons(results, queries):
            yield _summary(found)


def _summary(found: dict[str, pd.DataFrame]) -> str:
    devices = in_order(device for paired in found.values() for device in paired["device"])
    header = ["", "against the best of"]
    for device in devices:
        header += [name_of(device), "worst", "losses"]
    rows = []
    for title, paired in found.items():
        rows.append([title, paired["peers"].iloc[0]])
        for device in devices:
            rows[-1] += _cells(paired["speedup"][paired["device"] == device])
    return markdown(header, rows, words=2)


def _cells(speedups: pd.Series) -> list[str]:
    if speedups.empty:
        return [""] * 3
    losses = f"{(speedups < LOSS).sum()} of {len(speedups)}"
    return [ratio(statistics.geometric_mean(speedups)), ratio(speedups.min()), losses]


def for_readme(machines: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Whole programs on every machine, and the rest on the first."""
    machine, results = next(iter(machines.items()))
    if len(frames.simulation_steps(results)):
        yield paragraph(
            f"A time step of [Nengo](docs/nengo.md) models on `{machine}`, in float32. "
            f"{simulations.FLOOR}"
        )
        yield simulations.floors(results)
    yield paragraph(
        "Speed-ups are geometric means over the benchmark cases, in float32 unless stated. Losses "
        "are in bold. [Performance](docs/performance.md) has the method and every case."
    )
    for name, rows in machines.items():
        for table in summaries(rows, PROGRAMS):
            yield f"A step of whole programs on `{name}`:\n\n{table}"
    for table in summaries(results, HEADLINES):
        yield f"Single ops on `{machine}`:\n\n{table}"
    yield "![The speed-up of each op's cases over their fastest peers](docs/speed.svg)"
