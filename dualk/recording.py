"""Recording calls once, to replay them at the least cost."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dualk import discovery
from dualk.backend import Command, Device
from dualk.memory import Block
from dualk.plans import Plan

_REPLAYS_IN_FLIGHT = 1024
"""Some OpenCL runtimes queue without limit, so a long run waits now and then."""


class _Active(threading.local):
    recording: Recording | None = None


active = _Active()


class Recording:
    """Calls that run again, on the arrays' current contents, each time that this is called."""

    def __init__(self, device: Device):
        self.device = device
        self.calls: list[tuple[Plan, Mapping[str, Any]]] = []
        """These keep the tables and the operands alive."""
        self._scratch: Block | None = None
        self._replay: Command | None = None

    @property
    def launches(self) -> int:
        """How many kernels and driver calls one replay runs."""
        return sum(len(plan.steps) for plan, _ in self.calls)

    def __repr__(self) -> str:
        return f"<Recording of {self.launches} launches on {self.device.name}>"

    def __call__(self, times: int = 1) -> None:
        if operator.index(times) < 0:
            raise ValueError(f"times must not be negative, and is {times}")
        if self._replay is None:
            raise RuntimeError("a recording runs only after its with block has ended without error")
        if active.recording is not None:
            self._replay_into(active.recording, times)
            return
        for count in range(1, times + 1):
            self.device.submit(self._replay)
            if count % _REPLAYS_IN_FLIGHT == 0:
                self.device.synchronize()

    def _replay_into(self, outer: Recording, times: int) -> None:
        if outer.device is not self.device:
            raise ValueError(f"{self!r} cannot be part of a recording on {outer.device.name}")
        outer.calls += self.calls * times

    def _finish(self) -> None:
        # Calls run one after another, so they can all use the same scratch space.
        if scratch_bytes := max((plan.scratch_bytes for plan, _ in self.calls), default=0):
            self._scratch = self.device.pool.take(scratch_bytes)
        self._replay = self.device.record(
            [step for plan, arguments in self.calls for step in plan.bind(arguments, self._scratch)]
        )


@contextmanager
def record(device: Device | str | None = None) -> Iterator[Recording]:
    """Plan this thread's calls inside a with block, and run none of them.

    with dualk.record(dev) as step:
        ops.multi_gemv(A, x, y, beta=1)
    step(times=1000)
    """
    if active.recording is not None:
        raise RuntimeError("this thread is already recording")
    recording = active.recording = Recording(discovery.device(device))
    try:
        yield recording
    finally:
        active.recording = None
    recording._finish()


@contextmanager
def paused() -> Iterator[None]:
    """Run this thread's calls at once, even inside a recording."""
    recording, active.recording = active.recording, None
    try:
        yield
    finally:
        active.recording = recording
