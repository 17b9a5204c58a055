"""From batches of recorded calls to what a replay runs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from dualk import dispatch, recording
from dualk.dispatch.staging import Stage
from dualk.recording.entries import HOST, Entry, Launch
from dualk.recording.host import RoundTrip
from dualk.recording.schedule import batches
from dualk.runtime.device import Device


def plan_entries(entries: Sequence[Entry], device: Device, merge: bool) -> list[Launch | RoundTrip]:
    order = batches(entries) if merge else ([position] for position in range(len(entries)))
    work: list[Launch | RoundTrip] = []
    with recording.diverted(recording.Recording(device, merge=False)) as helpers:
        planner = _Planner(helpers)
        for batch in order:
            work += planner.plan([entries[position] for position in batch])
    return work


class _Planner:
    def __init__(self, helpers: recording.Recording):
        self._helpers = helpers
        """Takes the copies that a merged call or a round trip needs."""
        self._device = helpers.device
        self._planned: dict[Hashable, list[Launch]] = {}
        """A loop in a recording makes the same batches again and again."""

    def plan(self, batch: list[Entry]) -> Sequence[Launch | RoundTrip]:
        op, part, tuned, call, work, _ = batch[0]
        if work is not None:
            return work
        if op == HOST:
            return self._round_trip(batch)
        if call is not None and len(batch) == 1:
            plan = dispatch.plan_for(op, call.problem, self._device, tuned=tuned)
            return [Launch(op, plan, call, calls=1)]
        items = tuple([item for entry in batch for item in entry.part.items])
        key = op, part.kind, items
        if (launches := self._planned.get(key)) is None:
            launches = self._planned[key] = self._merged(batch, part.kind, items)
        return launches

    def _merged(self, batch: list[Entry], kind: Any, items: Sequence[Hashable]) -> list[Launch]:
        op, _, tuned, *_ = batch[0]
        stage = Stage({}, None, self._device)
        call = kind.combine(stage, items)
        if call.problem is None:
            return []
        tuned = tuned if len(batch) == 1 else None
        plan = dispatch.plan_for(op, call.problem, self._device, tuned=tuned)
        stage.take_snapshots()
        return [*self._copies(), Launch(op, plan, call, len(batch))]

    def _round_trip(self, batch: list[Entry]) -> list[Launch | RoundTrip]:
        trip = RoundTrip(self._device, [entry.part for entry in batch])
        trip.gather()
        before = self._copies()
        trip.scatter()
        return [*before, trip, *self._copies()]

    def _copies(self) -> list[Launch]:
        entries: list[Any] = self._helpers.entries
        self._helpers.entries = []
        return [launch._replace(calls=0) for entry in entries for launch in entry.work]
