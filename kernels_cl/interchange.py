"""PyOpenCL's arrays and queues, in and out."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.imports import check_aligned
from dualk.arrays.layout import VECTOR_BYTES, byte_bounds
from dualk.runtime.loans import Loan
from dualk.runtime.memory import DevicePointer
from kernels_cl.runtime import OpenCLDevice, device_in


class _ArrayLoan(Loan):
    __slots__ = ()

    def hand_back(self) -> None:
        self.owner.add_event(self.device.submit(self.device.mark))
        if self.owner.queue is not None:
            self.device.signal(self.owner.queue)


def device_on(queue: Any) -> OpenCLDevice:
    """The device in a queue's context, which runs on that queue from now on."""
    device = device_in(queue.context, queue.device, queue)
    device.use_queue(queue)
    return device


def borrow(array: Any, name: str) -> Array:
    queue = array.queue
    device = device_in(array.context, queue.device if queue else array.context.devices[0], queue)
    dtype = dtypes.supported(array.dtype, device, name)
    if not array.dtype.isnative:
        raise TypeError(f"{name} has dtype {array.dtype}, which is not in the device's byte order")
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    if not array.size:
        block = device.empty_block()
        return Array(device, block, block.pointer, shape, strides, dtype)
    memory = array.base_data
    if not isinstance(memory, cl.MemoryObjectHolder):
        raise TypeError(f"{name} must lie in a buffer, not in {type(memory).__name__}")
    low, high = byte_bounds(int(array.offset), shape, strides, dtype.itemsize)
    if low < 0 or high > memory.size:
        raise ValueError(f"{name} reaches bytes {low} to {high} of a buffer of {memory.size}")
    buffer = device.buffer_of(memory.associated_memobject or memory)
    if buffer.address % VECTOR_BYTES:
        raise ValueError(f"{name}'s buffer is over host memory not aligned to {VECTOR_BYTES} bytes")
    pointer = DevicePointer(buffer, buffer.address + memory.offset + int(array.offset))
    check_aligned(name, pointer.address, shape, strides, dtype.itemsize)
    if queue is not None:
        device.wait_for(queue)
    if events := list(array.events):
        device.submit(lambda own: cl.enqueue_barrier(own, events))
    writeable = not memory.flags & cl.mem_flags.READ_ONLY
    start = pointer.moved(low - int(array.offset))
    return Array(
        device,
        _ArrayLoan(device, start, high - low, array),
        pointer,
        shape,
        strides,
        dtype,
        writeable,
    )


def export(array: Array) -> Any:
    import pyopencl.array

    if not array.writeable:
        raise ValueError(f"{array!r} is read-only, which PyOpenCL's arrays cannot be")
    handle = cl.Buffer.from_int_ptr(array.pointer.buffer.handle.int_ptr)
    # Every view that PyOpenCL makes shares this handle, and so keeps the memory from the pool.
    handle.block = array.block
    queue = array.device.submit(lambda queue: queue)
    array.device.pool.export(array.block, queue)
    return pyopencl.array.Array(
        queue,
        array.shape,
        array.dtype,
        data=handle,
        offset=array.pointer.offset,
        strides=array.strides,
    )
