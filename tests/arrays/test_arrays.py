import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import dualk
from dualk.arrays import dtypes
from tests.helpers.arrays import assert_same, counting

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_round_trip(device, dtype):
    values = counting(3, 4).astype(dtype)
    array = dualk.asarray(values, device=device)
    assert (array.shape, array.dtype, array.strides) == (values.shape, dtype, values.strides)
    assert (array.device, array.size, array.nbytes) == (device, 12, values.nbytes)
    assert_same(array.numpy(), values)
    assert_same(dualk.zeros((2, 5), dtype, device=device).numpy(), np.zeros((2, 5), dtype))


@given(data=st.data(), shape=SHAPES)
def test_views_match_numpy(device, data, shape):
    values = counting(*shape)
    index = data.draw(npst.basic_indices(shape, allow_newaxis=True))
    expected = np.asarray(values[index])
    axes = data.draw(st.permutations(range(expected.ndim)))
    view = dualk.asarray(values, device=device)[index].transpose(axes)
    assert_same(view.numpy(), expected.transpose(axes))
    assert_same(view.T.numpy(), expected.transpose(axes).T)


def test_writes_go_through_views(device):
    array = dualk.zeros((3, 4), device=device)
    array[1:, ::-2] = [[1, 2], [3, 4]]
    array.T[0] = 7
    array.reshape(-1)[2] = np.float64(9)
    assert array.numpy().tolist() == [[7, 0, 9, 0], [7, 2, 0, 1], [7, 4, 0, 3]]


def test_one_element_converts_to_a_number(device):
    array = dualk.asarray(np.float32([0, 2.5]), device=device)
    assert (float(array[1]), int(array[1]), bool(array[0])) == (2.5, 2, False)


def test_reshape_never_copies(device):
    with pytest.raises(ValueError, match="copy"):
        dualk.zeros((3, 4), device=device).T.reshape(-1)


@pytest.mark.parametrize("index", [[0, 1], np.array([0]), True, 1.5, 3, (0, 0, 0), "a"], ids=repr)
def test_only_basic_indices_in_range(device, index):
    with pytest.raises(IndexError):
        dualk.zeros((3, 4), device=device)[index]


def test_a_strided_view_is_read_without_its_gaps(device, monkeypatch):
    values = counting(300, 1000)
    column = dualk.asarray(values, device=device)[::-1, 7]
    sizes, download = [], device.download
    monkeypatch.setattr(device, "download", lambda *a: (sizes.append(a[1].nbytes), download(*a)))
    assert_same(column.numpy(), values[::-1, 7])
    assert_same(dualk.Ragged.from_views([column, column[:1]]).numpy()[0], values[::-1, 7])
    assert max(sizes) == 300 * 4


def test_asarray_copies_and_keeps_axis_order(device):
    values = counting(2, 3, 4).transpose(2, 0, 1)
    array = dualk.asarray(values, device=device)
    expected = values.copy()
    values[...] = 0
    assert array.strides == array.numpy().strides == values.strides
    assert_same(array.numpy(), expected)


@pytest.mark.parametrize(
    "values",
    [
        counting(2, 3, dtype=">f4"),
        counting(4, 6)[::-2, 1::2],
        np.broadcast_to(counting(3), (2, 3)),
        np.frombuffer(b"\0" + counting(3).tobytes(), np.float32, offset=1),
        np.float32(2),
        counting(*[1] * 32),
    ],
    ids=["byte-swapped", "strided", "broadcast", "unaligned", "scalar", "rank 32"],
)
def test_awkward_host_data(device, values):
    assert_same(dualk.asarray(values, device=device).numpy(), np.asarray(values, np.float32))
    assert_same(dualk.ragged([values], device=device).numpy()[0], np.asarray(values, np.float32))


def test_asarray_of_an_array(device):
    array = dualk.asarray(counting(3), device=device)
    assert dualk.asarray(array) is dualk.asarray(array, copy=False) is array
    clone = dualk.asarray(array, copy=True)
    array[0] = 5
    assert clone.numpy().tolist() == [0, 1, 2]
    assert_same(dualk.asarray(array, np.int32).numpy(), np.int32([5, 1, 2]))
    assert_same(dualk.asarray(array, device="numpy").numpy(), np.float32([5, 1, 2]))
    with pytest.raises(ValueError, match="without a copy"):
        dualk.asarray(array, np.float16, copy=False)


def test_copy_false_shares_or_raises(device):
    values = counting(4)
    if not device.shares_host:
        with pytest.raises(ValueError, match="without a copy"):
            dualk.asarray(values, device=device, copy=False)
        return
    dualk.asarray(values[::-1], device=device, copy=False)[0] = 9
    device.synchronize()
    assert values.tolist() == [0, 1, 2, 9]
    values.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        dualk.asarray(values, device=device, copy=False)[1:] = 0


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        ((2, -1), "f4", ValueError, "negative"),
        ((1,) * 33, "f4", ValueError, "at most 32 axes"),
        (2.5, "f4", TypeError, "integer"),
        (3, "c8", TypeError, "complex64"),
        (3, object, TypeError, "object"),
        ((2**40, 2**40), "f4", MemoryError, "largest allocation"),
    ],
)
def test_bad_arrays_are_refused(device, shape, dtype, error, message):
    with pytest.raises(error, match=message):
        dualk.empty(shape, dtype, device=device)


@given(shapes=st.lists(SHAPES, max_size=6))
def test_ragged_round_trip(device, shapes):
    arrays = [counting(*shape).T + np.float32(index) for index, shape in enumerate(shapes)]
    items = dualk.ragged(arrays, device=device)
    assert len(items) == len(arrays)
    assert len(items.bases) == 1
    for whole, one, expected in zip(items.numpy(), items, arrays, strict=True):
        assert_same(whole, np.asarray(expected))
        assert_same(one.numpy(), np.asarray(expected))


def test_ragged_of_views_shares_their_memory(device):
    first, second = dualk.zeros((4, 2), device=device), dualk.zeros(1 << 21, device=device)
    items = dualk.Ragged.from_views([first[0], second[-3:], first[3:, ::-1]])
    items[0], items[1], items[-1] = 1, 2, [3, 4]
    assert first.numpy().tolist() == [[1, 1], [0, 0], [0, 0], [4, 3]]
    assert [item.tolist() for item in items[1:].numpy()] == [[2, 2, 2], [[3, 4]]]
    with pytest.raises(IndexError, match="item 3"):
        items[3]


def test_ragged_has_one_dtype(device):
    arrays = [np.zeros(2, "f4"), np.zeros(2, "f2")]
    with pytest.raises(TypeError, match=r"arrays\[1\] is float16"):
        dualk.ragged(arrays, device=device)
    with pytest.raises(TypeError, match="item 1 is float16"):
        dualk.Ragged.from_views([dualk.asarray(array, device=device) for array in arrays])
    assert dualk.ragged(arrays, "f2", device=device).dtype == np.float16


def test_terms_are_an_immutable_copy():
    rows = np.array([[0, 1, 2]])
    table = dualk.terms(rows)
    rows[0, 0] = 5
    assert np.asarray(table).tolist() == [[0, 1, 2]]
    assert pickle.loads(pickle.dumps(table)) == table
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(table)[0, 0] = 5


def test_restrided_takes_numpy_integers(device):
    array = dualk.asarray(np.arange(8, dtype=np.float32), device=device)
    view = array.restrided(np.array([4]), (np.int32(4),), np.int64(4)).reshape(2, 2)
    assert view.numpy().tolist() == [[1, 2], [3, 4]]
    assert {*map(type, (*view.shape, *view.strides))} == {int}
    assert array[4:].restrided((2, 2), (-4, 8)).numpy().tolist() == [[4, 6], [3, 5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((9,), (4,)), "bytes 0 to 36 of an array of 32"),
        (((2,), (-4,)), "bytes -4 to 4"),
        (((), (), 32), "bytes 32 to 36"),
        (((2,), (3,)), "multiples of 4"),
        (((2,), (4,), 2), "multiples of 4"),
        (((2, 2), (4,)), "do not make a view"),
        (((-1,), (4,)), "do not make a view"),
        (((2**40, 2**40), (0, 0)), "64 bits"),
    ],
)
def test_restrided_checks_its_bounds(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        dualk.zeros(8, device=device).restrided(*arguments)


@pytest.mark.parametrize("dtype", [np.int8, "bfloat16"])
def test_sliding_windows_and_transposed_matrices_are_numpys(dtype):
    values = np.arange(60).reshape(3, 4, 5).astype(dtype)
    array = dualk.asarray(values, device="numpy")
    np.testing.assert_array_equal(array.mT.numpy(), values.mT, strict=True)
    for window, axis in ((2, 3), (1, 2)), (4, -1), ((3, 1, 2), None):
        expected = np.lib.stride_tricks.sliding_window_view(values[::-1].astype(int), window, axis)
        actual = array[::-1].sliding_window_view(window, axis).numpy()
        np.testing.assert_array_equal(actual, expected.astype(dtype), strict=True)
    with pytest.raises(ValueError, match="window shape cannot be larger"):
        array.sliding_window_view(6, 2)


def test_only_windows_that_do_not_overlap_can_be_written():
    array = dualk.zeros(5, device="numpy")
    with pytest.raises(ValueError, match="overlaps itself"):
        array.sliding_window_view(2)[...] = 1
    array.sliding_window_view(2)[::3] = np.float32([1, 2])
    assert array.tolist() == [1, 2, 0, 1, 2]
