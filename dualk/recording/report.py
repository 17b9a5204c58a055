"""Tables of a recording's launches, and their times."""

from __future__ import annotations

import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualk import ops, specs
from dualk.arrays.ragged import Ragged
from dualk.dispatch.merging import Part
from dualk.dispatch.plans import Plan
from dualk.dispatch.staging import Stage, output_twins
from dualk.recording.entries import HOST, Launch
from dualk.recording.host import RoundTrip
from dualk.runtime.device import Command, Device, chain
from dualk.runtime.memory import Block
from dualk.timing import Run, back_to_back, seconds_per_call

_MOST_NAMES = 3


class Row(NamedTuple):
    """A merged call, or a round trip to the host."""

    op: str
    variant: str
    """For the host, the functions' names."""
    calls: int
    """How many recorded calls it stands for; 0 for a copy that serves another row."""
    launches: int
    bytes: int
    seconds: float | None = None

    @classmethod
    def of(cls, work: Launch | RoundTrip) -> Row:
        if isinstance(work, Launch):
            cost = specs.get(work.op).cost(work.call.problem)
            return cls(work.op, work.plan.variant, work.calls, len(work.plan.steps), cost.bytes)
        names = [*dict.fromkeys(work.names)]
        shown = names if len(names) <= _MOST_NAMES else [*names[:_MOST_NAMES], "..."]
        return cls(HOST, ", ".join(shown), len(work.names), 0, work.nbytes)

    @property
    def gb_per_second(self) -> float | None:
        return self.bytes / self.seconds / 1e9 if self.seconds else None


class Table(list[Row]):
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


def profile(work: Sequence[Launch | RoundTrip], device: Device, scratch: Block | None) -> Table:
    """Run each piece of work, having first timed it and undone that."""
    table, times = Table(), dict[Plan, float]()
    for each in work:
        if isinstance(each, RoundTrip):
            device.synchronize()
            seconds = timeit.timeit(each, number=1)
        else:
            commands = each.plan.bind(each.call.arguments, scratch)
            if each.plan not in times:
                saved = [*map(_saved, Part.apart(each.call).writes)]
                try:
                    times[each.plan] = _seconds(device, commands)
                finally:
                    for copy, output in saved:
                        ops.copy(copy, output)
            device.submit(chain(commands))
            seconds = times[each.plan]
        table.append(Row.of(each)._replace(seconds=seconds))
    return table


def _saved(output: Any) -> tuple[Any, Any]:
    if isinstance(output, Ragged):
        output = output.take(np.unique(output_twins("output", output)))
    stage = Stage({}, output.device, None)
    copy = stage.snapshot(output)
    stage.take_snapshots()
    return copy, output


def _seconds(device: Device, commands: list[Command]) -> float:
    def prepare(calls: int) -> Run:
        burst = partial(device.submit, device.record(commands * calls))
        return back_to_back(burst, device.synchronize)(1)

    return seconds_per_call(prepare, runs=3, most_calls=100)
