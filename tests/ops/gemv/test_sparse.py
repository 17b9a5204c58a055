"""Sparse matrices: making them, getting them back, and their products against SciPy's."""

import copy
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dualk
from dualk import Op, ops
from dualk.arrays import dtypes, pickling, sliced_ell
from dualk.arrays.csr import Csr
from dualk.ops.gemv.planning.sparse import can_mask, should_mask
from dualk.testing import check
from tests.helpers.devices import skip_simulators
from tests.helpers.subprocesses import ROOT, run_python
from tests.ops.gemv.sparse_samples import SAMPLES, with_lengths

SMALL = np.float32([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 4]])
X = np.float32([1, 10, 100, 1000])
PRODUCT = [201, 0, 4030]


def small(device, factor=1):
    return dualk.sparse(scipy.sparse.csr_array(SMALL * factor), device=device)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_format(name, kind):
    matrix = dualk.sparse(getattr(scipy.sparse, f"{name}_{kind}")(SMALL), device="numpy")
    assert (matrix.shape, matrix.dtype, matrix.nnz) == ((3, 4), np.float32, 4)
    np.testing.assert_array_equal(matrix.numpy(), SMALL)


def test_repeats_add_up_and_the_input_stays_as_it_is(device):
    arrays = np.int8([100, 5, 100, 7]), np.array([2, 0, 2, 1]), np.array([0, 3, 4])
    host = scipy.sparse.csr_array(tuple(each.copy() for each in arrays), shape=(2, 3))
    matrix = dualk.sparse(host, device=device)
    for kept, original in zip((host.data, host.indices, host.indptr), arrays, strict=True):
        np.testing.assert_array_equal(kept, original)
        kept[...] = 0
    assert (matrix.nnz, matrix.dtype, matrix.device) == (3, np.float32, device)
    assert matrix.scipy().toarray().tolist() == [[5, 0, 200], [0, 7, 0]]


def spoiled(name, field, change):
    matrix = scipy.sparse.csr_array(SMALL).asformat(name)
    setattr(matrix, field, change(getattr(matrix, field)))
    return matrix


@pytest.mark.parametrize(
    ("name", "field", "change"),
    [
        ("csr", "indices", lambda indices: indices + 1),
        ("csr", "indices", lambda indices: indices - 1),
        ("csr", "indptr", lambda starts: starts[:-1]),
        ("csr", "indptr", lambda starts: starts * 1000),
        ("csr", "indptr", lambda _: np.int32([0, 10**9, 2, 4])),
        ("csc", "data", lambda data: data[1:]),
        ("bsr", "indices", lambda indices: indices + 9),
        ("coo", "row", lambda rows: rows + 1),
        ("coo", "col", lambda columns: columns - 1),
        ("coo", "data", lambda data: data[1:]),
        ("lil", "data", lambda data: np.roll(data, 1)),
        ("dia", "offsets", lambda offsets: offsets[1:]),
    ],
)
def test_malformed_matrices_are_refused(name, field, change):
    with pytest.raises(ValueError, match="malformed"):
        dualk.sparse(spoiled(name, field, change), device="numpy")


@pytest.mark.parametrize(
    ("matrix", "dtype", "error", "message"),
    [
        (SMALL, None, TypeError, "not ndarray"),
        (scipy.sparse.coo_array(X), None, ValueError, "two axes"),
        (scipy.sparse.coo_array((2**31, 1)), None, ValueError, "limit"),
        (scipy.sparse.coo_array(SMALL), "int32", TypeError, "must be float16"),
    ],
)
def test_what_is_no_sparse_matrix(matrix, dtype, error, message):
    with pytest.raises(error, match=message):
        dualk.sparse(matrix, dtype, device="numpy")


def test_other_arguments_and_ops_refuse_one():
    matrix = small("numpy")
    for call in partial(ops.reduce, matrix), partial(ops.multi_gemv, SMALL, [matrix]):
        with pytest.raises(TypeError, match="only be multi_gemv's A"):
            call()


def test_dualk_does_not_import_scipy():
    program = "import sys, dualk; dualk.Sparse, dualk.ops.multi_gemv; print('scipy' in sys.modules)"
    assert run_python("-c", program) == "False\n"


@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 5, 9, 33, 300, 1024, 1025, 3000]), max_size=40),
    columns=st.sampled_from([3000, 70_000, 2**31 - 1]),
    lane_length=st.sampled_from([8, 11, 128]),
)
def test_packing_loses_nothing(lengths, columns, lane_length):
    matrix = Csr.from_scipy(with_lengths(np.random.default_rng(0), lengths, columns))
    packing, packed = sliced_ell.pack(matrix, lane_length)
    unpacked = sliced_ell.unpack(packing, packed, matrix.shape, matrix.values.dtype)
    for actual, expected in zip(unpacked, matrix, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert packed.nbytes <= 16 * len(matrix.values) + 64 * len(lengths) + 150_000


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_copies_and_pickles(device, dtype):
    matrix = dualk.sparse(small(device), dtype)
    for other in copy.copy(matrix), copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix)):
        assert other is not matrix
        assert (other.device, other.dtype, other.nnz) == (device, dtype, 4)
        np.testing.assert_array_equal(other.numpy().astype(np.float32), SMALL)
    assert dualk.sparse(matrix) is matrix


def test_pickles_have_a_version():
    stored = pickle.loads((ROOT / "tests/data/version-1-sparse.pickle").read_bytes())
    np.testing.assert_array_equal(stored.numpy(), SMALL)
    with pytest.raises(ValueError, match="format version 99"):
        pickling.load_sparse(pickling.sparse_state(stored) | {"version": 99})


@pytest.mark.parametrize("batch", [(), (4,)])
def test_products_are_scipys(device, batch):
    rng = np.random.default_rng(0)
    host = with_lengths(rng, [0, 1, 90, 7, 0, 33], 100).astype(np.float32)
    x = rng.standard_normal((100, *batch), np.float32)
    y = ops.multi_gemv(host, x, device=device)
    assert isinstance(y, np.ndarray)
    np.testing.assert_allclose(y, host @ x, atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [*dtypes.NARROW_FLOATS, np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_samples_in_the_other_dtypes(accelerator, sample, dtype):
    if sample.large and accelerator.kind == "simulator":
        pytest.skip("too large for a simulator")
    assert check("multi_gemv", sample.arguments, dtype, accelerator)


def test_zeros_of_x_add_nothing_and_zeros_of_the_matrix_do(device):
    arrays = np.float32([np.inf, 2, 0]), [0, 1, 2], [0, 2, 3]
    y = ops.multi_gemv(scipy.sparse.csr_array(arrays), np.float32([0, 3, np.inf]), device=device)
    np.testing.assert_array_equal(y, [6, np.nan])


def test_a_shape_costs_nothing_but_its_rows(device):
    skip_simulators(device)
    side = 2**31 - 1
    host = scipy.sparse.coo_array((np.float32([2, 3]), ([599, 599], [0, side - 1])), (600, side))
    x = dualk.asarray(np.float32(1), device=device).broadcast_to((side,))
    matrix = dualk.sparse(host, device=device)
    assert ops.multi_gemv(matrix, x).numpy().tolist() == [0] * 599 + [5]
    assert matrix.nbytes < 20_000


@pytest.mark.thorough
@pytest.mark.parametrize("length", [1_100_000, 17_000_000])
def test_a_row_of_three_levels(accelerator, length):
    skip_simulators(accelerator)
    values = np.full(length + 1, 0.1, np.float32)
    host = scipy.sparse.csr_array((values, np.append(5, np.arange(length)), [0, 1, length + 1]))
    matrix, x = dualk.sparse(host, device=accelerator), np.ones(length, np.float32)
    assert (matrix.scipy() != host).nnz == 0
    for variant in ops.variants("multi_gemv", matrix, x):
        y = ops.multi_gemv(matrix, x, variant=variant).numpy()
        np.testing.assert_allclose(y, [0.1, 0.1 * length], rtol=2e-6)


def test_repeated_calls_skip_the_checks_and_tell_matrices_apart(accelerator, monkeypatch):
    x, y = (dualk.asarray(each, device=accelerator) for each in (X, np.zeros(3, np.float32)))
    ops.multi_gemv([small(accelerator)], [x], [y])
    ops.multi_gemv(small(accelerator), x, y)
    monkeypatch.setattr(Op.of(ops.multi_gemv), "prepare", None)
    for factor in 2, 3, 3:
        matrix = small(accelerator, factor)
        for result in ops.multi_gemv([matrix], [x], [y])[0], ops.multi_gemv(matrix, x, y):
            assert result.numpy().tolist() == [factor * each for each in PRODUCT]


def test_recorded_products_merge(accelerator):
    x, sums = dualk.asarray(X, device=accelerator), dualk.zeros((9, 3), device=accelerator)
    matrices = [small(accelerator, factor) for factor in range(9)]
    with dualk.record(accelerator) as step:
        for matrix, y in zip(matrices, sums, strict=True):
            ops.multi_gemv(matrix, x, y, beta=1)
    del matrices, matrix
    step(times=2)
    assert step.launches <= 2
    np.testing.assert_array_equal(sums.numpy(), 2 * np.outer(range(9), PRODUCT))


def test_a_recording_takes_no_matrix_on_the_host(device):
    x = dualk.asarray(X, device=device)
    with pytest.raises(TypeError, match="A is on the host"), dualk.record(device):
        ops.multi_gemv(scipy.sparse.csr_array(SMALL), x)


def test_tuning_and_cost(device):
    matrix, x, op = small(device), dualk.asarray(X, device=device), Op.of(ops.multi_gemv)
    if device.kind != "simulator":
        tuning = dualk.tune(ops.multi_gemv, matrix, x)
        assert {*tuning.seconds} == {*ops.variants("multi_gemv", matrix, x)}
        assert tuning.kind.startswith("A=sparse:float32")
    assert op.cost(op.prepare_call(matrix, x).call.problem) == (4 * 6 + 4 * 4 + 2 * 3 * 4, 2 * 4)


@pytest.mark.parametrize(
    ("length", "columns", "batch", "is_masked"),
    [
        (100, 10**5, (), True),
        (100, 10**4, (), False),
        (3, 10**5, (), False),
        (100, 10**5, (2,), False),
    ],
)
def test_masks_are_for_long_rows_and_one_long_vector(length, columns, batch, is_masked):
    gpu = SimpleNamespace(kind="gpu", compute_units=1, local_memory=48 << 10)
    rows = 120_000 // length
    indices = np.tile(np.arange(length), rows), np.arange(rows + 1) * length
    host = scipy.sparse.csr_array((np.ones(rows * length, "f4"), *indices), (rows, columns))
    call = Op.of(ops.multi_gemv).prepare_call(
        host, np.ones((columns, *batch), "f4"), device="numpy"
    )
    assert (can_mask(call.call.problem, gpu) and should_mask(call.call.problem, gpu)) == is_masked
