"""Reports of a recording's work, and its times."""

from __future__ import annotations

import timeit
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk import operators
from dualk.arrays.ragged import Ragged
from dualk.dispatch.merging import Part
from dualk.dispatch.outputs import duplicates_among
from dualk.dispatch.plans import Plan
from dualk.dispatch.staging import Stage
from dualk.dispatch.timing import seconds_on_device
from dualk.recording.binding import actions_for, command_of, repeat
from dualk.recording.entries import Loop, Step, Work, unrolled
from dualk.recording.round_trips import RoundTrip
from dualk.runtime.device import Device
from dualk.runtime.memory import Block

_MOST_NAMES = 3


class Row(NamedTuple):
    """A merged call, or a round trip to the host. In a loop, it counts for all the turns."""

    op: str
    variant: str
    """For the host, the functions' names."""
    calls: int
    """How many recorded calls it stands for; 0 for a copy that helps another row."""
    launches: int
    bytes: int
    seconds: float | None = None

    @property
    def gb_per_second(self) -> float | None:
        return self.bytes / self.seconds / 1e9 if self.seconds else None


class Report(list[Row]):
    """Rows that print as a table."""

    def __repr__(self) -> str:
        lines = [["op", "variant", "calls", "launches", "bytes"]]
        if any(row.seconds for row in self):
            lines[0] += ["µs", "GB/s"]
        for row in self:
            lines.append(
                [row.op, row.variant, f"{row.calls:,}", f"{row.launches}", f"{row.bytes:,}"]
            )
            if row.seconds:
                lines[-1] += [f"{row.seconds * 1e6:,.1f}", f"{row.gb_per_second:,.2f}"]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        formats = [f"{'<' if column < 2 else '>'}{width}" for column, width in enumerate(widths)]
        return "\n".join("  ".join(map(format, line, formats)) for line in lines)


def describe(work: Sequence[Work]) -> Report:
    """A row for each step and round trip."""
    return Report(_row(each, times) for each, times in unrolled(work))


def profile(work: Sequence[Work], device: Device, workspace: Block | None) -> Report:
    """The rows with their times. Each step is timed and undone, and then runs once."""
    plan_seconds: dict[tuple[Plan, int], float] = {}

    def seconds_of(step: Step) -> float:
        command = command_of(step, workspace)
        if (key := (step.plan, step.turns)) not in plan_seconds:
            saved = [*map(_saved, Part.apart(step.call).writes)]
            try:
                plan_seconds[key] = seconds_on_device(device, command, runs=3)
            finally:
                for copy, output in saved:
                    operators.get().copy(copy, output)
        device.submit(command, step.work)
        return plan_seconds[key]

    def run(work: Sequence[Work], times: int) -> list[Row]:
        rows = []
        for each in work:
            if isinstance(each, Loop):
                rows += run(each.body, times * each.times)
                repeat(actions_for(each.body, device, workspace), each.times - 1)
            elif isinstance(each, Step):
                rows.append(_row(each, times, seconds_of(each) * times))
            else:
                device.synchronize()
                rows.append(_row(each, times, timeit.timeit(each, number=1) * times))
        return rows

    return Report(run(work, 1))


def _row(work: Step | RoundTrip, times: int, seconds: float | None = None) -> Row:
    if isinstance(work, Step):
        nbytes = work.op.cost(work.call.problem).bytes
        counts = work.calls * work.turns, len(work.plan.launches), nbytes * work.turns
        titles = work.op.name, work.plan.variant
    else:
        names = [*dict.fromkeys(work.names)]
        shown = names if len(names) <= _MOST_NAMES else [*names[:_MOST_NAMES], "..."]
        titles, counts = ("host", ", ".join(shown)), (len(work.names), 0, work.nbytes)
    calls, launches, nbytes = (count * times for count in counts)
    return Row(*titles, calls, launches, nbytes, seconds)


def _saved(output: Any) -> tuple[Any, Any]:
    """A copy of an output's values, and where to put them back."""
    if isinstance(output, Ragged):
        output = output.take(np.unique(duplicates_among("output", output)))
    stage = Stage({}, output.device)
    copy = stage.snapshot(output)
    stage.take_snapshots()
    return copy, output
