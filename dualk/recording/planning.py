"""From a recording's entries to the work that a replay runs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from dualk.arrays.array import Array
from dualk.arrays.ragged import Ragged
from dualk.dispatch.op import Op, PreparedCall
from dualk.dispatch.staging import Stage
from dualk.recording.collecting import Collector
from dualk.recording.entries import Entry, Step, Work
from dualk.recording.fusing import fused
from dualk.recording.round_trips import RoundTrip
from dualk.recording.schedule import batches
from dualk.runtime import recorder
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

_MOST_ABREAST = 4
_MOST_WORK_ABREAST = 2e7
"""A longer step fills a GPU by itself."""


class Batch(NamedTuple):
    """The work for some entries that were merged."""

    level: int
    """It depends only on batches of lower levels."""
    work: Sequence[Work]


def plan_entries(
    entries: Sequence[Entry], device: Device, merge: bool, temporaries: Sequence[Array | Ragged]
) -> list[Batch]:
    """The batches, in the order in which they run."""
    order: Sequence[tuple[int, list[int] | Step]] = [(each, [each]) for each in range(len(entries))]
    if merge:
        merged = [*batches(entries)]
        entries, order = fused(entries, merged, device, temporaries) or (entries, merged)
    helpers = Collector(device, merge=False)
    with recorder.diverted(helpers):
        plan = _Planner(helpers).plan
        planned = [
            Batch(level, [batch] if isinstance(batch, Step) else plan([entries[p] for p in batch]))
            for level, batch in order
        ]
    return [*_with_neighbours_abreast(planned)]


def _with_neighbours_abreast(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Short steps of one level may run at once, each in its own part of the workspace."""
    abreast, offset, last_level = 0, 0, -1
    for level, work in batches:
        step = work[0] if len(work) == 1 else None
        if not isinstance(step, Step) or step.work > _MOST_WORK_ABREAST:
            yield Batch(level, work)
            last_level = -1
            continue
        if level != last_level or abreast == _MOST_ABREAST:
            abreast, offset = 0, 0
        yield Batch(level, [step._replace(is_beside=abreast > 0, workspace_offset=offset)])
        abreast, last_level = abreast + 1, level
        offset += step.plan.scratch_bytes + -step.plan.scratch_bytes % ALIGNMENT


class _Planner:
    def __init__(self, helpers: Collector):
        self._helpers = helpers
        """Takes the copies that a merged call or a round trip needs."""
        self._device = helpers.device
        self._planned: dict[Hashable, list[Step]] = {}
        """A loop in a recording makes the same batches again and again."""

    def plan(self, batch: list[Entry]) -> Sequence[Work]:
        op, part, tuned, call, work, _ = batch[0]
        if work is not None:
            return work
        if op is None:
            return self._round_trip(batch)
        if call is not None and len(batch) == 1:
            return [Step(op, op.plan(call.problem, self._device, tuned=tuned), call, calls=1)]
        items = tuple([item for entry in batch for item in entry.part.items])
        key = op, part.kind, items
        if (steps := self._planned.get(key)) is None:
            steps = self._planned[key] = self._merged(op, batch, part.kind, items)
        return steps

    def _merged(
        self, op: Op, batch: list[Entry], kind: Any, items: Sequence[Hashable]
    ) -> list[Step]:
        self._helpers.temporaries_in_use = 0
        stage = Stage({}, None, self._helpers)
        call = kind.combine(stage, items)
        if call.problem is None:
            return []
        plan = PreparedCall(op, stage, call, batch[0].tuned if len(batch) == 1 else None).plan()
        before = self._helper_steps()
        if call.then is not None:
            call.then()
        return [*before, Step(op, plan, call, len(batch)), *self._helper_steps()]

    def _round_trip(self, batch: list[Entry]) -> list[Work]:
        trip = RoundTrip(self._device, [entry.part for entry in batch])
        trip.gather()
        before = self._helper_steps()
        trip.scatter()
        return [*before, trip, *self._helper_steps()]

    def _helper_steps(self) -> list[Step]:
        """The steps of the calls that were made since this was last asked."""
        entries: list[Any] = self._helpers.entries
        self._helpers.entries = []
        return [step._replace(calls=0) for entry in entries for step in entry.work]
