"""Memory that another library owns, which must outlive the work that dualk has queued on it."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from dualk.runtime.memory import Block, DevicePointer

if TYPE_CHECKING:
    from dualk.runtime.device import Device

_MOST_MARKERS = 16
"""A host that runs far ahead of its device would otherwise hold on to memory without limit."""


class Loan(Block):
    """Keeps the memory's owner alive, and on its way out leaves that to the device's `Returns`."""

    __slots__ = ("_device", "owner", "stream")

    def __init__(self, device: Device, pointer: DevicePointer, owner: Any, stream: Any = None):
        self.pointer = pointer
        self.owner = owner
        self.stream = stream
        """If known, the owner's stream, in whose order it reuses the memory."""
        self._device = device

    def hand_back(self) -> None:
        """End a loan for one call: what the owner does next comes behind dualk's work."""
        device: Any = self._device
        if self.stream is None:
            device.signal(device.stream_of(None))
        else:
            device.signal(self.stream)
            self.owner = None

    def __del__(self) -> None:
        device = self._device
        if self.owner is not None and self.stream is not device.last_stream:
            # The collector can run while the device's lock is held, so this only leaves a note.
            device.returns.add(self.owner)


class HostLoan(Loan):
    __slots__ = ()

    def hand_back(self) -> None:
        """The host has no stream that could wait in its place."""
        self._device.synchronize()
        self.owner = None


class Returns:
    """The owners of loans that have ended, each held until the device passes a marker."""

    def __init__(self, device: Device):
        self._device = device
        self._unmarked: deque[Any] = deque()
        self._marked: deque[tuple[Any, list[Any]]] = deque()
        self.add = self._unmarked.append

    def settle(self, stream: Any) -> None:
        """Let go of what the device has done with. `stream` is behind all of its work."""
        if owners := [self._unmarked.popleft() for _ in range(len(self._unmarked))]:
            self._marked.append((self._device.mark(stream), owners))
        while self._marked and self._device.has_passed(
            self._marked[0][0], wait=len(self._marked) > _MOST_MARKERS
        ):
            self._marked.popleft()

    def __bool__(self) -> bool:
        return bool(self._unmarked or self._marked)
