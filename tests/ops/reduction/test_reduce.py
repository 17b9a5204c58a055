"""reduce, beyond its samples: known failures elsewhere, accuracy, and pairs of op and dtype."""

import math
import os
import shutil
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dualk
from dualk import Op, dispatch, ops
from dualk.arrays import dtypes
from dualk.ops.reduction.problem import OPS, POSITIONS
from dualk.testing import check
from tests.helpers.arrays import numpy_reduce
from tests.helpers.devices import skip_simulators
from tests.helpers.subprocesses import run_in_cuda_simulator, run_tests

NAN, INF = np.nan, np.inf


def results(device, x, op="sum", axis=None):
    """What each variant gives."""
    x = dualk.asarray(x, device=device)
    names = ops.variants("reduce", x, op, axis)
    assert names
    return [ops.reduce(x, op, axis, variant=name).numpy() for name in names]


def assert_gives(expected, *call):
    for result in results(*call):
        np.testing.assert_array_equal(result, expected, strict=True)


def floats(values):
    return np.array(values, np.float32)


def test_nan_is_the_maximum(device):
    assert_gives(floats(NAN), device, floats([1, NAN]), "max")
    assert_gives(np.int64(1), device, floats([1, NAN, 9, NAN]), "argmax")


def test_the_first_of_a_distant_tie_wins(device):
    x = np.zeros(5000, np.float32)
    x[[7, 4100]] = 9
    assert_gives(np.int64(7), device, x, "argmax")


def test_zeros_of_both_signs_tie(device):
    assert_gives(np.int64(1), device, floats([-1, -0.0, 0.0] * 9), "argmax")


def test_empty_input(device):
    assert_gives(floats(0), device, floats([]), "sum")
    assert_gives(floats(1), device, floats([]), "prod")
    with pytest.raises(ValueError, match="empty"):
        ops.reduce(floats([]), "max", device=device)


def test_an_empty_output_launches_nothing(device):
    x = dualk.empty((0, 4), device=device)
    with dualk.record(device) as step:
        assert ops.reduce(x, "max", 1).shape == (0,)
    assert step.launches == 0


def test_float16_accumulates_in_float32(device):
    skip_simulators(device)
    assert_gives(np.full(115, 3000, np.float16), device, np.ones((3000, 115), np.float16), "sum", 0)


@pytest.mark.parametrize("offset", range(1, 8))
@pytest.mark.parametrize("n", [8, 17, 1029])
def test_a_vector_at_any_offset(device, n, offset):
    x = dualk.asarray(np.arange(n, dtype=np.float32), device=device)[offset:]
    assert_gives(floats(sum(range(offset, n))), device, x)
    assert_gives(np.int64(n - offset - 1), device, x, "argmax")


@pytest.mark.parametrize("length", [5, 40])
def test_a_row_count_that_is_no_multiple_of_a_group(device, length):
    x = np.repeat(np.arange(257, dtype=np.float32), length).reshape(257, length)
    assert_gives(np.arange(257, dtype=np.float32) * length, device, x, "sum", 1)


def test_more_than_two_to_the_31_elements(accelerator):
    skip_simulators(accelerator)
    size = 2**31 + 5
    if size > accelerator.max_allocation:
        pytest.skip("the device cannot hold the array")
    x = ops.reset(dualk.empty(size, np.int8, device=accelerator), 1)
    names = ops.variants("reduce", x)
    # A CPU is slow at the variants that are made for GPUs.
    names = names if accelerator.kind == "gpu" else names[:1]
    for name in names:
        assert ops.reduce(x, variant=name).numpy() == 2_147_483_653
    x[-2:] = 2
    for name in names:
        assert ops.reduce(x, "argmax", variant=name).numpy() == 2**31 + 3
    del x
    accelerator.pool.release()


@pytest.mark.parametrize(("shape", "axis"), [((9, 5), 1), ((70, 8), 0), ((3, 700), None)])
def test_every_variant_with_64_bit_indices(accelerator, shape, axis):
    def arguments(s):
        return {"x": s.random(*shape)[::-1] if axis is None else s.random(*shape), "axis": axis}

    with mock.patch.object(dtypes, "index_type", return_value=np.dtype(np.int64)):
        check("reduce", lambda s: arguments(s) | {"op": "argmax"}, np.float32, accelerator)


def test_a_long_sum_of_positive_values_is_accurate(accelerator):
    skip_simulators(accelerator)
    row = np.random.default_rng(0).random(2**20, np.float32)
    x = dualk.empty((2**7, 2**20), device=accelerator)
    x[...] = dualk.asarray(row, device=accelerator)
    assert ops.reduce(x).numpy() == pytest.approx(2**7 * row.sum(dtype=np.float64), rel=1e-6)


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7, 1.0000001])
@pytest.mark.parametrize(("shape", "axis"), [((2**21,), 0), ((50_000, 40), 0), ((999, 31), 1)])
def test_equal_terms_whose_roundings_all_lean_one_way(accelerator, shape, axis, value):
    skip_simulators(accelerator)
    x = np.full(shape, value, np.float32)
    for result in results(accelerator, x, "sum", axis):
        np.testing.assert_allclose(result, float(x.flat[0]) * shape[axis], rtol=1e-6)


@pytest.mark.parametrize("small", [5.9e-8, 5.9e-8 / 8, 5.9e-8 / 64])
@pytest.mark.parametrize(("shape", "axis"), [((9, 24576), 1), ((192, 64), 0), ((99, 32), 1)])
def test_small_terms_after_a_large_one(accelerator, shape, axis, small):
    skip_simulators(accelerator)
    x = np.full(shape, small, np.float32)
    np.moveaxis(x, axis, 0)[0] = 1
    for result in results(accelerator, x, "sum", axis):
        np.testing.assert_allclose(result, x.sum(axis, np.float64), rtol=2e-6)


@pytest.mark.parametrize(("op", "expected"), [("sum", 25e3), ("mean", 0.1), ("norm", 50)])
def test_the_reference_is_accurate_down_long_float64_columns(op, expected):
    found = ops.reduce(np.full((250_000, 2), 0.1), op, 0, device="numpy")
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "has_float64", "exponents"),
    [
        ("f4", True, [-140, 0, 125]),
        ("f4", False, [-120, -46, 0, 42, 125]),
        ("f8", True, [-1070, -354, 0, 350, 1021]),
    ],
)
def test_a_norm_overflows_only_if_its_result_does(device, dtype, has_float64, exponents):
    sides = np.zeros(40)
    sides[[1, 38]] = 3, -4
    x = [np.ldexp(sides, exponent) for exponent in exponents]
    x += [np.full(40, np.finfo(dtype).max), np.where(sides, INF, 1), np.where(sides, INF, NAN)]
    expected = np.array([*np.ldexp(5.0, exponents), INF, INF, NAN], dtype)
    dispatch.forget_plans()
    with mock.patch.object(device, "has_float64", has_float64):
        found = results(device, np.array(x, dtype), "norm", 1)
    dispatch.forget_plans()
    for result in found:
        np.testing.assert_allclose(result, expected, rtol=0 if has_float64 else 3e-7)


def test_a_mean_of_integers_needs_float64(device):
    with (
        mock.patch.object(device, "has_float64", False),
        pytest.raises(dualk.DeviceError, match="the mean of int8 x is float64"),
    ):
        ops.reduce(np.ones(3, np.int8), "mean", device=device)


def test_host_arrays_come_back_as_host_arrays(device):
    x = np.arange(6, dtype=">f4").reshape(2, 3)
    x.flags.writeable = False
    np.testing.assert_array_equal(ops.reduce(x, axis=0, device=device), floats([3, 5, 7]))
    out = np.zeros((2, 2), np.float32)
    column = out[:, 1:]
    assert ops.reduce(x, axis=1, keepdims=True, out=column, device=device) is column
    np.testing.assert_array_equal(out, [[0, 3], [0, 12]])


def test_an_output_that_is_the_input_needs_no_copy(device):
    x = dualk.asarray(floats([[-3], [2]]), device=device)
    with dualk.record(device) as step:
        ops.reduce(x, "sum", 1, keepdims=True, out=x)
    assert step.launches == 1
    step()
    np.testing.assert_array_equal(x.numpy(), [[-3], [2]])


def test_a_recording_gives_the_same_bits_for_the_same_contents(device):
    x = dualk.asarray(np.random.default_rng(0).standard_normal(40_000, np.float32), device=device)
    with dualk.record(device) as step:
        total = ops.reduce(x)
    for _ in range(2):
        step()
        assert total.numpy().tobytes() == ops.reduce(x).numpy().tobytes()
        x[:9] = 100


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**24,), None),
        ((2**12, 2**12), 0),
        ((2**22, 4), 0),
        ((64, 2**17, 2), (0, 2)),
        ((2,) * 24, tuple(range(0, 24, 2))),
    ],
)
def test_scratch_space_is_a_small_share_of_the_input(accelerator, shape, axis):
    skip_simulators(accelerator)
    x = dualk.empty(shape, device=accelerator)
    call = Op.named("reduce").prepare_call(x, "sum", axis).call
    assert Op.named("reduce").plan(call.problem, accelerator).scratch_bytes <= x.nbytes // 8


@st.composite
def axes_of(draw, op, rank):
    single = st.integers(-rank, rank - 1) if rank else st.nothing()
    several = st.nothing() if op in POSITIONS else arrays.valid_tuple_axes(rank)
    return draw(st.none() | single | several)


@settings(max_examples=300)
@given(st.data(), st.sampled_from(OPS), st.sampled_from(dtypes.ALL), st.booleans())
def test_the_reference_is_plain_numpy(data, op, dtype, keepdims):
    # With these, no partial result overflows or rounds much in NumPy's own arithmetic.
    tame = st.sampled_from([0.0, -0.0, 1, -1, 1.25, -0.75, NAN, INF, -INF])
    shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
    if dtype in dtypes.FLOATS:
        x = data.draw(arrays.arrays(float, shapes, elements=tame)).astype(dtype)
    else:
        x = data.draw(arrays.arrays(dtype, shapes))
    axis = data.draw(axes_of(op, x.ndim))
    try:
        expected = numpy_reduce(x, op, axis, keepdims)
    except ValueError:
        with pytest.raises(ValueError, match="empty"):
            ops.reduce(x, op, axis, keepdims=keepdims, device="numpy")
        return
    actual = ops.reduce(x, op, axis, keepdims=keepdims, device="numpy")
    if actual.dtype in dtypes.FLOATS:
        assert actual.dtype == expected.dtype
        margin = 30 * float(dtypes.float_limits(actual.dtype).eps)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), margin, strict=True
        )
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@settings(max_examples=60)
@given(data=st.data(), op=st.sampled_from(["sum", "argmax"]))
def test_any_view_and_any_axes(accelerator, data, op):
    most = 2000 if accelerator.kind == "simulator" else 200_000
    lengths = st.sampled_from([1, 2, 3, 4, 7, 8, 16, 33, 64, 130, 1025])
    shape = data.draw(
        st.lists(lengths, min_size=1, max_size=4).filter(lambda s: math.prod(s) < most)
    )
    cuts = [slice(None)] * 3 + [slice(None, None, -1), slice(None, None, 2), slice(-5, None)]
    index = tuple(data.draw(st.sampled_from(cuts)) for _ in shape)
    order = data.draw(st.permutations(range(len(shape))))
    axis, offset = data.draw(axes_of(op, len(shape))), data.draw(st.sampled_from([0, 0, 1, 3]))

    def arguments(s):
        x = s.random(*shape, offset=offset)
        x[...] = np.round(x)
        return {"x": x[index].transpose(order), "op": op, "axis": axis}

    check("reduce", arguments, np.float32, accelerator)


def telling_rows(op, s):
    """Rows on which the reductions differ from each other, and from their neutral values."""
    x = s.random(8, 32 // s.dtype.itemsize + 3)
    if op == "prod":
        x[...] = np.sign(x) + x / 8 if s.dtype in dtypes.FLOATS else x | True
    x[0], x[1], x[2] = 0, 1, 0
    x[2, -2], x[3, 1] = 1, 0
    if s.dtype in dtypes.FLOATS:
        x[4, [2, -1]], x[5, 3], x[6] = NAN, INF, -INF
    elif s.dtype.kind != "b":
        x[4], x[5] = np.iinfo(s.dtype).min, np.iinfo(s.dtype).max
    return {"x": x, "op": op, "axis": 1}


def pairs_to_try(device):
    """Each pair of op and dtype compiles its own kernels, so only DUALK_TEST_ALL_PAIRS has all."""
    pairs = [(op, dtype) for dtype in dtypes.ALL for op in OPS]
    if os.environ.get("DUALK_TEST_ALL_PAIRS"):
        return pairs
    if device.kind == "cpu":
        return [("norm", "i2"), ("all", "f2"), ("min", "u4")]
    return pairs[::3]


@pytest.mark.parametrize("share", range(3))
def test_ops_and_dtypes(accelerator, share):
    for op, dtype in pairs_to_try(accelerator)[share::3]:
        check("reduce", partial(telling_rows, op), dtype, accelerator)


@pytest.mark.thorough
def test_this_file_in_the_cuda_simulator():
    selection = "cuda: and not view and not recording"
    run_in_cuda_simulator(__file__, "-k", selection)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
@pytest.mark.thorough
def test_ops_and_dtypes_in_oclgrind():
    run_tests(f"{__file__}::test_ops_and_dtypes", device="opencl:simulator", under=["oclgrind"])
