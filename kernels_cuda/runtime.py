"""CUDA devices: their contexts, streams, memory and modules."""

from __future__ import annotations

import ctypes
import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from dualk.runtime import exits
from dualk.runtime.device import (
    Binder,
    Command,
    Device,
    DeviceError,
    Result,
    Signature,
    Slot,
)
from dualk.runtime.memory import Buffer, DevicePointer
from kernels_cuda import health
from kernels_cuda.commands import (
    LEGACY_STREAM,
    Graph,
    Graphs,
    KernelLaunch,
    KernelSequence,
    bare,
    checked,
)
from kernels_cuda.compiler import Kernel, can_start_early, load_kernel
from kernels_cuda.parallel import backlog

_UNTIMED = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
_MOST_SPREAD_GROUPS = 3
"""On a compute unit. To spread more would leave too little of the L1 cache."""


@lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    """One object for each handle, so that `is` can compare streams."""
    return driver.CUstream(handle)


class CudaDevice(Device):
    """A GPU in its primary context, which PyTorch, CuPy and Numba also use."""

    backend = "cuda"
    package = "kernels_cuda"
    kind = "gpu"
    flat_addresses = True

    def __init__(self, index: int):
        super().__init__(own_stream=LEGACY_STREAM)
        self._handle = checked(driver.cuDeviceGet(index))
        self._context: Any = None
        self._context_address = -1
        self._current = ctypes.c_size_t()
        self._read_current: Callable[[], object] = int
        """It puts the thread's context in `_current`, once this device has one to compare."""
        self._functions: dict[tuple[Kernel, Signature, int], Any] = {}
        self._event: Any = None
        self._graphs = Graphs()
        exits.last_thing(self.shut_down)
        self.index = index
        self.name = f"cuda:{index}"
        self.hardware = checked(driver.cuDeviceGetName(128, self._handle)).split(b"\0")[0].decode()
        self.capability = (
            self._attribute("COMPUTE_CAPABILITY_MAJOR"),
            self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self._driver_version = checked(driver.cuDriverGetVersion())
        self.compute_units = self._attribute("MULTIPROCESSOR_COUNT")
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self.local_memory = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK")
        self._shared_memory = self._attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
        self.max_allocation = checked(driver.cuDeviceTotalMem(self._handle))

    @staticmethod
    def stream_of(handle: int | None) -> Any:
        """The stream with a handle. Libraries call the legacy default stream None, 0 or 1.

        It stands in for 2 as well, which names another stream in each thread. CUDA orders all of
        those with the legacy stream, in both directions.
        """
        return _stream(handle) if handle and handle > 2 else LEGACY_STREAM

    def index_of(self, address: int, name: str) -> int:
        """Which GPU holds another library's memory."""
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = driver.cuPointerGetAttribute(ordinal, address)
        if status:
            raise ValueError(f"{name} is at {address:#x}, which CUDA does not know: {status.name}")
        return index

    def fault(self, afresh: bool = False) -> str | None:
        return health.fault_of(self.capability, self._driver_version)

    def drain(self) -> None:
        self._in_context(driver.cuCtxSynchronize)

    def allocate(self, nbytes: int) -> Buffer:
        pointer = self._in_context(driver.cuMemAlloc, nbytes)
        return Buffer(pointer, int(pointer), nbytes)

    def free(self, buffer: Buffer) -> None:
        self._in_context(driver.cuMemFree, buffer.handle)

    def upload(self, pointer: DevicePointer, data: np.ndarray) -> None:
        self._enqueue(driver.cuMemcpyHtoDAsync, pointer.address, data.ctypes.data, data.nbytes)
        self.synchronize()

    def download(self, pointer: DevicePointer, data: np.ndarray) -> None:
        self._enqueue(driver.cuMemcpyDtoHAsync, data.ctypes.data, pointer.address, data.nbytes)
        self.synchronize()

    def clear(self, pointer: DevicePointer, nbytes: int) -> None:
        fill = partial(driver.cuMemsetD8Async, pointer.address, 0, nbytes)
        self.submit(lambda stream: checked(fill(stream)), nbytes)

    def load(
        self,
        kernel: Kernel,
        signature: Signature,
        grid: tuple[int, ...],
        threads: int,
        arguments: Sequence[DevicePointer | np.generic | Slot],
    ) -> Binder:
        key = kernel, signature, kernel.most_threads or threads
        if key not in self._functions:
            backlog.add((*key, self.capability))
        shared_bytes = kernel.shared_bytes
        starts_early = kernel.starts_early and can_start_early(self.capability)
        if starts_early and shared_bytes:
            shared_bytes = max(shared_bytes, self._elbow_room(kernel, math.prod(grid)))
        shape = *(*grid, 1, 1)[:3], threads, 1, 1, shared_bytes
        get_function = partial(self._function, key)
        return KernelLaunch(get_function, shape, signature, arguments, starts_early)

    def _elbow_room(self, kernel: Kernel, groups: int) -> int:
        """The shared memory with which no compute unit can take more than its share of the groups.

        Groups that start early would otherwise crowd onto the few units that are free by then.
        """
        share = -(-groups // self.compute_units)
        is_needed = share < kernel.resident_groups and share <= _MOST_SPREAD_GROUPS
        return self._shared_memory // (share + 1) if is_needed else 0

    def link(self, binders: Sequence[Binder]) -> Binder:
        kernels = [binder for binder in binders if isinstance(binder, KernelLaunch)]
        if len(kernels) == len(binders) > 0:
            return KernelSequence(kernels, self._graphs)
        return super().link(binders)

    def compile_ahead(self) -> None:
        backlog.offer()

    def _function(self, key: tuple[Kernel, Signature, int]) -> Any:
        """A kernel's function, compiled at its first use, when the rest of its plan is known."""
        if key not in self._functions:
            self.refuse_if_inherited()
            backlog.claim((*key, self.capability))
            load = partial(self.pool.with_room, self._in_context, driver.cuModuleLoadData)
            module, entry = load_kernel(load, *key, self.capability)
            function = self.pool.with_room(
                self._in_context, driver.cuModuleGetFunction, module, entry
            )
            if key[0].shared_bytes:
                most = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._in_context(driver.cuFuncSetAttribute, function, limit, most)
            self._functions[key] = function
        return self._functions[key]

    def capture(self, command: Command) -> Command:
        return self._graph_of(command).launch

    def capture_unordered(self, command: Command) -> Callable[[int], None]:
        graph = self._graph_of(command)

        def start(stream: int) -> None:
            # It fails on a thread that has no context yet.
            if graph.try_launch(ctypes.c_void_p(stream)):
                self.submit_unordered(graph.launch, stream, False)

        return start

    def _graph_of(self, command: Command) -> Graph:
        return self.pool.with_room(self.submit, lambda _: self._graphs.capture(command))

    def submit_unordered(self, command: Command, stream: int, is_captured: bool) -> None:
        with self._lock:
            try:
                self._graphs.is_capturing = is_captured
                self._run(command, self.stream_of(stream))
            finally:
                self._graphs.is_capturing = False

    def side_by_side(self, commands: Sequence[Command]) -> Command:
        return partial(self._graphs.branch, commands) if len(commands) > 1 else commands[0]

    def mark(self, stream: Any) -> Any:
        event = checked(driver.cuEventCreate(_UNTIMED))
        checked(driver.cuEventRecord(event, stream))
        return event

    def has_passed(self, marker: Any, wait: bool) -> bool:
        status = driver.cuEventSynchronize(marker) if wait else driver.cuEventQuery(marker)
        if status[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
            return False
        checked(status)
        checked(driver.cuEventDestroy(marker))
        return True

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(driver.cuDeviceGetAttribute(attribute, self._handle))

    def _in_context(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.submit(lambda _: checked(function(*arguments)))

    def _enqueue(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.submit(lambda stream: checked(function(*arguments, stream)))

    def _run(self, command: Callable[[Any], Result], stream: Any) -> Result:
        # The caller holds the lock, which also guards `_current`.
        self._read_current()
        if (current := self._current.value) == self._context_address:
            return command(stream)
        if self._context_address < 0:
            self._context = checked(driver.cuDevicePrimaryCtxRetain(self._handle))
            self._read_current = partial(
                bare("cuCtxGetCurrent", may_block=False), ctypes.byref(self._current)
            )
            self._context_address = int(self._context)
            return self._run(command, stream)
        # Other libraries take the thread's context for their current device, or else the first.
        if not current and self.name == "cuda:0":
            checked(driver.cuCtxSetCurrent(self._context))
            return command(stream)
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            return command(stream)
        finally:
            driver.cuCtxPopCurrent()

    def _wait(self, stream: Any) -> None:
        checked(driver.cuStreamSynchronize(stream))

    def _adopt(self, stream: Any) -> Any:
        if hasattr(stream, "__cuda_stream__"):
            _, stream = stream.__cuda_stream__()
        if not isinstance(stream, int | driver.CUstream):
            raise TypeError(
                f"{self.name} takes a CUDA stream or its handle, not {type(stream).__name__}"
            )
        adopted = self.stream_of(int(stream))
        if int(self._in_context(driver.cuStreamGetCtx, adopted)) != int(self._context):
            raise ValueError(f"the stream does not belong to {self.name}")
        return adopted

    def _order(self, earlier: Any, later: Any) -> None:
        def order(_: Any) -> None:
            # A wait is for what the event held at the time, so one event serves them all.
            if self._event is None:
                self._event = checked(driver.cuEventCreate(_UNTIMED))
            checked(driver.cuEventRecord(self._event, earlier))
            checked(driver.cuStreamWaitEvent(later, self._event, 0))

        self._run(order, None)


def discover() -> list[Device]:
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0":
        from kernels_cuda.simulator import SimulatedDevice

        return [SimulatedDevice()]
    # Other libraries install the driver's bindings, without the compiler.
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError("numba-cuda is not installed")
    try:
        status = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError("NVIDIA's driver was not found") from error
    checked(status)
    return [CudaDevice(index) for index in range(checked(driver.cuDeviceGetCount()))]
