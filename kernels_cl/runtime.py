"""OpenCL devices: the only code that touches the driver."""

from __future__ import annotations

import atexit
import mmap
import os
import sysconfig
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyopencl as cl

from dualk.backend import Command, Device, DeviceError, Result
from dualk.memory import ALIGNMENT, Buffer, Place
from dualk.plans import Signature
from kernels_cl.compiler import Kernel, build

if TYPE_CHECKING:
    from dualk.planning.moves.rectangles import Rectangle

_FILL_WINDOW = 1 << 30
"""NVIDIA's fill fails from byte 2^31 of a buffer, so a large one is filled through windows."""
_OWN_QUEUE = object()
"""Stands for the device's queue, which is not made until it is needed."""


class OpenCLDevice(Device):
    backend = "opencl"
    package = "kernels_cl"
    flat_addresses = False

    def __init__(self, index: int, handle: Any):
        super().__init__(own_stream=_OWN_QUEUE)
        self.handle = handle
        self.name = f"opencl:{index}"
        self.hardware = f"{handle.name.strip()} ({handle.platform.name})"
        self.kind = _kind(handle)
        self.compute_units = handle.max_compute_units
        self.max_threads = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
        self.local_memory = handle.local_mem_size
        self.max_allocation = handle.max_mem_alloc_size
        self.has_float64 = "cl_khr_fp64" in handle.extensions
        if "cl_nv_device_attribute_query" in handle.extensions:
            self.capability = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
        self._kernels: dict[tuple[Kernel, Signature, int], _SharedKernel] = {}
        self._next_address = ALIGNMENT

    @cached_property
    def queue(self) -> Any:
        """dualk's own queue. One for `stream` must be made in the same context."""
        with self._lock:
            if "queue" in vars(self):
                return vars(self)["queue"]
            # On Intel's runtime, a queue does not keep its context alive.
            self._context = cl.Context([self.handle])
            queue = cl.CommandQueue(self._context)
            if self.kind == "cpu":
                # Its buffers are NumPy's memory, which must outlive the kernels.
                atexit.register(queue.finish)
            return queue

    def allocate(self, nbytes: int) -> Buffer:
        def allocate_now(queue: Any) -> Buffer:
            handle = (_host_buffer if self.kind == "cpu" else _device_buffer)(queue, nbytes)
            # Buffers have no addresses here, so each gets a range of made-up ones.
            address = self._next_address
            self._next_address += (nbytes // ALIGNMENT + 1) * ALIGNMENT
            return Buffer(handle, address, nbytes)

        return self.submit(allocate_now)

    def free(self, buffer: Buffer) -> None:
        buffer.handle.release()

    def upload(self, place: Place, data: np.ndarray) -> None:
        handle, offset = place.buffer.handle, place.offset
        self.submit(lambda queue: cl.enqueue_copy(queue, handle, data, dst_offset=offset))

    def download(self, place: Place, data: np.ndarray) -> None:
        handle, offset = place.buffer.handle, place.offset
        self.submit(lambda queue: cl.enqueue_copy(queue, data, handle, src_offset=offset))

    def clear(self, place: Place, nbytes: int) -> None:
        self.submit(partial(_fill, place, nbytes, np.uint8(0)))

    def load(
        self, kernel: Kernel, signature: Signature, groups: tuple[int, ...], threads: int
    ) -> Callable[..., Command]:
        key = kernel, signature, threads
        if key not in self._kernels:
            self._kernels[key] = self.submit(lambda queue: _SharedKernel(queue.context, *key))
        local_size = (threads, 1, 1)[: len(groups)]
        return partial(self._kernels[key].bind, (groups[0] * threads, *groups[1:]), local_size)

    def _run(self, command: Callable[[Any], Result], stream: Any) -> Result:
        try:
            return command(self._queue_of(stream))
        except cl.MemoryError as error:
            raise MemoryError(f"{self.name} is out of memory: {error}") from error
        except cl.Error as error:
            raise DeviceError(f"{self!r} failed: {error}") from error

    def _queue_of(self, stream: Any) -> Any:
        return self.queue if stream is _OWN_QUEUE else stream

    def _wait(self, stream: Any) -> None:
        stream.finish()

    def _adopt(self, stream: Any) -> Any:
        if not isinstance(stream, cl.CommandQueue):
            raise TypeError(
                f"{self.name} takes a pyopencl.CommandQueue, not {type(stream).__name__}"
            )
        if stream.context != self.queue.context:
            raise ValueError(f"the queue must be made in {self.name}'s context, `.queue.context`")
        if stream.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("the queue must run its commands in order")
        return stream

    def _order(self, earlier: Any, later: Any) -> None:
        marker = cl.enqueue_marker(self._queue_of(earlier))
        # OpenCL lets one queue wait for another's event only after that one is flushed.
        self._queue_of(earlier).flush()
        cl.enqueue_barrier(self._queue_of(later), [marker])


def _device_buffer(queue: Any, nbytes: int) -> Any:
    handle = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)
    # Drivers allocate lazily; this makes them say now if they cannot.
    cl.enqueue_migrate_mem_objects(queue, [handle], cl.mem_migration_flags.CONTENT_UNDEFINED)
    return handle


def _host_buffer(queue: Any, nbytes: int) -> Any:
    """NumPy asks for huge pages, which CPU runtimes do not; they are a tenth faster to stream."""
    memory = np.empty(nbytes + mmap.PAGESIZE, np.uint8)
    pages = memory[-memory.ctypes.data % mmap.PAGESIZE :][:nbytes]
    return cl.Buffer(
        queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=pages
    )


def fill_rectangle(rectangle: Rectangle, dst: Place, bits: np.unsignedinteger) -> Command:
    """OpenCL fills only a rectangle of one run."""
    return partial(_fill, dst, rectangle.width, bits)


def copy_rectangle(rectangle: Rectangle, dst: Place, src: Place) -> Command:
    """The last row goes by itself: NVIDIA wants a whole pitch for each row of a rectangle."""
    buffers = dst.buffer.handle, src.buffer.handle
    rows, (dst_pitch, src_pitch) = rectangle.height - 1, rectangle.pitches

    def copy(queue: Any) -> None:
        if rows:
            cl.enqueue_copy(
                queue,
                *buffers,
                dst_origin=divmod(dst.offset, dst_pitch)[::-1],
                src_origin=divmod(src.offset, src_pitch)[::-1],
                region=(rectangle.width, rows),
                dst_pitches=(dst_pitch,),
                src_pitches=(src_pitch,),
            )
        cl.enqueue_copy(
            queue,
            *buffers,
            dst_offset=dst.offset + rows * dst_pitch,
            src_offset=src.offset + rows * src_pitch,
            byte_count=rectangle.width,
        )

    return copy


def _fill(place: Place, nbytes: int, pattern: np.unsignedinteger, queue: Any) -> None:
    end = place.offset + nbytes
    for origin in range(place.offset - place.offset % _FILL_WINDOW, end, _FILL_WINDOW):
        start, stop = max(place.offset - origin, 0), min(end - origin, _FILL_WINDOW)
        window = place.buffer.handle.get_sub_region(origin, stop) if origin else place.buffer.handle
        cl.enqueue_fill_buffer(queue, window, pattern, start, stop - start)


class _SharedKernel:
    """A kernel holds one set of arguments, so it is told them again only when they change."""

    def __init__(self, context: Any, kernel: Kernel, signature: Signature, threads: int):
        self._kernel = cl.Kernel(build(context, kernel, threads), kernel.name)
        kinds = [(None, np.int64) if is_pointer else (dtype,) for dtype, is_pointer in signature]
        self._kernel.set_arg_types([kind for parameter in kinds for kind in parameter])
        self._held: list[Any] | None = None

    def bind(
        self, global_size: tuple[int, ...], local_size: tuple[int, ...], *arguments: Any
    ) -> Command:
        values: list[Any] = []
        for value in arguments:
            values += (value.buffer.handle, value.offset) if isinstance(value, Place) else (value,)

        def launch(queue: Any) -> None:
            if self._held is not values:
                self._held = None
                self._kernel.set_args(*values)
                self._held = values
            cl.enqueue_nd_range_kernel(queue, self._kernel, global_size, local_size)

        return launch


def _kind(handle: Any) -> Literal["gpu", "cpu", "simulator"]:
    if "Oclgrind" in handle.platform.name:
        return "simulator"
    return "cpu" if handle.type & cl.device_type.CPU else "gpu"


def _announce_intel_runtime() -> None:
    """The runtime of the `cpu` extra is not registered with the OpenCL loader by its install."""
    root = Path(sysconfig.get_path("data"))
    known = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    for library in (root / "lib/libintelocl.so", root / "Library/bin/intelocl64.dll"):
        if library.exists() and str(library) not in known:
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [*known, str(library)]))


def discover() -> list[Device]:
    _announce_intel_runtime()
    try:
        # A driver that is registered twice lists its devices twice.
        handles = dict.fromkeys(
            handle for platform in cl.get_platforms() for handle in platform.get_devices()
        )
    except cl.Error as error:
        raise DeviceError(f"no OpenCL runtime was found ({error})") from error
    usable = [handle for handle in handles if handle.available and handle.compiler_available]
    usable.sort(key=lambda h: (("gpu", "cpu", "simulator").index(_kind(h)), -h.max_compute_units))
    return [OpenCLDevice(index, handle) for index, handle in enumerate(usable)]
