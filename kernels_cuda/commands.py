"""What goes on a CUDA stream: launches, graphs, fills and copies."""

from __future__ import annotations

import ctypes
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

from dualk.runtime.device import Command, DeviceError, Signature, Slot
from dualk.runtime.memory import DevicePointer, Finalized

if TYPE_CHECKING:
    from dualk.ops.elementwise.planning.rectangles import Rectangle

LEGACY_STREAM = driver.CUstream(driver.CU_STREAM_LEGACY)
_LEGACY_HANDLE = ctypes.c_void_p(driver.CU_STREAM_LEGACY)
_FIRST_VERSION = 12000
"""Of the driver's interface."""
_RUNS_BEFORE_A_GRAPH = 8


def checked(outcome: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    status = outcome[0]
    if status:
        kind = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"the CUDA driver reports {status.name}")
    return outcome[-1]


@cache
def bare(name: str, may_block: bool = True) -> Callable[..., int]:
    """A driver function that takes ctypes' values, and returns its status as a plain integer.

    The bindings make objects of every status and result, which is a tenth of a repeated call.
    """
    status, address, _ = driver.cuGetProcAddress(name.encode(), _FIRST_VERSION, 0)
    checked((status,))
    # Letting other threads run takes longer than the quickest functions do.
    prototype = ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE
    return prototype(ctypes.c_int)(int(address))


class KernelLaunch:
    """A launch whose arguments are packed once: eight bytes for each, then a pointer to each.

    Calling it binds it. Its commands share the packed arguments, and each writes its own values
    first. They run under the device's lock, and the driver copies the arguments at once.
    """

    def __init__(
        self,
        get_function: Callable[[], Any],
        shape: tuple[int, ...],
        signature: Signature,
        arguments: Sequence[DevicePointer | np.generic | Slot],
        starts_early: bool = False,
    ):
        """`shape` is the grid's three lengths, the group's, and the bytes of shared memory."""
        self._get_function, self._shape = get_function, shape
        self._starts_early = starts_early
        self._function: Any = None
        count = len(arguments)
        fixed = [0 if type(each) is Slot else _bits(each) for each in arguments]
        self._packed = array("Q", 2 * fixed)
        start = self._packed.buffer_info()[0]
        self._packed[count:] = array("Q", range(start, start + 8 * count, 8))
        self._addresses = start + 8 * count
        slots = [(index, *each) for index, each in enumerate(arguments) if isinstance(each, Slot)]
        self._pointers = [slot for slot in slots if signature[slot[0]].is_pointer]
        self._scalars = [slot for slot in slots if not signature[slot[0]].is_pointer]
        self._held: list[object] = [None] * count
        """The scalars whose bits are in place."""

    def __call__(self, values: Sequence[Any]) -> Command:
        self.load()
        return partial(self.run, values)

    def load(self) -> None:
        if self._function is None:
            self._function = self._get_function()

    def pack(self, values: Sequence[Any]) -> None:
        packed, held = self._packed, self._held
        for index, position, offset in self._pointers:
            packed[index] = values[position][1] + offset
        for index, position, _ in self._scalars:
            if values[position] is not held[index]:
                held[index] = None
                packed[index] = _bits(values[position])
                held[index] = values[position]

    def run(self, values: Sequence[Any], stream: Any) -> None:
        self.pack(values)
        if self._starts_early and _follows_a_kernel(stream):
            config = _early_launch(self._shape, stream)
            checked(driver.cuLaunchKernelEx(config, self._function, self._addresses, 0))
        else:
            checked(driver.cuLaunchKernel(self._function, *self._shape, stream, self._addresses, 0))

    def as_node(self) -> Any:
        """The parameters of a graph's node, which point to the packed arguments."""
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._addresses
        return _with_shape(node, self._shape)


def _with_shape(launch: Any, shape: tuple[int, ...]) -> Any:
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = shape[:3]
    launch.blockDimX, launch.blockDimY, launch.blockDimZ, launch.sharedMemBytes = shape[3:]
    return launch


def _follows_a_kernel(stream: Any) -> bool:
    """Whether the stream is being captured, and its next node would wait for one kernel alone."""
    outcome = driver.cuStreamGetCaptureInfo(stream)
    checked(outcome)
    kinds = [checked(driver.cuGraphNodeGetType(node)) for node in outcome[4] or ()]
    return kinds == [driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL]


def _early_launch(shape: tuple[int, ...], stream: Any) -> Any:
    """The settings for what NVIDIA calls a programmatic dependent launch."""
    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    config = driver.CUlaunchConfig()
    config.hStream, config.attrs, config.numAttrs = stream, [early], 1
    return _with_shape(config, shape)


def _bits(value: Any) -> int:
    if type(value) is DevicePointer:
        return value.address
    return int.from_bytes(value.tobytes(), "little")


class KernelSequence:
    """A plan's kernels, for operands that change from call to call. Calling it binds it.

    Once it has run a few times it becomes a graph: setting a node's arguments takes a fifth of the
    time that a launch does.
    """

    def __init__(self, kernels: Sequence[KernelLaunch], graphs: Graphs):
        self._kernels, self._graphs = kernels, graphs
        self._is_loaded = False
        self._runs = 0
        self._graph: Graph | None = None
        self._nodes: list[Any] = []
        self._updates: list[tuple[Callable[[Sequence[Any]], None], Callable[[], int]]] = []

    def __call__(self, values: Sequence[Any]) -> Command:
        if not self._is_loaded:
            for kernel in self._kernels:
                kernel.load()
            self._is_loaded = True
        return partial(self._run, values)

    def _run(self, values: Sequence[Any], stream: Any) -> None:
        if self._graphs.is_capturing or self._runs < _RUNS_BEFORE_A_GRAPH:
            self._runs += not self._graphs.is_capturing
            for kernel in self._kernels:
                kernel.run(values, stream)
            return
        graph = self._graph or self._build()
        for pack, update in self._updates:
            pack(values)
            if status := update():
                checked((driver.CUresult(status),))
        graph.launch(stream)

    def _build(self) -> Graph:
        self._nodes = [kernel.as_node() for kernel in self._kernels]
        template, handles = checked(driver.cuGraphCreate(0)), list[Any]()
        for node in self._nodes:
            earlier = handles[-1:]
            handles.append(
                checked(driver.cuGraphAddKernelNode(template, earlier, len(earlier), node))
            )
        graph, update = self._graphs.instantiate(template), bare("cuGraphExecKernelNodeSetParams")
        self._updates = [
            (
                kernel.pack,
                partial(update, *map(ctypes.c_void_p, (graph.handle, int(handle), node.getPtr()))),
            )
            for kernel, handle, node in zip(self._kernels, handles, self._nodes, strict=True)
        ]
        self._graph = graph
        return graph


class Graph(Finalized):
    """An executable graph."""

    def __init__(self, executable: Any, finalizer: Callable[[], object]):
        self.__del__ = finalizer
        self.handle = int(executable)
        self.try_launch = partial(bare("cuGraphLaunch"), ctypes.c_void_p(self.handle))

    def launch(self, stream: Any) -> None:
        handle = _LEGACY_HANDLE if stream is LEGACY_STREAM else ctypes.c_void_p(int(stream))
        if status := self.try_launch(handle):
            checked((driver.CUresult(status),))


class Graphs:
    """The maker of a device's graphs. Its methods need the device's lock and context."""

    def __init__(self) -> None:
        self.is_capturing = False
        self._dropped: deque[tuple[Any, Any]] = deque()
        self._branches: list[tuple[Any, Any]] = []
        """A stream and an event for each."""

    def branch(self, commands: Sequence[Command], stream: Any) -> None:
        """Run commands on streams of their own, between what is on a stream and what comes next."""
        while len(self._branches) < len(commands):
            event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            self._branches.append((_new_stream(), event))
        (_, start), *others = self._branches[: len(commands)]
        checked(driver.cuEventRecord(start, stream))
        commands[0](stream)
        for command, (side, end) in zip(commands[1:], others, strict=True):
            checked(driver.cuStreamWaitEvent(side, start, 0))
            command(side)
            checked(driver.cuEventRecord(end, side))
            checked(driver.cuStreamWaitEvent(stream, end, 0))

    def capture(self, command: Command) -> Graph:
        """A graph of all that a command enqueues."""
        stream = _new_stream()
        try:
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            checked(driver.cuStreamBeginCapture(stream, mode))
            try:
                self.is_capturing = True
                command(stream)
            finally:
                self.is_capturing = False
                template = checked(driver.cuStreamEndCapture(stream))
        finally:
            driver.cuStreamDestroy(stream)
        return self.instantiate(template)

    def instantiate(self, template: Any) -> Graph:
        """The executable of a graph, which keeps that. Dropped ones are destroyed now."""
        while self._dropped:
            # The driver lets a graph that is still running finish first.
            executable, its_template = self._dropped.popleft()
            checked(driver.cuGraphExecDestroy(executable))
            checked(driver.cuGraphDestroy(its_template))
        executable = checked(driver.cuGraphInstantiate(template, 0))
        return Graph(executable, partial(self._dropped.append, (executable, template)))


def _new_stream() -> Any:
    return checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


def fill_rectangle(rectangle: Rectangle, dst: DevicePointer, bits: np.unsignedinteger) -> Command:
    """The driver's fill of a rectangle. `bits` has up to four bytes."""
    size, count = 8 * bits.itemsize, rectangle.width // bits.itemsize
    if rectangle.height == 1:
        fill = partial(getattr(driver, f"cuMemsetD{size}Async"), dst.address, int(bits), count)
    else:
        arguments = dst.address, rectangle.pitches[0], int(bits), count, rectangle.height
        fill = partial(getattr(driver, f"cuMemsetD2D{size}Async"), *arguments)
    return lambda stream: checked(fill(stream))


def copy_rectangle(rectangle: Rectangle, dst: DevicePointer, src: DevicePointer) -> Command:
    """The driver's copy of a rectangle."""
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
