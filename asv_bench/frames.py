"""Results as tidy pandas DataFrames."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from asv_bench import stored
from asv_bench.benchmarks.devices import is_on_cpu
from asv_bench.suite import Case, classes, figures_of

NAMES = {
    "cuda": "CUDA",
    "opencl:gpu": "OpenCL",
    "opencl:portable": "portable OpenCL",
    "opencl:cpu": "OpenCL on the CPU",
    "cublas": "cuBLAS",
    "cusparse": "cuSPARSE",
    "cudnn": "cuDNN",
    "torch": "PyTorch",
    "torch:cpu": "PyTorch on the CPU",
    "cupy": "CuPy",
    "numpy": "NumPy",
    "scipy:cpu": "SciPy",
    "nengo_ocl:gpu": "nengo-ocl",
    "nengo_ocl:cpu": "nengo-ocl on the CPU",
    "clblast:gpu": "CLBlast",
    "clblast:cpu": "CLBlast on the CPU",
    "nengo": "Nengo",
    "nengo:cpu": "Nengo",
    "": "host",
}
"""The devices and the peers, as people call them."""

LAUNCH_SECONDS = 1.2e-6
"""What one dependent stage of a CUDA graph costs on an H100."""

_SAME_WORK = ["machine", "benchmark", "label", "on_cpu"]
_LEADING = ["commit", "date", "machine", "device", "op", "case", "seconds", "GB/s", "TFLOP/s"]


def load(results: Path = stored.RESULTS) -> pd.DataFrame:
    """A row for each measured case, on each machine and commit, oldest first.

    `device` names a device of dualk's, or a peer where `is_peer`. Every parameter and figure has a
    column too; `label` is all the parameters but the device, and a class of peers has the
    `benchmark` of dualk's own.
    """
    rows = []
    for file in sorted(results.glob("*/*-*.json")):
        run, figures = json.loads(file.read_text()), defaultdict(dict)
        for case, figure, value in stored.values_in(run):
            if value is not None and not math.isnan(value):
                figures[case][figure] = value
        rows += _rows(
            figures,
            commit=run["commit_hash"][:8],
            date=pd.Timestamp(run["date"], unit="ms"),
            machine=run["params"]["machine"],
            versions=", ".join(map(" ".join, run["requirements"].items())),
        )
    if not rows:
        raise FileNotFoundError(f"{results} holds no results of the current benchmarks")
    return _frame(rows)


def of_figures(figures: Mapping[Case, Mapping[str, float]], machine: str) -> pd.DataFrame:
    """The same frame, of a run that was not saved."""
    return _frame(_rows(figures, commit="", date=pd.Timestamp.now(), machine=machine))


def _rows(figures: Mapping[Case, Mapping[str, float]], **run: object) -> list[dict]:
    rows = []
    for case, values in filter(lambda item: item[1], figures.items()):
        benchmark, params = classes()[case.benchmark](), case.named_params
        is_peer = "peer" in params
        device = params.pop("peer" if is_peer else "device", "")
        nbytes, flops = benchmark.cost(*case.params) or (math.nan, math.nan)
        described = {
            "benchmark": case.benchmark.removesuffix("Peers"),
            "op": benchmark.op,
            "label": " ".join(map(str, params.values())),
            "position": _position(case, len(params)),
            "device": device,
            "is_peer": is_peer,
            "on_cpu": is_on_cpu(device),
            "bytes": nbytes,
            "flops": flops,
        }
        rows.append(run | described | params | dict(values))
    return rows


def _position(case: Case, count: int) -> tuple[int, ...]:
    """Sorts cases as the benchmark lists them, by its first `count` parameters."""
    axes = classes()[case.benchmark].params[:count]
    return tuple(axis.index(value) for axis, value in zip(axes, case.params, strict=False))


def _frame(rows: list[dict]) -> pd.DataFrame:
    frame = pd.DataFrame(rows).sort_values("date", kind="stable", ignore_index=True)
    parameters = (
        name for each in classes().values() for name in each.param_names if name != "peer"
    )
    figures = (figure for name in classes() for figure in figures_of(name))
    frame = frame.reindex(columns=list(dict.fromkeys([*_LEADING, *frame, *parameters, *figures])))
    frame["GB/s"] = frame["bytes"] / frame["seconds"] / 1e9
    frame["TFLOP/s"] = frame["flops"] / frame["seconds"] / 1e12
    return frame


def newest(frame: pd.DataFrame) -> pd.DataFrame:
    """Each case at its last commit; at the last that was run beside its peers, if there is one."""
    run = [*_SAME_WORK, "commit"]
    ranked = frame.assign(sides=frame.groupby(run)["is_peer"].transform("nunique"))
    chosen = ranked.sort_values(["sides", "date"], kind="stable").groupby(_SAME_WORK).tail(1)
    return frame.merge(chosen[run]).drop_duplicates([*run, "device"], keep="last")


def against_peers(frame: pd.DataFrame) -> pd.DataFrame:
    """dualk's rows, with the `best_peer` of the same run, and the `speedup` over it."""
    run = [*_SAME_WORK, "commit"]
    best = frame[frame["is_peer"]].sort_values("seconds", kind="stable").drop_duplicates(run)
    best = best[run].assign(best_peer=best["device"], peer_seconds=best["seconds"])
    paired = frame[~frame["is_peer"]].merge(best)
    return paired.assign(speedup=paired["peer_seconds"] / paired["seconds"])


def ceilings(frame: pd.DataFrame) -> dict[str, float]:
    """Of one machine's GPU or CPU: GB/s to read, fill and copy, and TFLOP/s in each mode."""
    rates = {"ceilings.Bandwidth": "GB/s", "ceilings.Arithmetic": "TFLOP/s"}
    rows = frame[frame["benchmark"].isin(rates)].to_dict("records")
    return {row["case"]: row[rates[row["benchmark"]]] for row in rows}


def simulation_steps(frame: pd.DataFrame) -> pd.DataFrame:
    """dualk's steps of Nengo models on one machine, with their `floor` in seconds.

    That is the larger of `for_launches` and `for_bytes`, and NaN where no bandwidth was measured.
    """
    own = frame.query("benchmark == 'nengo_simulator.Simulation' and not is_peer")
    rates = {
        on_cpu: ceilings(rows).get("read", math.nan) for on_cpu, rows in frame.groupby("on_cpu")
    }
    parts = pd.DataFrame(
        {
            "for_launches": own["launches"] * LAUNCH_SECONDS,
            "for_bytes": own["step_bytes"] / own["on_cpu"].map(rates) / 1e9,
        }
    )
    return own.join(parts).assign(floor=parts.max(axis=1, skipna=False))


def changes(frame: pd.DataFrame) -> pd.DataFrame:
    """dualk's times, each with the commit `before` it and the `factor` by which it grew since."""
    own = frame[~frame["is_peer"] & frame["seconds"].notna()]
    previous = own.groupby([*_SAME_WORK, "device"])[["commit", "seconds"]].shift()
    return own.assign(before=previous["commit"], factor=own["seconds"] / previous["seconds"])
