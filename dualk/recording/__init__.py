"""Recording calls once, to replay them at the least cost."""

from __future__ import annotations

import gc
import operator
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from dualk.dispatch.merging import Part
from dualk.recording.entries import Entry, Launch
from dualk.runtime import discovery, forks
from dualk.runtime.device import Device
from dualk.runtime.memory import Block

if TYPE_CHECKING:
    from dualk.recording.host import RoundTrip
    from dualk.recording.report import Table

_QUEUED_SECONDS = 0.05
"""Queued work cannot be taken back, so Ctrl-C is felt after about this long."""
_FIRST_BURST = 4
_LARGEST_BURST = 4096


class _Active(threading.local):
    recording: Recording | None = None


active = _Active()


class Recording:
    """Calls that run again, on the arrays' current contents, each time that this is called."""

    def __init__(self, device: Device, merge: bool = True):
        self.device = device
        self.merge = merge
        self.entries: list[Entry] = []
        """The calls as they came. They keep the operands alive."""
        self._work: list[Launch | RoundTrip] = []
        self._scratch: Block | None = None
        self._stages: list[Callable[[], object]] | None = None
        self._burst = _FIRST_BURST
        """How many replays are queued before a long run waits."""
        self._lock = forks.new_lock(threading.RLock)

    @property
    def launches(self) -> int:
        """How many kernels and driver calls one replay runs."""
        return sum(len(each.plan.steps) for each in self._work if isinstance(each, Launch))

    @property
    def round_trips(self) -> int:
        """How often one replay stops for functions on the host."""
        return sum(not isinstance(each, Launch) for each in self._work)

    def __repr__(self) -> str:
        return f"<Recording of {self.launches} launches on {self.device.name}>"

    def __str__(self) -> str:
        from dualk.recording.report import Row, Table

        return f"{self!r}\n{Table(map(Row.of, self._work))}"

    def __call__(self, times: int = 1) -> None:
        if operator.index(times) < 0:
            raise ValueError(f"times must not be negative, and is {times}")
        stages = self._finished_stages()
        if active.recording is not None:
            self._replay_into(active.recording, times)
            return
        while times > self._burst:
            start, count = time.perf_counter(), self._burst
            self._replay(stages, count)
            self.device.synchronize()
            fitting = int(count * _QUEUED_SECONDS / (time.perf_counter() - start))
            self._burst = min(max(fitting, 1), _LARGEST_BURST)
            times -= count
        self._replay(stages, times)

    def profile(self) -> Table:
        """A row for each launch, with its time and GB/s. The arrays change as in one replay."""
        from dualk.recording.report import profile

        self._finished_stages()
        if active.recording is not None:
            raise RuntimeError("profile runs kernels, so it cannot be part of a recording")
        with self._lock:
            return profile(self._work, self.device, self._scratch)

    def _finished_stages(self) -> list[Callable[[], object]]:
        if self._stages is None:
            raise RuntimeError("a recording runs only after its with block has ended without error")
        return self._stages

    def _replay(self, stages: list[Callable[[], object]], times: int) -> None:
        # Two threads' replays share the temporaries, so they take turns.
        with self._lock:
            for _ in range(times):
                for stage in stages:
                    stage()

    def _replay_into(self, outer: Recording, times: int) -> None:
        if outer.device is not self.device:
            raise ValueError(f"{self!r} cannot be part of a recording on {outer.device.name}")
        if times == 1 and self.merge and outer.merge:
            outer.entries += self.entries
            return
        # A loop keeps its launches, so that it costs no more planning than one turn does.
        parts = [entry.part for entry in self.entries]
        reads = {operand: None for part in parts for operand in part.reads}
        writes = {operand: None for part in parts for operand in part.writes}
        whole = Part(None, (), [*reads], [*writes])
        follows = any(entry.follows for entry in self.entries)
        outer.entries.append(Entry("recording", whole, work=self._work * times, follows=follows))

    def _finish(self) -> None:
        from dualk.recording.launches import plan_entries

        self._work = plan_entries(self.entries, self.device, self.merge)
        plans = [each.plan for each in self._work if isinstance(each, Launch)]
        # Calls run one after another, so they can all use the same scratch space.
        if scratch_bytes := max((plan.scratch_bytes for plan in plans), default=0):
            self._scratch = self.device.pool.take(scratch_bytes)
        stages: list[Any] = []
        for kind, work in groupby(self._work, type):
            run = list(work)
            stages += [self._bound(run)] if kind is Launch else run
        self._stages = stages

    def _bound(self, launches: list[Any]) -> Callable[[], object]:
        commands = [
            command
            for launch in launches
            for command in launch.plan.bind(launch.call.arguments, self._scratch)
        ]
        return partial(self.device.submit, self.device.record(commands))


@contextmanager
def record(device: Device | str | None = None, *, merge: bool = True) -> Iterator[Recording]:
    """Check this thread's calls inside a with block, and run none of them.

    with dualk.record(dev) as step:
        ops.multi_gemv(A, x, y, beta=1)
    step(times=1000)

    Like calls that do not depend on each other share launches, unless `merge` is False.
    """
    if active.recording is not None:
        raise RuntimeError("this thread is already recording")
    with diverted(Recording(discovery.device(device), merge)) as recording:
        yield recording
    with _collector_paused():
        recording._finish()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes many lasting objects, which the collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


Target = TypeVar("Target", bound=Recording | None)


@contextmanager
def diverted(target: Target) -> Iterator[Target]:
    """Send this thread's calls to another recording, or to none."""
    outer, active.recording = active.recording, target
    try:
        yield target
    finally:
        active.recording = outer


def paused() -> AbstractContextManager[None]:
    """Run this thread's calls at once, even inside a recording."""
    return diverted(None)
