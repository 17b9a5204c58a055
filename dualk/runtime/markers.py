"""Two uses of markers on a stream: releasing what queued work needs, and pacing the host."""

import time
from collections import deque
from typing import Any, Protocol


class Markers(Protocol):
    """The part of a Device that tells how far its work has come."""

    @property
    def kind(self) -> str: ...

    def mark(self, stream: Any) -> Any: ...

    def has_passed(self, marker: Any, wait: bool) -> bool: ...


class ReleaseQueue:
    """Objects that queued work may still use, each held until the device passes a marker."""

    _MOST_MARKERS = 16
    """A host that runs far ahead of its device would otherwise hold on to memory without limit."""

    def __init__(self, device: Markers):
        self._device = device
        self.unmarked: deque[object] = deque()
        """Any thread may append here at any time, and so may the garbage collector."""
        self.marked: deque[tuple[Any, list[object]]] = deque()

    def settle(self, stream: Any) -> None:
        """Let go of what the device has done with. `stream` is behind all of its work."""
        if owners := [self.unmarked.popleft() for _ in range(len(self.unmarked))]:
            self.marked.append((self._device.mark(stream), owners))
        while self.marked:
            # Taken out first, so that Ctrl-C cannot leave a spent marker here.
            oldest = self.marked.popleft()
            if not self._device.has_passed(oldest[0], wait=len(self.marked) >= self._MOST_MARKERS):
                self.marked.appendleft(oldest)
                break


class Pacer:
    """Keeps the host at most two windows of work ahead of the device.

    Queued work cannot be taken back, so this is what lets Ctrl-C stop a loop soon. Work is counted
    in bytes of memory traffic, and a window follows the speed at which the device is seen to run.
    """

    _WINDOW_SECONDS = 0.05
    _MOST_COMMANDS = 1024
    """In one window. Some runtimes would queue them without limit."""
    _FASTEST_GROWTH = 4
    _SMALLEST_WINDOW = 1e8
    _SMALLEST_ON_A_GPU = 4e9
    """Even a slow one gets through this much in a tenth of a second."""

    def __init__(self, device: Markers):
        self._device = device
        self._window = self._SMALLEST_WINDOW
        self._work = self._commands = 0
        self._previous: tuple[Any, int, float] | None = None
        """The last window's marker and work, and the time at which the device could start on it."""

    def is_full_after(self, work: int) -> bool:
        self._work += work
        self._commands += 1
        return self._work > self._window or self._commands >= self._MOST_COMMANDS

    def close_window(self, stream: Any) -> None:
        """Mark the end of this window, and wait for the end of the one before."""
        marker, work = self._device.mark(stream), self._work
        previous, self._previous = self._previous, None
        self._work = self._commands = 0
        smallest = self._SMALLEST_ON_A_GPU if self._device.kind == "gpu" else self._SMALLEST_WINDOW
        if previous is None:
            self._window = self._FASTEST_GROWTH * smallest
        else:
            its_marker, its_work, start = previous
            was_done = self._device.has_passed(its_marker, wait=False)
            if not was_done:
                self._device.has_passed(its_marker, wait=True)
            fitting = its_work * self._WINDOW_SECONDS / (time.perf_counter() - start + 1e-9)
            # If the device was done already, it may have been idle, and is at least this fast.
            least = self._window if was_done else smallest
            self._window = min(max(fitting, least), self._FASTEST_GROWTH * self._window)
        self._previous = marker, work, time.perf_counter()
