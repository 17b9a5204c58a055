"""Devices whose memory is the host's: NumPy, and the base of simulated ones."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dualk.runtime.device import Device, DeviceError, Result
from dualk.runtime.memory import ALIGNMENT, Buffer, DevicePointer


class HostMemoryDevice(Device):
    """A device that works in the host's memory, and is done when a command returns."""

    flat_addresses = True
    shares_host = True
    max_allocation = sys.maxsize // 2

    def allocate(self, nbytes: int) -> Buffer:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Buffer(memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT, nbytes)

    def free(self, buffer: Buffer) -> None:
        buffer.handle = None

    def upload(self, pointer: DevicePointer, data: np.ndarray) -> None:
        ctypes.memmove(pointer.address, data.ctypes.data, data.nbytes)

    def download(self, pointer: DevicePointer, data: np.ndarray) -> None:
        ctypes.memmove(data.ctypes.data, pointer.address, data.nbytes)

    def clear(self, pointer: DevicePointer, nbytes: int) -> None:
        ctypes.memset(pointer.address, 0, nbytes)

    def mark(self, stream: Any) -> None:
        """Work on the host is done when its command returns."""

    def has_passed(self, marker: Any, wait: bool) -> bool:
        return True

    def _run(self, command: Callable[[Any], Result], stream: Any) -> Result:
        # Kernels overflow and make NaN in silence.
        with np.errstate(all="ignore"):
            return command(stream)

    def _wait(self, stream: Any) -> None:
        """Nothing is ever under way."""

    def _adopt(self, stream: Any) -> Any:
        raise DeviceError(f"{self.name} has no streams")

    def _order(self, earlier: Any, later: Any) -> None:
        """There is only one stream."""


class NumpyDevice(HostMemoryDevice):
    """The device that runs each op's reference."""

    backend = name = "numpy"
    hardware = f"NumPy {np.__version__}"
    kind = "cpu"

    def load(self, *launch: Any, **named: Any) -> NoReturn:
        raise DeviceError("the numpy device runs no kernels")


def discover() -> list[Device]:
    return [NumpyDevice()]
