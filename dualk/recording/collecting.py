"""Collecting a thread's calls as entries."""

from __future__ import annotations

from typing import Any

from dualk.dispatch.merging import Part
from dualk.dispatch.op import Op
from dualk.recording.entries import Entry, Step
from dualk.runtime import discovery
from dualk.runtime.device import Device
from dualk.runtime.memory import Block

_LARGEST_PRIVATE = 4096
"""Calls that share a temporary depend on each other and cannot merge, so small ones do not."""


class Collector:
    """The recorder to which `Op.run` passes a thread's calls."""

    def __init__(self, device: Device, merge: bool):
        self.device = device
        self.merge = merge
        self.entries: list[Entry] = []
        """They keep the operands alive."""
        self.temporaries_in_use = 0
        """How many of the shared blocks the calls under way have taken."""
        self._shared: list[Block] = []

    def add_call(self, op: Op, device: Any, variant: str | None, arguments: dict[str, Any]) -> Any:
        """Check a call now. One that may merge is planned later, when its company is known."""
        merging = op.merging if self.merge and variant is None else None
        is_here = device is None or discovery.device(device) is self.device
        if merging and is_here and (part := merging.recognise(self.device, **arguments)):
            self.entries.append(Entry(op, part, op.tuned_variant(self.device, arguments)))
            return part.writes[0]
        outer = self.temporaries_in_use
        try:
            _, stage, call, tuned = prepared = op.check(device, arguments)
            if merging and call.problem is not None and (part := merging.describe(call)):
                stage.take_snapshots()
                self.entries.append(Entry(op, part, tuned, call))
            else:
                step = Step(op, prepared.plan(variant), call, calls=1)
                if call.problem is not None:
                    self.entries.append(Entry(op, Part.apart(call), work=[step]))
        finally:
            self.temporaries_in_use = outer
        return stage.returned(call.result)

    def temporary(self, nbytes: int) -> Block:
        """The n-th large temporary of every call is one block, which grows by doubling."""
        pool, shared, index = self.device.pool, self._shared, self.temporaries_in_use
        if nbytes <= _LARGEST_PRIVATE:
            return pool.take(nbytes)
        if index == len(shared):
            shared.append(pool.take(nbytes))
        elif shared[index].nbytes < nbytes:
            doubled = min(2 * shared[index].nbytes, self.device.max_allocation)
            shared[index] = pool.take(max(nbytes, doubled))
        self.temporaries_in_use += 1
        return shared[index]
