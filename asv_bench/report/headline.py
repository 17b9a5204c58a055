"""dualk against its peers, summed up as geometric means."""

import statistics

import pandas as pd

from asv_bench import frames
from asv_bench.report import simulations
from asv_bench.report.tables import LOSS, in_order, markdown, name_of, ratio

_GEMV = "benchmark == 'multi_gemv.MultiGemv' and dtype == 'float32'"
_CONV = "benchmark == 'conv2d.Conv2d'"
_MATMUL = "benchmark == 'matmul.Matmul'"
_MOVES = "benchmark.str.startswith('moves.') and dtype == 'float32'"
_DENSE = "case not in ['go_fc500', 'mnist_final', 'depthwise_7x7']"
_MODES = {
    "float32": "float32",
    "tf32": "tf32",
    "float16": "float16 channels-last",
    "bfloat16": "bfloat16 channels-last",
}

HEADLINES = {
    "multi_gemv": _GEMV,
    "conv2d, float32": f"{_CONV} and mode == 'float32'",
    **{
        f"conv2d, dense layers, {words}": f"{_CONV} and mode == '{mode}' and {_DENSE}"
        for mode, words in _MODES.items()
    },
    **{f"matmul, {dtype}": f"{_MATMUL} and dtype == '{dtype}'" for dtype in ("float32", "float16")},
    "reduce": "benchmark == 'reduce.Reduce' and dtype == 'float32'",
    "reset, copy, elementwise_inc: one array": f"{_MOVES} and case != 'many'",
    "reset, copy, elementwise_inc: 10,000 arrays": f"{_MOVES} and case == 'many'",
}
DETAILS = {
    "Nengo models": "benchmark == 'nengo_simulator.Simulation'",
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


def summary(results: pd.DataFrame, queries: dict = HEADLINES) -> str:
    found = comparisons(results, queries)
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


def _whole_programs(machine: str, results: pd.DataFrame) -> str:
    nengo = {title: DETAILS[title] for title in ["Nengo models"]}
    if not comparisons(results, nengo):
        return ""
    return (
        f"[Nengo](docs/nengo.md) models on `{machine}`, in float32. A step's floor is the larger\n"
        "of its bytes over the bandwidth, and 1.2 µs for each launch.\n\n"
        f"{summary(results, nengo)}\n\n{simulations.floors(results)}\n\n"
    )


def for_readme(machine: str, results: pd.DataFrame) -> str:
    return (
        f"{_whole_programs(machine, results)}"
        f"Speed-ups on `{machine}`, as geometric means over the benchmark cases, in float32\n"
        "unless stated. Losses are in bold. [Performance](docs/performance.md) has every case.\n\n"
        f"{summary(results)}\n\n"
        "![The speed-up of each case over its fastest peer](docs/speed.svg)\n"
    )
