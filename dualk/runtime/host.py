"""Devices whose memory is the host's: NumPy, and the base of simulated ones."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dualk import specs
from dualk.arrays.array import Array
from dualk.arrays.layout import view_of_address
from dualk.arrays.ragged import Ragged
from dualk.dispatch.plans import Plan, Signature, Variant
from dualk.runtime.device import Command, Device, DeviceError, Result
from dualk.runtime.memory import ALIGNMENT, Buffer, DevicePointer


class HostMemoryDevice(Device):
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
    """Runs each spec's reference."""

    backend = name = "numpy"
    hardware = f"NumPy {np.__version__}"
    kind = "cpu"

    def variants(self, op: str) -> Sequence[Variant]:
        return [Variant("reference", partial(_plan_reference, specs.get(op).reference))]

    def load(
        self, kernel: Any, signature: Signature, groups: tuple[int, ...], threads: int
    ) -> Callable[..., Command]:
        raise DeviceError("the numpy device runs no kernels")


def on_host(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments on the numpy device, as a reference takes them: ndarrays and lists."""

    def convert(value: Any) -> Any:
        if isinstance(value, Array):
            return view_of_address(value.pointer.address, value.shape, value.strides, value.dtype)
        return [convert(item) for item in value] if isinstance(value, Ragged) else value

    return {name: convert(value) for name, value in arguments.items()}


def _plan_reference(reference: Callable[..., None], problem: object, device: Device) -> Plan:
    def bind(arguments: Mapping[str, Any], scratch: DevicePointer | None) -> Command:
        views = on_host(arguments)
        return lambda stream: reference(**views)

    plan = Plan(device)
    plan.steps.append(bind)
    return plan


def discover() -> list[Device]:
    return [NumpyDevice()]
