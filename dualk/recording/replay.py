"""Recording calls once, to replay them at the least cost."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from dualk.arrays.array import Array
from dualk.arrays.ragged import Ragged
from dualk.dispatch.merging import Part
from dualk.recording.binding import Action, actions_for, repeat
from dualk.recording.collecting import Collector
from dualk.recording.entries import Entry, Loop, Step, Work, unrolled
from dualk.recording.planning import Batch, plan_entries
from dualk.recording.report import Report, describe, profile
from dualk.runtime import discovery, forks, garbage, recorder
from dualk.runtime.device import Device
from dualk.runtime.discovery import DeviceLike
from dualk.runtime.memory import Block

Operand = TypeVar("Operand", Array, Ragged)

_MOST_UNROLLED_STEPS = 512
_MOST_UNROLLED_WORK = {"gpu": 4e9, "other": 1e8}
"""A loop's turns share one command up to these. It must not keep Ctrl-C waiting."""
_BURST_GROWTH = 4
"""Many replays run in bursts, each one command, whose lengths are powers of this."""


class Recording:
    """Calls that run again, on the arrays' current contents, each time that this is called.

    Make one with `dualk.record`. Printing it shows how its calls were merged and fused.
    """

    def __init__(self, device: Device, merge: bool = True):
        self.device = device
        self.merge = merge
        self._collector = Collector(device, merge)
        self._batches: list[Batch] = []
        self._workspace: Block | None = None
        self._movable: set[Block] = set()
        self._temporaries: list[Array | Ragged] = []
        self._bursts: dict[int, list[Action]] = {}
        """What makes so many replays. There is none until the recording has ended."""
        self._longest_burst = 1
        self._lock = forks.new_lock(threading.RLock)

    @property
    def launches(self) -> int:
        """How many kernels and driver calls one replay runs."""
        runs = unrolled(self._work)
        return sum(len(each.plan.launches) * n for each, n in runs if isinstance(each, Step))

    @property
    def round_trips(self) -> int:
        """How often one replay stops for functions on the host."""
        return sum(n for each, n in unrolled(self._work) if not isinstance(each, Step))

    @property
    def levels(self) -> list[list[Report]]:
        """Its merged calls by dependence level: each needs only those of the levels before it.

        Each has the rows that `print` shows for it, with those of the copies that help it.
        """
        depth = max((batch.level + 1 for batch in self._batches), default=0)
        levels: list[list[Report]] = [[] for _ in range(depth)]
        for level, work in self._batches:
            levels[level].append(describe(work))
        return levels

    def __repr__(self) -> str:
        return f"<Recording of {self.launches} launches on {self.device.name}>"

    def __str__(self) -> str:
        return f"{self!r}\n{describe(self._work)}"

    def __call__(self, times: int = 1) -> None:
        """Replay the calls `times` times. Inside another recording, this becomes part of that."""
        if (times := operator.index(times)) < 0:
            raise ValueError(f"times must not be negative, and is {times}")
        self._check()
        if isinstance(outer := recorder.active.recorder, Collector):
            self._replay_into(outer, times)
            return
        # Two threads' replays share the temporaries, so they take turns.
        with self._lock:
            length = self._longest_burst if times > 1 else 1
            while times:
                count, times = divmod(times, length)
                if count:
                    repeat(self._bursts.get(length) or self._new_burst(length), count)
                length //= _BURST_GROWTH

    def temporary(self, array: Operand) -> Operand:
        """Declare that nothing needs an array's values after a replay, and return it.

        Calls then need not store what they pass to each other in it. Call this inside the with
        block. Values that a replay reads before it has written them are still kept.

        Examples
        --------
        >>> x, y = dualk.zeros(3), dualk.zeros(3)
        >>> with dualk.record() as step:
        ...     y += step.temporary(x + 1) * 2
        """
        if recorder.active.recorder is not self._collector:
            raise RuntimeError("temporary must be called inside the recording's with block")
        if not isinstance(array, Array | Ragged):
            raise TypeError(f"array must be an Array or a Ragged, not {type(array).__name__}")
        if array.device is not self.device:
            raise ValueError(f"array is on {array.device.name}, not on {self.device.name}")
        self._temporaries.append(array)
        return array

    def profile(self) -> Report:
        """A row for each merged call, with its time and GB/s. Arrays change as in one replay."""
        self._check()
        if recorder.active.recorder is not None:
            raise RuntimeError("profile runs kernels, so it cannot be part of a recording")
        with self._lock:
            return profile(self._work, self.device, self._workspace)

    @property
    def _work(self) -> list[Work]:
        return [each for batch in self._batches for each in batch.work]

    def _check(self) -> None:
        if not self._bursts:
            raise RuntimeError("a recording runs only after its with block has ended without error")
        for block in self._movable:
            block.check()

    def _new_burst(self, length: int) -> list[Action]:
        work = _repeated(self._work, length, self.device)
        actions = self._bursts[length] = actions_for(work, self.device, self._workspace)
        return actions

    def _replay_into(self, outer: Collector, times: int) -> None:
        if outer.device is not self.device:
            raise ValueError(f"{self!r} cannot be part of a recording on {outer.device.name}")
        entries = self._collector.entries
        if times == 1 and self.merge and outer.merge:
            outer.entries += entries
            return
        reads = {id(operand): operand for entry in entries for operand in entry.part.reads}
        writes = {id(operand): operand for entry in entries for operand in entry.part.writes}
        whole = Part(None, (), [*reads.values()], [*writes.values()])
        is_ordered = any(entry.is_ordered for entry in entries)
        work = _repeated(self._work, times, self.device)
        outer.entries.append(Entry(None, whole, work=work, is_ordered=is_ordered))

    def _finish(self) -> None:
        entries = self._collector.entries
        self._batches = plan_entries(entries, self.device, self.merge, self._temporaries)
        self._movable = {
            block
            for entry in entries
            for operand in (*entry.part.reads, *entry.part.writes)
            for block in operand.movable_blocks
        }
        work = self._work
        steps = (each for each, _ in unrolled(work) if isinstance(each, Step))
        sizes = (step.workspace_offset + step.plan.scratch_bytes for step in steps)
        if nbytes := max(sizes, default=0):
            self._workspace = self.device.pool.take(nbytes)
        most = _turns_in_a_command(work, self.device)
        while self._longest_burst * _BURST_GROWTH <= most:
            self._longest_burst *= _BURST_GROWTH
        self._new_burst(1)


def _looping_step(work: Sequence[Work]) -> Step | None:
    """The only step, if its kernels can run many replays in one launch."""
    step = work[0] if len(work) == 1 else None
    return step if isinstance(step, Step) and step.most_turns > 1 else None


def _turns_in_a_command(work: Sequence[Work], device: Device) -> int:
    if step := _looping_step(work):
        return step.most_turns
    weight = sum(each.work * n for each, n in unrolled(work) if isinstance(each, Step))
    most_work = _MOST_UNROLLED_WORK.get(device.kind, _MOST_UNROLLED_WORK["other"])
    return max(min(_MOST_UNROLLED_STEPS // max(len(work), 1), int(most_work / (weight + 1))), 1)


def _repeated(work: Sequence[Work], times: int, device: Device) -> list[Work]:
    """The work of many replays, which takes no longer to plan than that of a few."""

    def in_a_command(turns: int) -> list[Work]:
        if turns and (step := _looping_step(work)):
            return [step.looped(turns)]
        return [*work] * turns

    turns = _turns_in_a_command(work, device)
    if times <= turns or not work:
        return in_a_command(times)
    return [Loop(in_a_command(turns), times // turns), *in_a_command(times % turns)]


@contextmanager
def record(device: DeviceLike = None, *, merge: bool = True) -> Iterator[Recording]:
    """A with block whose calls are checked and kept, and run only when the recording is called.

    Parameters
    ----------
    device : Device or str, optional
        Where all the operands are. By default, `dualk.device()`.
    merge : bool, default True
        Whether calls share launches, by merging and by fusion.

    Examples
    --------
    >>> y = dualk.zeros(3)
    >>> with dualk.record() as step:
    ...     _ = dualk.ops.reset(y, 1, inc=True)
    >>> step(times=1000)
    """
    if recorder.active.recorder is not None:
        raise RuntimeError("this thread is already recording")
    recording = Recording(discovery.device(device), merge)
    with recorder.diverted(recording._collector):
        yield recording
    with garbage.uncollected():
        recording._finish()
