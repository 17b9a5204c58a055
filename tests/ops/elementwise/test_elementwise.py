"""reset, copy and elementwise_inc: inputs that broke similar libraries, and the rules of calls."""

from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import Op, dispatch, ops
from tests.helpers.devices import launches
from tests.helpers.memory import traced_memory
from tests.helpers.subprocesses import run_in_cuda_simulator


def results(op, make):
    """For each variant, the first thing that `make` returns, after a call with the second."""
    for variant in ops.variants(op, **make()[1]):
        whole, arguments = make()
        getattr(ops, op)(**arguments, variant=variant)
        yield whole.numpy()


def assert_gives(expected, op, make):
    for result in results(op, make):
        np.testing.assert_array_equal(result, np.array(expected, result.dtype), strict=True)


@pytest.fixture
def put(device):
    return lambda values, dtype=np.float32: dualk.asarray(values, dtype, device=device)


def huge(device, count, dtype):
    if device.kind == "simulator" or count * np.dtype(dtype).itemsize > device.max_allocation:
        pytest.skip("too large for this device")
    return dualk.empty(count, dtype, device=device)


def test_reset_of_a_matrix(put):
    assert_gives([[0] * 3] * 2, "reset", lambda: (x := put(np.ones((2, 3))), {"x": x}))


def test_reset_of_a_view(put):
    def make():
        x = put(np.zeros((2, 3, 4)))
        return x.reshape(-1), {"x": x[1, 1:3], "value": 1}

    assert_gives([0] * 16 + [1] * 8, "reset", make)


def test_reset_tells_the_zeros_apart(put):
    x = put([1, 1, 1])
    for value in 0.0, -0.0, 0:
        for result in results("reset", lambda value=value: (x, {"x": x, "value": value})):
            assert np.signbit(result).tolist() == [np.signbit(value)] * 3


@pytest.mark.parametrize(("count", "dtype"), [(2**28, "f8"), (2**31 + 5, "i1")])
def test_reset_of_two_gibibytes(device, put, count, dtype):
    x = huge(device, count, dtype)
    for value, variant in enumerate(ops.variants("reset", x), 1):
        ops.reset(x, value, variant=variant)
        for part in x[:9], x[-9:], x[::65521]:
            assert set(part.numpy().tolist()) == {value}
        assert ops.reset(put([1, 2])).numpy().tolist() == [0, 0]
    del x, part
    device.pool.release()


def test_rows_that_start_anywhere(device):
    src, dst = (dualk.empty(2 << 20, device=device) for _ in range(2))
    src[:400] = np.arange(400)
    for start in 0, 50, 99:
        rows = [each[start : start + 300].reshape(3, 100)[:, :90] for each in (src, dst)]
        for variant in ops.variants("copy", *rows):
            ops.reset(rows[1])
            ops.copy(*rows, variant=variant)
            assert (rows[1].numpy() == start + np.arange(300).reshape(3, 100)[:, :90]).all()


def test_zeros_past_2_to_the_31(device):
    ops.reset(huge(device, 2**31 + 5, "i1")[-9:], 1)
    # The pool hands out the same memory again.
    assert not dualk.zeros(2**31 + 5, "i1", device=device)[-9:].numpy().any()
    device.pool.release()


@pytest.mark.parametrize("width", [7, 70, 99])
def test_rows_that_end_where_their_buffer_does(device, width):
    count = 200 + width
    src, dst = (dualk.empty(2 << 20, device=device)[-count:] for _ in range(2))
    src[...] = np.arange(count)
    rows = [each.restrided((3, width), (400, 4)) for each in (src, dst)]
    for variant in ops.variants("copy", *rows):
        ops.reset(dst)
        ops.copy(*rows, variant=variant)
        assert dst.numpy().tolist() == [n * (n % 100 < width) for n in range(count)]


def test_offsets_past_2_to_the_31(device):
    if device.max_allocation < 2**31 + 64:
        pytest.skip("too large for this device")
    far = dualk.empty(2**31 + 64, "i1", device=device).restrided((2, 40), (2**31, 1))
    values = np.arange(80, dtype="i1").reshape(2, 40)
    calls = [
        ({"src": dualk.asarray(values, device=device), "dst": far}, values),
        ({"src": dualk.asarray(values.T.copy(), device=device).T, "dst": far}, values),
        ({"src": [values], "dst": [far]}, values),
        ({"src": values, "dst": far, "dst_index": [1, 0]}, values[::-1]),
    ]
    for arguments, expected in calls:
        for variant in ops.variants("copy", **arguments):
            ops.reset(list(far), -1)
            ops.copy(**arguments, variant=variant)
            np.testing.assert_array_equal([row.numpy() for row in far], expected)


def test_offsets_past_2_to_the_31_in_the_cuda_simulator():
    run_in_cuda_simulator(f"{__file__}::test_offsets_past_2_to_the_31")


def test_copy_of_a_reversed_view(put):
    def make():
        dst = put([9] * 4, "i8")
        return dst, {"src": put(np.arange(4), "i8")[::-1], "dst": dst}

    assert_gives([3, 2, 1, 0], "copy", make)


def test_a_transposed_triangle_that_is_cast(opencl):
    """Intel's compiler crashed on this kernel."""
    if opencl.kind != "cpu":
        pytest.skip("the variant is for CPUs")
    src, dst = np.arange(608).reshape(304, 2).T, np.ones((2, 304))
    ops.copy(src, dst, triangle="lower", k=56, device=opencl, variant="blocked")
    np.testing.assert_array_equal(dst, np.tril(src, 56))


def test_copy_with_a_zero_stride(put):
    def make():
        dst = put(np.ones((2, 4)))
        return dst, {"src": put([0, 1, 2, 3]).broadcast_to((2, 4)), "dst": dst}

    assert_gives([[0, 1, 2, 3]] * 2, "copy", make)


def test_an_empty_output_takes_no_launch(device, put):
    for empty in put(np.ones((0, 3))), [put(np.ones((0, 3)))], []:
        assert launches(device, ops.reset, empty) == 0
        assert launches(device, ops.copy, put([1, 2, 3]), empty) == 0
        assert launches(device, ops.elementwise_inc, put([1, 2, 3]), 2, empty) == 0


@pytest.mark.parametrize("count", [6, 2**20])
def test_copy_shifted_by_one(device, put, count):
    if device.kind == "simulator" and count > 6:
        pytest.skip("too large for a simulator")
    expected = np.maximum(np.arange(count) - 1, 0)
    assert_gives(
        expected, "copy", lambda: (a := put(np.arange(count)), {"src": a[:-1], "dst": a[1:]})
    )


def test_repeated_indices_add_up(put):
    def make():
        dst = put([0])
        return dst, {"src": put([-1, 0.5]), "dst": dst, "dst_index": [0, 0], "inc": True}

    assert_gives([-0.5], "copy", make)


def test_elementwise_inc_goes_by_index(put):
    def make():
        y = put(np.zeros((2, 3)))
        return y, {"a": put(1), "x": put(np.asfortranarray([[1, 2, 3], [4, 5, 6]])), "y": y}

    assert_gives([[1, 2, 3], [4, 5, 6]], "elementwise_inc", make)


def test_a_shared_output_adds_in_order(put):
    def make():
        y = put([0])
        return y, {
            "src": [put([value]) for value in (1, 1e8, -1e8, 2)],
            "dst": [y] * 4,
            "inc": True,
        }

    assert_gives([2], "copy", make)


def test_float16_adds_up_in_float32(put):
    def make():
        y = put([2048], "f2")
        return y, {"src": put([1] * 10, "f2"), "dst": y, "dst_index": [0] * 10, "inc": True}

    assert_gives([2058], "copy", make)


def test_only_a_host_scalar_is_rounded_to_float16_before_it_is_added(put):
    for src, total in (np.float32(2049), 2048), (np.float32([2049]), 2050), (put(2049), 2050):
        assert ops.copy(src, put([1], np.float16), inc=True).numpy().tolist() == [total]


def test_numpy_in_numpy_out(device):
    src = np.arange(6, dtype=">f4").reshape(2, 3)
    src.flags.writeable = False
    whole = np.ones((3, 4), np.float32)
    dst = whole[:, ::2].T
    assert ops.copy(src[0], dst, dst_index=[1], device=device) is dst
    assert ops.elementwise_inc(src, [1, 0, 2], dst, device=device) is dst
    assert whole.tolist() == [[1, 1, 3, 1], [1, 1, 1, 1], [5, 1, 12, 1]]
    rows = list(whole)
    assert ops.reset(rows, [7, [1, 2, 3, 4], np.float64(0.5)], device=device) is rows
    assert whole.tolist() == [[7] * 4, [1, 2, 3, 4], [0.5] * 4]


def test_scalars_in_a_list_of_arrays_that_are_cast(device, put):
    for first in np.ones(2), put([1, 1], "f8"):
        for scalar in np.array(0.1), np.float64(0.1), 0.1, [0.1]:
            dst = [put([0, 0]), put([0])]
            ops.copy([first, scalar], dst)
            assert [item.numpy().tolist() for item in dst] == [[1, 1], [np.float32(0.1)]]
    with pytest.raises(TypeError, match=r"item 1 is float32, and item 0 is int8"):
        ops.copy([put([1, 1], "i1"), 0.1], dst)


def test_scalars_on_the_device_are_read_at_each_replay(device, put):
    value, alpha, x, y = put(1), put(1, "i4"), put([0, 0]), put([0, 0])
    with dualk.record(device) as step:
        ops.reset(x, value)
        ops.elementwise_inc(x, x, y, alpha=alpha)
    step()
    value[...], alpha[...] = 3, 10
    step()
    assert y.numpy().tolist() == [91, 91]


def test_indices_and_host_scalars_are_copied_at_the_call(device, put):
    on_host, on_device, value = np.array([0, 1]), put([2, 1], "i4"), np.array(5.0)
    src, dst = put([10, 20, 30]), put([0, 0, 0])
    with dualk.record(device) as step:
        ops.reset(dst, value)
        ops.copy(src, dst, src_index=on_host, dst_index=on_device)
    on_host[...], on_device[...], value[...] = [2, 2], [0, 1], 0
    step()
    assert dst.numpy().tolist() == [5, 20, 10]


def test_a_repeated_call_reads_its_index_again(put):
    index, src, dst = put([0], "i4"), put([10, 20]), put([0])
    for position in 0, 1:
        index[...] = position
        assert ops.copy(src, dst, src_index=index).numpy().tolist() == [10 + 10 * position]


@pytest.mark.parametrize(
    ("name", "inc"), [("src_index", False), ("dst_index", False), ("dst_index", True)]
)
def test_a_new_index_needs_no_new_plan(accelerator, name, inc):
    rng, values = np.random.default_rng(0), np.arange(12, dtype=np.float32).reshape(6, 2)
    src, dst = dualk.asarray(values, device=accelerator), dualk.zeros((6, 2), device=accelerator)
    expected = np.zeros_like(values)
    for turn in range(4):
        index = rng.integers(0, 6, 6) if inc else rng.permutation(6)
        with mock.patch.object(accelerator, "load", wraps=accelerator.load) as load:
            ops.copy(src, dst, inc=inc, **{name: index})
        assert not (turn and load.called)
        if inc:
            np.add.at(expected, index, values)
        else:
            expected = values[index if name == "src_index" else np.argsort(index)]
        np.testing.assert_array_equal(dst.numpy(), expected)


@pytest.mark.parametrize("name", ["src_index", "dst_index"])
@pytest.mark.parametrize("inc", [False, True])
def test_an_index_takes_a_few_times_its_own_memory(opencl, name, inc):
    index = np.random.default_rng(0).permutation(200_000)
    src, dst = (dualk.zeros(len(index), device=opencl) for _ in range(2))
    ops.copy(src, dst, inc=inc, **{name: index})
    dispatch.forget_plans()
    with traced_memory() as used:
        ops.copy(src, dst, inc=inc, **{name: index})
    assert used.peak < (7 if inc else 4) * index.nbytes


def test_nested_blocks_are_recorded_without_tables(accelerator, without_fusion):
    """Each call has a plan of its own, and an upload would be most of the time that it takes."""
    x = dualk.zeros((5, 5), device=accelerator)
    with (
        mock.patch.object(accelerator, "upload", side_effect=AssertionError),
        dualk.record(accelerator) as step,
    ):
        for end in range(1, 6):
            ops.reset(x[:end, :end], 1, inc=True)
    step()
    np.testing.assert_array_equal(x.numpy(), 5 - np.maximum(*np.indices((5, 5))))


def test_launches_do_not_grow_with_items(device):
    a, x, y = (
        dualk.ragged([np.ones((n % 5, 3), "f4") for n in range(300)], device=device) for _ in "axy"
    )
    assert launches(device, ops.reset, list(y), list(range(300))) == 1
    assert launches(device, ops.copy, a, y) == 1
    assert launches(device, ops.copy, a, y, src_index=[np.arange(n % 5) for n in range(300)]) == 1
    assert launches(device, ops.elementwise_inc, a, x, y, alpha=np.arange(300)) == 1
    large = [dualk.empty(2 << 20, device=device) for _ in range(2)]
    to_and_fro = [large[n % 2][n : n + 3] for n in range(300)]
    assert launches(device, ops.copy, to_and_fro, [y[1]] * 300, inc=True) <= 3


def test_only_overlap_makes_a_temporary(device, put):
    a, other = put(np.ones((4, 6))), put(np.ones(6))
    assert launches(device, ops.copy, a, a) == 0
    assert launches(device, ops.copy, a[:, ::2], a[:, 1::2]) == 1
    assert (
        launches(device, ops.copy, [a[0], other], [a[0], a[1]], inc=True)
        <= 2 - device.flat_addresses
    )
    assert launches(device, ops.elementwise_inc, a, a, a) == 1
    assert launches(device, ops.copy, a[1:], a[:-1]) == 2


def test_a_repeated_call_on_raggeds_skips_the_spec(device):
    src, dst = (dualk.ragged([np.full(3, value, "f4")] * 2, device=device) for value in (1, 0))
    ops.copy(src, dst, inc=True)
    with mock.patch.object(Op, "check", side_effect=AssertionError):
        ops.copy(src, dst, inc=True)
    assert dst.numpy()[1].tolist() == [2, 2, 2]


def test_cost_counts_each_byte_once():
    def cost(op, *arguments, **options):
        call = Op.named(op).prepare_call(*arguments, **options, device="numpy").call
        return Op.named(op).cost(call.problem)

    y = np.ones((4, 5), np.float32)
    assert cost("reset", [y[0], y[1:]]) == (80, 0)
    assert cost("copy", y, y.astype("f8"), src_index=[0], dst_index=[1]) == (60, 0)
    assert cost("elementwise_inc", y[:, :1].copy(), y[0].copy(), y) == (196, 60)
