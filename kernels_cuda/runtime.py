"""CUDA devices: the only code that touches the driver."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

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
from dualk.runtime.memory import Buffer, DevicePointer, Finalized
from kernels_cuda import health
from kernels_cuda.compiler import Kernel, load_kernel
from kernels_cuda.parallel import precompile

if TYPE_CHECKING:
    from dualk.ops.elementwise.planning.rectangles import Rectangle

_LEGACY_STREAM = driver.CUstream(driver.CU_STREAM_LEGACY)
_LEGACY_HANDLE = ctypes.c_void_p(driver.CU_STREAM_LEGACY)
_FIRST_VERSION = 12000
"""Of the driver's interface."""
_UNTIMED = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING


def checked(outcome: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    status = outcome[0]
    if status:
        kind = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"the CUDA driver reports {status.name}")
    return outcome[-1]


@cache
def _bare(name: str) -> Callable[..., int]:
    """A driver function that takes ctypes' values, and returns its status as a plain integer.

    The bindings make objects of every status and result, which is a tenth of a repeated call.
    """
    status, address, _ = driver.cuGetProcAddress(name.encode(), _FIRST_VERSION, 0)
    checked((status,))
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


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
        super().__init__(own_stream=_LEGACY_STREAM)
        self._handle = checked(driver.cuDeviceGet(index))
        self._context: Any = None
        self._context_address = -1
        self._current = ctypes.c_size_t()
        self._read_current: Callable[[], object] = int
        """It puts the thread's context in `_current`, once this device has one to compare."""
        self._functions: dict[tuple[Kernel, Signature, int], Any] = {}
        self._awaited: list[tuple[Kernel, Signature, int]] = []
        self._event: Any = None
        self._dropped_graphs: deque[Any] = deque()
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
        self.max_allocation = checked(driver.cuDeviceTotalMem(self._handle))

    @staticmethod
    def stream_of(handle: int | None) -> Any:
        """The stream with a handle. Libraries call the legacy default stream None, 0 or 1.

        It stands in for 2 as well, which names another stream in each thread. CUDA orders all of
        those with the legacy stream, in both directions.
        """
        return _stream(handle) if handle and handle > 2 else _LEGACY_STREAM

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
        key = kernel, signature, threads
        if key not in self._functions:
            self._awaited.append(key)
        shape = *(*grid, 1, 1)[:3], threads, 1, 1, kernel.shared_bytes
        return _PackedLaunch(partial(self._function, key), shape, signature, arguments).bind

    def _function(self, key: tuple[Kernel, Signature, int]) -> Any:
        """Compiled at its first use, when the other kernels of its plan are known too."""
        if key not in self._functions:
            self.refuse_if_inherited()
            awaited, self._awaited = dict.fromkeys(self._awaited), []
            precompile([(*each, self.capability) for each in awaited])
            load = partial(self.pool.with_room, self._in_context, driver.cuModuleLoadData)
            module, entry = load_kernel(load, *key, self.capability)
            function = self.pool.with_room(
                self._in_context, driver.cuModuleGetFunction, module, entry
            )
            if shared_bytes := key[0].shared_bytes:
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._in_context(driver.cuFuncSetAttribute, function, limit, shared_bytes)
            self._functions[key] = function
        return self._functions[key]

    def capture(self, command: Command) -> Command:
        while self._dropped_graphs:
            # The driver lets a graph that is still running finish first.
            self._in_context(driver.cuGraphExecDestroy, self._dropped_graphs.popleft())
        graph = self.pool.with_room(self.submit, lambda _: _capture(command))
        return _Graph(graph, self._dropped_graphs).launch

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
            self._read_current = partial(_bare("cuCtxGetCurrent"), ctypes.byref(self._current))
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


def fill_rectangle(rectangle: Rectangle, dst: DevicePointer, bits: np.unsignedinteger) -> Command:
    """`bits` has up to four bytes."""
    size, count = 8 * bits.itemsize, rectangle.width // bits.itemsize
    if rectangle.height == 1:
        fill = partial(getattr(driver, f"cuMemsetD{size}Async"), dst.address, int(bits), count)
    else:
        arguments = dst.address, rectangle.pitches[0], int(bits), count, rectangle.height
        fill = partial(getattr(driver, f"cuMemsetD2D{size}Async"), *arguments)
    return lambda stream: checked(fill(stream))


def copy_rectangle(rectangle: Rectangle, dst: DevicePointer, src: DevicePointer) -> Command:
    if rectangle.height == 1:
        copy = partial(driver.cuMemcpyDtoDAsync, dst.address, src.address, rectangle.width)
    else:
        request = driver.CUDA_MEMCPY2D()
        request.dstMemoryType = request.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        request.dstDevice, request.srcDevice = dst.address, src.address
        request.dstPitch, request.srcPitch = rectangle.pitches
        request.WidthInBytes, request.Height = rectangle.width, rectangle.height
        copy = partial(driver.cuMemcpy2DAsync, request)
    return lambda stream: checked(copy(stream))


class _PackedLaunch:
    """A launch whose arguments are packed once: eight bytes for each, then a pointer to each.

    Its commands share them, and each writes its own values first. They run under the device's lock,
    and the driver copies the arguments during the launch.
    """

    def __init__(
        self,
        get_function: Callable[[], Any],
        shape: tuple[int, ...],
        signature: Signature,
        arguments: Sequence[DevicePointer | np.generic | Slot],
    ):
        self._get_function, self._shape = get_function, shape
        count = len(arguments)
        self._packed = array(
            "Q", 2 * [0 if type(each) is Slot else _bits(each) for each in arguments]
        )
        start = self._packed.buffer_info()[0]
        self._packed[count:] = array("Q", range(start, start + 8 * count, 8))
        self._addresses = start + 8 * count
        slots = [(index, *each) for index, each in enumerate(arguments) if isinstance(each, Slot)]
        self._pointers = [slot for slot in slots if signature[slot[0]].is_pointer]
        self._scalars = [slot for slot in slots if not signature[slot[0]].is_pointer]
        self._held: list[object] = [None] * count
        """The scalars whose bits are in place."""
        self._launch: Any = None

    def bind(self, values: Sequence[Any]) -> Command:
        if self._launch is None:
            self._launch = partial(driver.cuLaunchKernel, self._get_function(), *self._shape)
        return partial(self._run, values)

    def _run(self, values: Sequence[Any], stream: Any) -> None:
        packed = self._packed
        for index, position, offset in self._pointers:
            packed[index] = values[position][1] + offset
        for index, position, _ in self._scalars:
            if values[position] is not self._held[index]:
                self._held[index] = None
                packed[index] = _bits(values[position])
                self._held[index] = values[position]
        if (outcome := self._launch(stream, self._addresses, 0))[0]:
            checked(outcome)


def _bits(value: Any) -> int:
    if type(value) is DevicePointer:
        return value.address
    return int.from_bytes(value.tobytes(), "little")


class _Graph(Finalized):
    """An executable graph, which is destroyed some time after it is dropped."""

    def __init__(self, handle: Any, dropped: deque[Any]):
        self.__del__ = partial(dropped.append, handle)
        self._launch = partial(_bare("cuGraphLaunch"), ctypes.c_void_p(int(handle)))

    def launch(self, stream: Any) -> None:
        if status := self._launch(
            _LEGACY_HANDLE if stream is _LEGACY_STREAM else ctypes.c_void_p(int(stream))
        ):
            checked((driver.CUresult(status),))


def _capture(command: Command) -> Any:
    """An executable graph of all that a command enqueues."""
    stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
    try:
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuStreamBeginCapture(stream, mode))
        try:
            command(stream)
        finally:
            graph = checked(driver.cuStreamEndCapture(stream))
        executable = driver.cuGraphInstantiate(graph, 0)
        checked(driver.cuGraphDestroy(graph))
        return checked(executable)
    finally:
        driver.cuStreamDestroy(stream)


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
