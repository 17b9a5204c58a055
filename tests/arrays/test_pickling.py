import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import dualk
from dualk import ops
from dualk.arrays import dtypes
from dualk.arrays.layout import axis_order
from tests.helpers.arrays import assert_same, counting
from tests.helpers.subprocesses import ROOT, run_python

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@st.composite
def views(draw, device):
    shape = draw(SHAPES)
    array = dualk.asarray(counting(*shape), device=device)[draw(npst.basic_indices(shape))]
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    return array.broadcast_to((2, *array.shape)) if draw(st.booleans()) else array


@given(data=st.data())
def test_any_views_come_back(device, data):
    arrays = data.draw(st.lists(views(device), min_size=1, max_size=3))
    items = dualk.Ragged.from_views(arrays)[data.draw(st.slices(len(arrays)))]
    for loaded, original in zip(
        [*round_trip(arrays), *round_trip(items)], [*arrays, *items], strict=True
    ):
        assert loaded.device is device
        assert_same(loaded.numpy(), original.numpy())


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_bits_and_axis_order_are_kept(device, dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 192, np.uint8)
    array = dualk.asarray(bits.view(dtype).reshape(2, 3, -1).transpose(2, 0, 1), device=device)
    for loaded in round_trip(array), round_trip(dualk.Ragged.from_views([array]))[0]:
        assert (loaded.dtype, axis_order(loaded.strides)) == (dtype, [1, 2, 0])
        assert loaded.numpy().tobytes() == array.numpy().tobytes()


def test_a_view_brings_only_its_own_elements_and_each_once(device):
    whole = dualk.zeros((1000, 1000), device=device)
    row = whole[7]
    repeated = row.broadcast_to((1000, 1000))
    for value in row, whole[:, 7], repeated, dualk.Ragged.from_views([repeated] * 9):
        assert len(pickle.dumps(value)) < 4000 + 1500
    assert len(round_trip(dualk.ragged([], device=device))) == 0


def test_values_travel_out_of_band(device):
    buffers, array = [], dualk.asarray(counting(10_000), device=device)
    stream = pickle.dumps(array, 5, buffer_callback=buffers.append)
    assert len(stream) < 1000
    assert_same(pickle.loads(stream, buffers=buffers).numpy(), counting(10_000))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, round_trip])
def test_copies_are_independent_and_stay_on_their_device(device, clone):
    array, items = dualk.zeros(3, device=device), dualk.ragged([counting(2)], device=device)
    copies = clone(array), clone(items)
    array[...] = items[0] = 5
    assert clone(device) is copies[0].device is copies[1].device is device
    assert (copies[0].numpy().tolist(), copies[1][0].numpy().tolist()) == ([0, 0, 0], [0, 1])
    assert clone(table := dualk.terms([(0, 1, 2)])) == table


def test_an_absent_device_gives_way_to_the_default_with_a_warning(monkeypatch):
    array = dualk.asarray(counting(3), device="numpy")
    monkeypatch.setattr(array.device, "kind", "gpu")
    stored, stored_device = pickle.dumps(array), pickle.dumps(array.device)
    monkeypatch.undo()
    with pytest.warns(RuntimeWarning, match="loaded on .* since device 'numpy:gpu' is not avail"):
        loaded = pickle.loads(stored)
    assert loaded.device is dualk.device()
    assert_same(loaded.numpy(), counting(3))
    with pytest.raises(dualk.DeviceError, match="not available"):
        pickle.loads(stored_device)


def test_a_pickle_of_version_1_still_loads():
    stored = pickle.loads((ROOT / "tests/data/version-1.pickle").read_bytes())
    assert stored["device"] is stored["array"].device is dualk.device("numpy")
    assert_same(stored["array"].numpy(), counting(2, 3, dtype=dtypes.BFLOAT16).T)
    products = ops.multi_gemv(stored["A"], stored["x"], terms=stored["terms"])
    assert [each.tolist() for each in products.numpy()] == [[5, 14], [2]]


def test_a_later_format_is_refused():
    load, (state,) = dualk.zeros(1, device="numpy").__reduce__()
    with pytest.raises(ValueError, match=r"version 2.*upgrade dualk"):
        load(state | {"version": 2})


def test_the_dask_example():
    pytest.importorskip("distributed")
    output = run_python("examples/dask_cluster.py", PYTHONPATH=ROOT)
    assert float(output.split()[-1]) < 1e-5


def test_results_and_functions_whose_modules_moved_still_load():
    """The first release made the pickle. A new process has not imported dualk yet."""
    program = """
import pickle, sys
gradients, tuning, error, report, device, functions = pickle.load(open(sys.argv[1], "rb"))
import dualk
assert type(gradients) is type(dualk.ops.conv2d_backward(gradients.x, gradients.x, gradients.w))
assert gradients.bias.numpy().tolist() == [4] and tuning == dualk.Tuning("a", {"a": 1.0}, "k")
assert type(error) is dualk.DeviceError and device is dualk.device("numpy")
assert report[0].op == "reset" and "GB/s" in repr(report)
names = [name for name in sorted(dualk.__all__) if getattr(dualk, name) in functions]
print(len(functions), len(names), dualk.ops.reduce in functions)
"""
    assert run_python("-c", program, ROOT / "tests/data/version-1-moved.pickle") == "18 17 True\n"
