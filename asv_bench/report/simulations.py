"""The table of Nengo models: each one's speed, beside its peers' and its floor."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from asv_bench import frames
from asv_bench.report.tables import by_device, in_order, name_of, number, speedups, table

BENCHMARK = "nengo_simulator.Simulation"
_STAGE_SECONDS = 1.2e-6
"""What one dependent stage of a CUDA graph costs on an H100."""


def speeds(results: pd.DataFrame) -> str:
    """Steps a second, of one machine's results."""
    some = results[results["benchmark"] == BENCHMARK]
    return table(by_device(some, lambda row: number(1 / row.seconds)) + speedups(some), ["case"])


def floors(results: pd.DataFrame) -> str:
    """Launches and µs a step, beside the floor where the machine's bandwidth was measured."""
    own = results[(results["benchmark"] == BENCHMARK) & ~results["is_peer"]]

    def floor(row: Any) -> str:
        bandwidth = frames.ceilings(results[results["on_cpu"] == row.on_cpu]).get("read")
        if not bandwidth:
            return ""
        return number(1e6 * max(row.step_bytes / bandwidth / 1e9, row.launches * _STAGE_SECONDS))

    columns = [("MB", own.drop_duplicates("case"), lambda row: number(row.step_bytes / 1e6))]
    for device in in_order(own["device"]):
        some = own[own["device"] == device]
        columns += [
            (f"{name_of(device)}, launches", some, lambda row: f"{row.launches:.0f}"),
            ("µs", some, lambda row: number(row.seconds * 1e6)),
            ("floor", some, floor),
        ]
    return table(columns, ["case"])


def sections(results: pd.DataFrame) -> Iterator[str]:
    some = results[results["benchmark"] == BENCHMARK]
    yield "Steps a second:"
    yield speeds(results)
    yield (
        "A step's floor, in µs, is the larger of its bytes over the bandwidth and 1.2 µs for each\n"
        "launch. Its bytes are the constants, read once, and the state, read and written once."
    )
    yield floors(results)
    yield "Seconds for Nengo's build, and then for each simulator's setup:"
    builds = some[~some["is_peer"]].drop_duplicates("case")
    setups = by_device(some, lambda row: number(row.setup))
    yield table([("build", builds, lambda row: number(row.build)), *setups], ["case"])


def minibatches(results: pd.DataFrame) -> Iterator[str]:
    """Each time, and how many times that of one item it is."""
    alone = results[results["benchmark"] == BENCHMARK].set_index(["case", "device"])["seconds"]

    def cell(row: Any) -> str:
        one = alone.get((row.case, row.device))
        return number(row.seconds * 1e6) + (f" ({row.seconds / one:.1f}×)" if one else "")

    yield "Times in µs, and as a multiple of the time for one:"
    some = results[results["benchmark"] == "nengo_simulator.Minibatch"]
    yield table(by_device(some, cell), ["case"])
