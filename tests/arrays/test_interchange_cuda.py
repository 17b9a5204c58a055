"""The CUDA arrays of PyTorch, CuPy, JAX and Numba. These tests need a GPU."""

import os
import threading
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.arrays import dtypes
from tests.helpers.arrays import assert_same, counting
from tests.helpers.interchange import OldDLPack, OnlyDLPack

SIZE = 1 << 16
DELAY_CYCLES = 200_000_000
"""About a tenth of a second, for which a stream spins."""

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def gpu(cuda):
    if cuda.kind != "gpu" or cuda.index:
        pytest.skip("other libraries use the first real GPU")
    # Loading a kernel can wait for the device, which would hide a missing order.
    array = dualk.zeros(SIZE, device=cuda)
    ops.copy(array[::-1], array).numpy()
    return cuda


@pytest.fixture
def torch(gpu):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    module.ones(SIZE, device="cuda").fill_(2).clone()
    module.cuda._sleep(1)
    module.cuda.synchronize()
    return module


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def delay(torch, handle):
    """Hold up a stream. None is the default stream, which dualk uses."""
    stream = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)


def test_calls_on_the_same_views_repeat(gpu, torch):
    x, out = torch.ones(3, 4, device="cuda"), torch.zeros(4, device="cuda")
    with mock.patch.object(dualk.Op, "check", autospec=True, side_effect=dualk.Op.check) as checks:
        for step in range(1, 5):
            given = out[:]
            assert ops.reduce(x.fill_(step)[:], axis=0, out=given) is given
            assert out.tolist() == [3 * step] * 4
        assert checks.call_count == 1
    assert ops.reduce(x[:2], axis=0, out=out).tolist() == [8] * 4
    with pytest.raises(ValueError, match="requires grad"):
        ops.reduce(x.requires_grad_(), axis=0, out=out)


def test_repeats_keep_the_order_of_a_side_stream(gpu, torch):
    x, out = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for value, held in enumerate([side.cuda_stream, side.cuda_stream, None], 1):
            delay(torch, held)
            assert ops.copy(x.fill_(value), out).min().item() == value


def test_tensors_are_shared(gpu, torch):
    x, out = torch.arange(12.0, device="cuda").reshape(3, 4), torch.zeros(3, 2, device="cuda")[:, 1]
    assert ops.reduce(x.T, axis=0, out=out) is out
    assert out.tolist() == [6, 22, 38]
    assert ops.reduce(x[:0]).device is gpu
    assert dualk.asarray(x[1:, 1:]).pointer.address == x[1:, 1:].data_ptr()
    ops.copy(x.view(-1)[:-1], x.view(-1)[1:])
    assert x.view(-1).tolist() == [0, *range(11)]
    rows = list(x)
    assert ops.reset(rows, [1, 2, 3]) is rows
    assert x[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_goes_to_pytorch_and_comes_back(gpu, torch, dtype):
    array = dualk.asarray(counting(3, 4, dtype=dtype), device=gpu).T[1:]
    tensor = torch.from_dlpack(array)
    assert tensor.dtype == getattr(torch, dtype.name)
    for source in tensor, OnlyDLPack(tensor), OldDLPack(tensor):
        back = dualk.asarray(source)
        assert (back.dtype, back.strides, back.bounds) == (dtype, array.strides, array.bounds)


def test_a_negative_stride_reaches_pytorch_as_a_copy(gpu, torch):
    assert torch.from_dlpack(dualk.asarray(counting(3), device=gpu)[::-1]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack], ids=["tensor", "DLPack"])
def test_dualk_follows_pytorchs_stream_without_waiting(gpu, torch, wrap):
    x, y = torch.zeros(SIZE, device="cuda"), dualk.zeros(SIZE, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        delay(torch, stream.cuda_stream)
        ops.copy(wrap(x.fill_(2)), y)
        assert not stream.query()
    assert set(y.numpy()) == {2}


def test_pytorchs_stream_follows_dualk(gpu, torch):
    x, ones = torch.zeros(SIZE, device="cuda"), dualk.asarray(np.ones(SIZE, "f4"), device=gpu)
    y, seen = dualk.zeros(SIZE, device=gpu), torch.empty(SIZE, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for result in lambda: ops.copy(ones, x), lambda: torch.from_dlpack(ops.copy(ones, y)):
            torch.cuda.synchronize()
            delay(torch, None)
            assert set(seen.copy_(result()).tolist()) == {1}


def test_dualk_runs_on_the_streams_of_others(gpu, torch, cupy):
    for stream in torch.cuda.Stream(), cupy.cuda.Stream():
        with gpu.stream(stream):
            assert gpu.submit(int) == stream.__cuda_stream__()[1]


def test_a_dropped_tensor_is_not_reused_under_a_launch(gpu, torch):
    y = dualk.zeros(SIZE, device=gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.empty(4 * SIZE, device="cuda")
        before = torch.cuda.memory_allocated()
        x = dualk.asarray(torch.ones(SIZE, device="cuda"))
        delay(torch, None)
        ops.copy(x, y)
        del x
        torch.empty(SIZE, device="cuda").fill_(2)
    assert set(y.numpy()) == {1}
    assert torch.cuda.memory_allocated() == before


def test_an_export_is_not_reused_under_its_consumer(gpu, torch):
    gpu.pool.release()
    array, seen = dualk.zeros(1 << 22, device=gpu), torch.ones(1 << 22, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        tensor = torch.from_dlpack(array)
        delay(torch, stream.cuda_stream)
        seen.copy_(tensor)
    del array, tensor
    reused = dualk.empty(1 << 22, device=gpu)
    reused[...] = 5
    torch.cuda.synchronize()
    assert not seen.cpu().any()


def test_cupy_arrays_are_shared_in_order(gpu, torch, cupy):
    x, y = cupy.zeros(SIZE, "f4"), cupy.zeros(SIZE, "f4")
    values = cupy.asarray(counting(SIZE))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        delay(torch, stream.ptr)
        x[...] = values
        assert ops.copy(x[::-1], y) is y
        assert not stream.done
        assert_same(y.get(), counting(SIZE)[::-1])
        for export in cupy.asarray, cupy.from_dlpack:
            array = dualk.zeros(SIZE, device=gpu)
            delay(torch, None)
            shared = export(ops.copy(x, array))
            assert shared.data.ptr == array.pointer.address
            assert_same(shared.get(), counting(SIZE))
    assert_same(cupy.asarray(array[::-2]).get(), counting(SIZE)[::-2])
    assert float(ops.reduce(x[:0])) == 0


def test_numba_arrays_are_shared_and_given_back(gpu):
    from numba import cuda

    x = cuda.to_device(counting(SIZE), stream=cuda.stream())
    y = cuda.device_array(SIZE, "f4")
    assert_same(ops.copy(x, y).copy_to_host(), counting(SIZE))
    array, alive = dualk.asarray(y), weakref.ref(y)
    del y
    assert_same(cuda.as_cuda_array(array[1:]).copy_to_host(), counting(SIZE)[1:])
    del array
    gpu.synchronize()
    assert alive() is None


def test_jax_arrays_are_shared_and_never_written(gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    x = jax.device_put(counting(SIZE))
    assert dualk.asarray(x).pointer.address == x.unsafe_buffer_pointer()
    result = ops.copy(x, dualk.empty(SIZE, device=gpu))
    assert_same(np.asarray(jax.numpy.from_dlpack(result)), counting(SIZE))
    with pytest.raises(ValueError, match="read-only"):
        ops.reset(x)
    assert dualk.asarray(x).__cuda_array_interface__["data"][1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda at: {"data": (at, True)}, ValueError, "read-only"),
        (lambda at: {"data": (at + 2, False)}, ValueError, "not aligned"),
        (lambda at: {"strides": (6,)}, ValueError, "not aligned"),
        (lambda at: {"typestr": ">f4"}, TypeError, "byte order"),
        (lambda at: {"typestr": "<c8"}, TypeError, "complex64"),
        (lambda at: {"mask": object()}, TypeError, "mask"),
        (lambda at: {"data": (np.ones(4).ctypes.data, False)}, ValueError, "CUDA does not know"),
    ],
)
def test_interfaces_that_are_refused(gpu, change, error, message):
    array = dualk.zeros(16, device=gpu)[:4]
    interface = array.__cuda_array_interface__ | change(array.pointer.address)
    with pytest.raises(error, match=message):
        ops.reset(SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.parametrize("on_default", [False, True])
def test_memory_outlives_a_reader_on_the_stream_that_it_was_exported_on(gpu, torch, on_default):
    side = torch.cuda.Stream()
    reader, writer = (torch.cuda.default_stream(), side)[:: 1 if on_default else -1]
    array = ops.reset(dualk.empty(SIZE, device=gpu), 1)
    with gpu.stream(reader.cuda_stream), torch.cuda.stream(reader):
        exported = torch.from_dlpack(array)
    with gpu.stream(writer.cuda_stream):
        ops.reset(dualk.empty(1, device=gpu))
        with torch.cuda.stream(reader):
            torch.cuda._sleep(DELAY_CYCLES)
            seen = exported.clone()
        del array, exported
        others = [ops.reset(dualk.empty(SIZE, device=gpu), 2) for _ in range(200)]
    torch.cuda.synchronize()
    assert set(seen.tolist()) == {1} and float(others[0][0]) == 2


def test_the_default_streams_of_two_threads_are_ordered(gpu, torch, cupy):
    array = dualk.zeros(SIZE, device=gpu)
    ops.reset(array, 0)
    written, read = threading.Event(), threading.Event()

    def write():
        with gpu.stream(cupy.cuda.Stream.ptds):
            delay(torch, cupy.cuda.Stream.ptds.ptr)
            ops.reset(array, 1)
            written.set()
            read.wait(10)

    writer = threading.Thread(target=write)
    writer.start()
    written.wait(10)
    with gpu.stream(cupy.cuda.Stream.ptds):
        values = array.numpy()
    read.set()
    writer.join()
    assert set(values) == {1}


def test_a_tensor_that_was_resized_is_not_used(gpu, torch):
    tensor, total = torch.ones(4, device="cuda"), dualk.zeros(4, device=gpu)
    array = dualk.asarray(tensor, copy=False)
    ops.copy(array, total)
    with dualk.record(gpu) as step:
        ops.copy(tensor, total)
    tensor.resize_(10**6)
    for use in array.numpy, step, array.__dlpack__, lambda: ops.copy(array, total):
        with pytest.raises(ValueError, match="has been resized"):
            use()
    assert dualk.asarray(tensor)[:4].numpy().tolist() == [1] * 4
