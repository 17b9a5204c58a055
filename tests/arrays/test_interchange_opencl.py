"""PyOpenCL's arrays, queues and contexts."""

import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import dualk
from dualk import ops
from tests.helpers.arrays import assert_same, counting
from tests.helpers.devices import keep_busy, users_queue

SIZE = 1 << 16


@pytest.fixture(params=["its own context", "dualk's context"])
def queue(opencl, request):
    if request.param == "its own context":
        return users_queue(opencl)
    return cl.CommandQueue(opencl.queue.context)


def test_arrays_are_shared(queue):
    x, y = cla.to_device(queue, counting(4, 6)), cla.to_device(queue, np.zeros((6, 3), "f4"))
    assert ops.copy(x[1:, ::-1].T, y) is y
    assert_same(y.get(), counting(4, 6)[1:, ::-1].T)
    total = ops.reduce(x, axis=0)
    assert total.device.queue.context == queue.context
    assert_same(total.to_pyopencl().get(), counting(4, 6).sum(0))
    assert float(ops.reduce(cla.empty(queue, 0, "f4"))) == 0


def test_dualk_waits_for_the_arrays_queue(queue):
    x = cla.to_device(queue, np.zeros(SIZE, "f4"))
    device = dualk.asarray(x).device
    y = ops.copy(x, dualk.empty(SIZE, device=device))
    other, gate = cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    cl.enqueue_fill_buffer(other, x.data, np.float32(2), 0, x.nbytes, wait_for=[gate])
    try:
        ops.copy(x.with_queue(other), y)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert set(y.numpy()) == {2}


def test_the_arrays_queue_waits_for_dualk(queue):
    x, seen = cla.to_device(queue, np.zeros(SIZE, "f4")), np.empty(SIZE, "f4")
    other = cl.CommandQueue(queue.context)
    keep_busy(dualk.asarray(x).device)
    ops.reset(x.with_queue(other), 3)
    cl.enqueue_copy(other, seen, x.data)
    assert set(seen) == {3}


def test_aliases_overlap(queue):
    whole = cla.to_device(queue, counting(2 * SIZE))
    part = cla.Array(queue, SIZE, "f4", data=whole.data.get_sub_region(4 * SIZE, 4 * SIZE))
    ops.copy(whole[: SIZE - 1 : -1], part)
    assert_same(whole.get()[SIZE:], counting(2 * SIZE)[: SIZE - 1 : -1])
    with pytest.raises(ValueError, match="overlaps"):
        ops.reset([whole[-2:], part[-1:]])


def test_an_export_is_the_same_memory_and_keeps_it(opencl):
    array = dualk.asarray(counting(SIZE), device=opencl)
    view = array.to_pyopencl()[1:]
    assert dualk.asarray(view).bounds == array[1:].bounds
    del array
    opencl.synchronize()
    dualk.zeros(SIZE, device=opencl)
    assert_same(view.get(), counting(SIZE)[1:])


def test_a_plain_buffer_reaches_the_host_only_as_a_copy(queue):
    array = dualk.asarray(cla.to_device(queue, counting(4)))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(array, copy=False)
    with pytest.raises(BufferError, match="to_pyopencl"):
        np.from_dlpack(array)
    assert_same(np.from_dlpack(array, device="cpu"), counting(4))


def test_a_dropped_array_is_given_back(queue):
    x = cla.to_device(queue, counting(SIZE))
    alive, handle, shared = weakref.ref(x), x.data, dualk.asarray(x)
    device, references = shared.device, handle.reference_count
    for _ in range(3):
        shared[...] = 1
        ops.reset(shared, 2)
    del x, shared
    device.synchronize()
    assert alive() is None
    assert handle.reference_count < references


def test_a_queue_names_its_device(opencl):
    first = users_queue(opencl)
    second = cl.CommandQueue(first.context)
    device = dualk.device(second)
    assert device is not opencl
    assert device.submit(lambda used: used) is second
    assert dualk.zeros(3, device=first).device is device
    assert device.queue is first
    with pytest.raises(ValueError, match=r"dualk\.device\(queue\)"), opencl.stream(first):
        pass
    with pytest.raises(ValueError, match="a call runs on one device"):
        ops.copy(dualk.zeros(3, device=opencl), cla.empty(first, 3, "f4"))


def test_arrays_that_are_refused(queue):
    frozen = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 64)
    with pytest.raises(ValueError, match="read-only"):
        ops.reset(cla.Array(queue, 16, "f4", data=frozen))
    with pytest.raises(ValueError, match="x is not aligned"):
        ops.reduce(cla.Array(queue, 4, "f4", data=frozen, offset=2))
    with pytest.raises(ValueError, match="buffer of 64"):
        ops.reduce(cla.Array(queue, 17, "f4", data=frozen))


def test_memory_outlives_a_reader_on_the_queue_that_it_was_exported_on(opencl):
    queue = cl.CommandQueue(opencl.queue.context)
    array = dualk.asarray(np.ones(1000, np.float32), device=opencl)
    ops.reset(array, 1)
    with opencl.stream(queue):
        exported = array.to_pyopencl()
    gate, seen = cl.UserEvent(queue.context), np.zeros(1000, np.float32)
    options = {"src_offset": exported.offset, "wait_for": [gate], "is_blocking": False}
    reading = cl.enqueue_copy(queue, seen, exported.base_data, **options)
    address = array.pointer.address
    del array, exported
    threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    others = [dualk.empty(1000, device=opencl)]
    while others[-1].pointer.address != address:
        others.append(dualk.empty(1000, device=opencl))
        assert len(others) < 10_000
    ops.reset(others[-1], 2).numpy()
    reading.wait()
    assert set(seen) == {1}
