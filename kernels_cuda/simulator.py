"""The CUDA kernels in Numba's simulator, which NUMBA_ENABLE_CUDASIM=1 turns on. For tests."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import BlockThread

from dualk.arrays.layout import view_of_address
from dualk.runtime.device import Binder, Command, Signature, Slot, filled
from dualk.runtime.host import HostMemoryDevice
from dualk.runtime.memory import NULL, DevicePointer
from kernels_cuda.compiler import Kernel, grouped
from kernels_cuda.primitives import simulated


class SimulatedDevice(HostMemoryDevice):
    backend = "cuda"
    package = "kernels_cuda"
    name = "cuda:0"
    hardware = "Numba's simulator"
    kind = "simulator"
    # A pointer for each buffer lets the simulated primitives check every access.
    flat_addresses = False
    capability = (7, 5)
    compute_units = 1
    max_threads = 1024
    local_memory = 48 << 10

    def load(
        self,
        kernel: Kernel,
        signature: Signature,
        grid: tuple[int, ...],
        threads: int,
        arguments: Sequence[DevicePointer | np.generic | Slot],
    ) -> Binder:
        function = kernel.build(*kernel.constants)

        def bind(given: Sequence[Any]) -> Command:
            values: list[Any] = [
                _pointer(value, parameter.dtype) if isinstance(value, DevicePointer) else value
                for value, parameter in zip(filled(arguments, given), signature, strict=True)
            ]
            passed = grouped(function, values, lambda kind, fields: kind(*fields))
            return lambda stream: _simulate(function, grid, threads, passed)

        return bind


def _pointer(pointer: DevicePointer, dtype: np.dtype) -> simulated.Pointer:
    if pointer is NULL:
        return simulated.Pointer(np.empty(0, dtype))
    buffer = pointer.buffer
    shape = (buffer.nbytes // dtype.itemsize,)
    elements = view_of_address(buffer.address, shape, (dtype.itemsize,), dtype)
    return simulated.Pointer(elements, pointer.offset // dtype.itemsize)


def _simulate(
    function: Callable[..., None], grid: tuple[int, ...], threads: int, values: tuple[Any, ...]
) -> None:
    states = {index: simulated.Group(grid, threads) for index in np.ndindex((*grid, 1, 1)[:3])}
    errors: list[BaseException] = []

    def run_thread() -> None:
        if errors:
            return
        state = simulated.running.group = states[
            simulated.group(0), simulated.group(1), simulated.group(2)
        ]
        try:
            with np.errstate(all="ignore"):
                function(*values)
        except BaseException as error:
            errors.append(error)
            for waiting in state.barrier, *state.warps:
                waiting.abort()

    # Numba polls its threads, which starves them of the interpreter lock, so it is made to wait.
    with mock.patch.object(BlockThread, "is_alive", threading.Thread.join):
        cuda.jit(run_thread)[grid, threads]()
    if errors:
        raise errors[0]
