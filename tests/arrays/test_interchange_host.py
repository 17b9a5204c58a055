"""Host memory, in and out: NumPy, DLPack, and the CPU arrays of PyTorch and JAX."""

import mmap
import weakref

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.arrays import dtypes
from tests.helpers.arrays import assert_same, counting
from tests.helpers.devices import keep_busy
from tests.helpers.interchange import OldDLPack, OnlyDLPack


@pytest.fixture
def sharing(device):
    """A device that works in the host's memory."""
    if device.kind == "gpu":
        pytest.skip("a GPU has memory of its own")
    assert device.shares_host
    return device


@pytest.fixture
def uncopied(sharing, monkeypatch):
    """The device, on which it is a failure to move more than a table's worth of bytes."""

    def watched(transfer):
        def move(place, data):
            assert data.nbytes < 1 << 19
            transfer(place, data)

        return move

    for name in "upload", "download":
        monkeypatch.setattr(sharing, name, watched(getattr(sharing, name)))
    return sharing


def test_numpy_operands_are_not_copied(uncopied):
    x = counting(2, 1 << 20) % 7
    y = np.zeros_like(x)
    assert ops.copy(x[::-1], y, device=uncopied) is y
    assert_same(y, x[::-1])
    result = ops.reduce(np.stack([x, x]), axis=0, device=uncopied)
    ops.reduce(np.stack([y, y]), axis=0, device=uncopied)
    assert_same(result, 2 * x)


def test_large_items_of_a_list_are_not_copied(uncopied):
    large, small = np.ones(1 << 18, "f4"), np.ones(3, "f4")
    items = [large, small, large]
    assert ops.reset(items, [1, 2, 4], inc=True, device=uncopied) is items
    assert (set(large), set(small)) == ({6}, {3})


def test_a_call_on_host_memory_waits(device):
    x, on_device = np.ones(1000, "f4"), dualk.zeros(1000, device=device)
    keep_busy(device)
    ops.copy(x, on_device)
    x[:] = 5
    assert set(on_device.numpy()) == {1}


def test_two_imports_of_one_memory_overlap(sharing):
    x = counting(1 << 16)
    first, second = (dualk.asarray(v, device=sharing, copy=False) for v in (x[::-1], x))
    assert_same(ops.copy(first, second).numpy(), counting(1 << 16)[::-1])
    with pytest.raises(ValueError, match="overlaps"):
        ops.reset([first[:1], second[-2:]])


def test_an_export_overlaps_its_array(sharing):
    array = dualk.asarray(counting(1 << 16), device=sharing)
    assert_same(ops.copy(np.from_dlpack(array)[::-1], array).numpy(), counting(1 << 16)[::-1])


def test_the_owner_outlives_launches_and_recordings_and_no_more(sharing):
    x, target = counting(1 << 16), dualk.zeros(1 << 16, device=sharing)
    alive = weakref.ref(x)
    with dualk.record(sharing) as step:
        ops.copy(dualk.asarray(x, device=sharing, copy=False), target)
    del x
    assert alive() is not None
    keep_busy(sharing)
    step()
    del step
    litter = [np.full(1 << 16, -1, "f4") for _ in range(4)]
    assert_same(target.numpy(), counting(1 << 16))
    sharing.synchronize()
    assert alive() is None
    del litter


def test_read_only_pages_are_read_to_their_last_byte_and_never_written(device, tmp_path):
    values = counting(mmap.PAGESIZE // 4)
    values.tofile(tmp_path / "values")
    mapped = np.memmap(tmp_path / "values", "f4", "r")
    for start in range(4):
        assert ops.reduce(mapped[start:], device=device) == values[start:].sum()
    for output in mapped, OnlyDLPack(mapped), OldDLPack(values):
        with pytest.raises(ValueError, match="x is an output, and is read-only"):
            ops.reset(output, device=device)


def test_any_dlpack_producer_is_an_operand(device):
    x, y = counting(4, 6), np.zeros((3, 4), "f4")
    output = OnlyDLPack(y)
    assert ops.copy(OldDLPack(x.T[::-2]), output, device=device) is output
    assert_same(y, x.T[::-2])
    outputs = [OnlyDLPack(row) for row in y]
    assert ops.reset(outputs, 3, device=device) is outputs
    assert set(y.flat) == {3}
    assert_same(dualk.ragged(outputs, device=device)[1].numpy(), y[1])
    with pytest.raises(TypeError, match=r"x\[1\] has a dtype that dualk lacks"):
        ops.reset([output, OnlyDLPack(np.zeros(2, "c8"))], device=device)


def test_tuning_writes_no_operand(sharing):
    y = np.zeros(64, "f4")
    for output in y, OnlyDLPack(y):
        dualk.tune(ops.reset, output, 1, device=sharing)
    assert not y.any()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_goes_out_and_comes_back(sharing, dtype):
    array = dualk.asarray(counting(3, 4, dtype=dtype), device=sharing).T[1:]
    back = dualk.asarray(OnlyDLPack(array), device=sharing, copy=False)
    assert (back.dtype, back.strides, back.bounds) == (dtype, array.strides, array.bounds)


@pytest.mark.parametrize("export", [np.from_dlpack, lambda array: np.asarray(array, copy=False)])
def test_an_export_waits_and_keeps_its_memory(sharing, export):
    array = dualk.zeros(1000, device=sharing)
    keep_busy(sharing)
    array[...] = 3
    view = export(array)
    assert view.ctypes.data == array.pointer.address
    assert set(view) == {3}
    del array
    dualk.zeros(1000, device=sharing).numpy()
    assert set(view) == {3}


def test_exports_that_need_a_copy(device):
    array = dualk.asarray(counting(5), device=device)
    for view in array[::-1], array[:0], array[2]:
        assert_same(np.from_dlpack(view, device="cpu"), view.numpy())
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(array[::-1], device="cpu", copy=False)
    np.from_dlpack(array, device="cpu", copy=True)[0] = np.asarray(array)[0] = 9
    assert_same(array.numpy(), counting(5))
    with pytest.raises(BufferError, match="cannot go to"):
        array.__dlpack__(dl_device=(2, 99))


def test_a_read_only_array_is_exported_as_one(sharing):
    x = np.broadcast_to(counting(3), (2, 3))
    array = dualk.asarray(x, device=sharing, copy=False)
    with pytest.raises(ValueError, match="read-only"), dualk.record(sharing):
        ops.reset(array[0])
    assert not np.from_dlpack(array).flags.writeable
    assert not np.asarray(array, copy=False).flags.writeable
    assert not np.shares_memory(np.from_dlpack(OldDLPack(array)), x)


def test_cpu_tensors_of_pytorch(device):
    torch = pytest.importorskip("torch")
    x, out = torch.arange(12.0).reshape(3, 4), torch.zeros(3, 2)[:, 1]
    assert ops.reduce(x.T, axis=0, out=out, device=device) is out
    assert out.tolist() == [6, 22, 38]
    assert ops.reduce(x[:0], device=device) == 0
    narrow = dualk.asarray(x.bfloat16(), device=device)
    assert_same(narrow.numpy(), counting(3, 4, dtype=dtypes.BFLOAT16))
    if device.shares_host:
        assert torch.equal(torch.from_dlpack(narrow[::-1]), x.bfloat16().flip(0))
        assert torch.from_dlpack(narrow).data_ptr() == narrow.pointer.address


def test_tensors_that_are_refused(device):
    torch = pytest.importorskip("torch")
    weights = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="x requires grad"):
        ops.reduce(weights, device=device)
    with torch.no_grad():
        assert ops.reduce(weights, device=device) == 3
    negated = torch.ones(3, dtype=torch.complex64).conj().imag
    for tensor in torch.eye(2).to_sparse(), torch.ones(3, device="meta"), negated:
        with pytest.raises(TypeError, match="plain strided"):
            ops.reduce(tensor, device=device)
    (emptied := torch.ones(3)).untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        ops.reduce(emptied, device=device)
    with pytest.raises(ValueError, match="overlaps itself"):
        ops.reset(torch.ones(1).expand(3), device=device)


def test_cpu_arrays_of_jax(sharing):
    jax = pytest.importorskip("jax")
    x = jax.device_put(counting(64), jax.devices("cpu")[0])
    assert ops.reduce(x, device=sharing) == counting(64).sum()
    shared = dualk.asarray(x, device=sharing, copy=False)
    assert shared.pointer.address == x.unsafe_buffer_pointer()
    for output in x, shared[1:], [shared]:
        with pytest.raises(ValueError, match="read-only"):
            ops.reset(output, device=sharing)
    assert_same(np.asarray(jax.numpy.from_dlpack(shared[::-1])), counting(64)[::-1])


def test_items_on_the_host_and_the_device_may_be_one_memory(sharing):
    host = np.zeros(3, np.float32)
    shared = dualk.asarray(host, device=sharing, copy=False)
    ops.reset([host, shared], [1, 2], inc=True)
    assert host.tolist() == [3, 3, 3]
    ops.copy([shared, shared], [shared, host], inc=True)
    assert host.tolist() == [9, 9, 9]
    own = dualk.zeros(3, device=sharing)
    ops.reset([own, np.asarray(own, copy=False)], [1, 2], inc=True)
    assert own.numpy().tolist() == [3, 3, 3]
    for items in [host, shared], [host[1:], shared[:2]], [host.view(">f4"), shared]:
        with pytest.raises(ValueError, match="overlaps"):
            ops.reset(items, 1)
    assert host.tolist() == [9, 9, 9]


def test_a_shared_tensor_cannot_be_resized(sharing):
    torch = pytest.importorskip("torch")
    lent, shared = torch.ones(4), torch.ones(4, dtype=torch.bfloat16)
    ops.reset(lent, 2, device=sharing)
    assert lent.resize_(10**6)[:4].tolist() == [2] * 4
    array = dualk.asarray(shared[1:], device=sharing, copy=False)
    with pytest.raises(RuntimeError, match="not resizable"):
        shared.resize_(10**6)
    assert array.numpy().tolist() == [1] * 3
