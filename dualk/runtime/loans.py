"""Memory that another library owns, which must outlive the work that dualk has queued on it."""

from __future__ import annotations

from functools import partial
from typing import Any

from dualk.runtime.device import Device
from dualk.runtime.memory import NO_FINALIZER, Block, DevicePointer, new_memory_id


class Loan(Block):
    """A block of another library's. It keeps the owner alive, and then the release queue does."""

    __slots__ = ("__weakref__", "device", "owner", "stream")

    def __init__(
        self, device: Device, pointer: DevicePointer, nbytes: int, owner: Any, stream: Any = None
    ):
        super().__init__(pointer, nbytes)
        self.__del__ = partial(device.releases.unmarked.append, owner)
        # The owner may free its memory, and get the same address again.
        self.memory_id = new_memory_id()
        self.device = device
        self.owner = owner
        self.stream = stream
        """If known, the owner's stream, in whose order it reuses the memory."""

    def hand_back(self) -> None:
        """End a loan for one call: what the owner does next comes behind dualk's work."""
        if self.stream is None:
            self.device.signal(self.device.own_stream)
        else:
            self.device.signal(self.stream)
            self.__del__ = NO_FINALIZER


class HostLoan(Loan):
    """A loan of the host's memory, which has no stream that could wait in the host's place."""

    __slots__ = ()

    def hand_back(self) -> None:
        self.device.synchronize()
        self.__del__ = NO_FINALIZER
