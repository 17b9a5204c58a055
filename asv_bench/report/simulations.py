"""The table of Nengo models: each one's speed, beside its peers' and its floor."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from asv_bench import frames
from asv_bench.report.tables import by_device, in_order, name_of, number, paragraph, speedups, table

BENCHMARK = "nengo_simulator.Simulation"
FLOOR = (
    "A step's floor is the larger of its bytes over the bandwidth, and "
    f"{frames.LAUNCH_SECONDS * 1e6:g} µs for each launch."
)


def speeds(results: pd.DataFrame) -> str:
    """Steps a second, of one machine's results."""
    some = results[results["benchmark"] == BENCHMARK]
    return table(by_device(some, lambda row: number(1 / row.seconds)) + speedups(some), ["case"])


def floors(results: pd.DataFrame) -> str:
    """Launches and µs a step, beside the floor where the machine's bandwidth was measured."""
    own = frames.simulation_steps(results)

    def floor(row: Any) -> str:
        return "" if pd.isna(row.floor) else number(row.floor * 1e6)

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
    yield paragraph(
        f"{FLOOR} Its bytes are the constants, read once, and the state, read and written once."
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
