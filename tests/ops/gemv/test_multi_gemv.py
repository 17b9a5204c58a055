from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dualk
from dualk import Op, ops
from dualk.arrays import dtypes
from dualk.runtime import kernel_cache
from dualk.testing import check
from dualk.testing.sampler import Sampler
from tests.helpers.devices import skip_simulators
from tests.ops.gemv import samples

f32 = np.float32


def each_variant(device, *args, **kwargs):
    """The result of each variant on host operands, which are copied for each."""
    for variant in ops.variants("multi_gemv", *args, device=device, **kwargs):
        fresh = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        yield ops.multi_gemv(*fresh, device=device, variant=variant, **kwargs)


def as_lists(result):
    return [item.tolist() for item in result] if isinstance(result, list) else result.tolist()


KNOWN = {
    "beta 0 ignores NaN": ([f32([[1, 2], [3, 4]]), f32([1, 1]), f32([np.nan, np.inf])], {}, [3, 7]),
    "lengths of 1": (
        [
            [f32([[1, 2, 3]]), f32([[1], [2], [3]]), f32([[5]])],
            [f32([1, 1, 1]), f32([2]), f32([3])],
        ],
        {},
        [[6], [2, 4, 6], [15]],
    ),
    "two terms add up": (
        [[f32([[1, 2]]), f32([[10]])], [f32([1, 1]), f32([3])]],
        {"terms": [(0, 0, 0), (0, 1, 1)]},
        [[33]],
    ),
    "float16 alpha": ([np.float16([[3, 4]]), np.float16([1, 1])], {"alpha": 0.5}, [3.5]),
    "float16 sums in float32": ([np.ones((1, 3000), "f2"), np.ones(3000, "f2")], {}, [3000]),
    "no bits are lost": ([f32([[1]]), f32([1024.5])], {}, [1024.5]),
    "stack": ([f32([[[1, 2]], [[3, 4]]]), f32([[1, 0], [0, 1]])], {}, [[1], [4]]),
    "stack and one x": ([f32([[[1, 2]], [[3, 4]]]), f32([1, 1])], {}, [[3], [7]]),
    "list and one x": ([[f32([[1, 2]]), f32([[3, 4], [5, 6]])], f32([1, 1])], {}, [[3], [7, 11]]),
    "one A and a list": ([f32([[1, 2]]), [f32([1, 0]), f32([0, 1])]], {}, [[1], [2]]),
    "minibatch": ([f32([[1, 2]]), f32([[1, 0, 1], [0, 1, 1]])], {}, [[1, 2, 3]]),
    "y_in without y": ([f32([[2]]), f32([3])], {"y_in": f32([5]), "beta": 2, "gamma": 1}, [17]),
    "one y_in for all": (
        [[f32([[2]]), f32([[1], [3]])], f32([1])],
        {"y_in": f32(5), "beta": 1},
        [[7], [6, 8]],
    ),
    "byte-swapped": ([f32([[1, 2]]).astype(">f4"), f32([1, 1]), np.zeros(1, ">f4")], {}, [3]),
    "no items": ([[], []], {}, []),
    "empty stack": ([np.zeros((0, 2, 3), "f4"), np.zeros((0, 3), "f4")], {}, []),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_results(device, name):
    args, kwargs, expected = KNOWN[name]
    for result in each_variant(device, *args, **kwargs):
        assert as_lists(result) == expected


def test_negative_stride_on_an_axis_of_length_one(device):
    A = dualk.asarray(f32([[1], [2], [3]]), device=device)[:, ::-1]
    assert A.strides[1] == -4
    for y in each_variant(device, A, dualk.asarray(f32([2]), device=device)):
        assert y.numpy().tolist() == [2, 4, 6]


@st.composite
def calls(draw):
    """A function from a sampler to arguments, in any mix of shapes, layouts and options."""
    lengths = st.sampled_from([0, 1, 2, 3, 4, 8, 12, 33, 64, 130])
    batch = draw(st.sampled_from([(), (), (1,), (3,), (16,)]))
    outputs = draw(
        st.lists(st.tuples(lengths, st.lists(lengths, max_size=3)), min_size=1, max_size=4)
    )
    scalar = st.sampled_from([0, 1, -0.5])
    coefficient = scalar | st.lists(scalar, min_size=len(outputs), max_size=len(outputs))
    options = {name: draw(coefficient) for name in ("alpha", "beta", "gamma")}

    def laid_out(s, *shape):
        order = s.rng.permutation(len(shape)) if s.rng.random() < 0.4 else np.arange(len(shape))
        steps = s.rng.choice([1, 1, 1, 1, 1, -1, 2], len(shape))
        base = s.random(*(np.array(shape) * abs(steps))[order], offset=s.rng.choice([0, 0, 0, 1]))
        return base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]

    def arguments(s):
        shapes = [(i, m, n) for i, (m, columns) in enumerate(outputs) for n in columns]
        return options | {
            "A": [laid_out(s, m, n, *batch * (s.rng.random() < 0.2)) for _, m, n in shapes],
            "x": [laid_out(s, n, *batch) for _, _, n in shapes],
            "y": [laid_out(s, m, *batch) for m, _ in outputs],
            "terms": s.rng.permutation([(i, t, t) for t, (i, _, _) in enumerate(shapes)]),
        }

    return arguments


@given(arguments=calls(), seed=st.integers(0, 999))
def test_any_call_matches_the_reference(accelerator, arguments, seed):
    check("multi_gemv", arguments, f32, accelerator, seed)


@given(arguments=calls(), seed=st.integers(0, 999))
def test_reference_matches_the_formula(arguments, seed):
    given = arguments(Sampler(np.float64, seed))
    alpha, beta, gamma = (
        np.broadcast_to(given[name], len(given["y"])) for name in ("alpha", "beta", "gamma")
    )
    expected = [gamma[i] + beta[i] * y for i, y in enumerate(given["y"])]
    for i, a, j in given["terms"]:
        A, x = given["A"][a], given["x"][j]
        expected[i] += alpha[i] * ((A * x).sum(axis=1) if A.ndim == 3 else A @ x)
    assert ops.multi_gemv(**given, device="numpy") is given["y"]
    for actual, wanted in zip(given["y"], expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
@pytest.mark.parametrize("transposed", [False, True])
def test_accuracy_at_any_scale(accelerator, scale, transposed):
    rng = np.random.default_rng(0)
    A, x = (f32(scale) * rng.standard_normal(shape, f32) for shape in ((1000, 8000), 8000))
    A = np.asfortranarray(A) if transposed else A
    exact = A @ x.astype(np.float64)
    for y in each_variant(accelerator, A, x):
        assert np.linalg.norm(y - exact) <= 2e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("order", "batch", "columns", "allowed"),
    [
        ("C", (), 4096, 2e-6),
        ("F", (), 2048, 2e-6),
        ("C", (3,), 8192, 2e-5),
        ("C", (16,), 2048, 2e-5),
    ],
)
def test_large_values_first_and_constant_rows(accelerator, order, batch, columns, allowed):
    """Added one by one, all the small values would be lost, and all roundings lean one way."""
    skip_simulators(accelerator)
    A = np.full((64, columns), 5e-8, f32, order)
    A[0::4, :1], A[1::4, :16], A[2::4], A[3::4] = 1, 1, 0.1, 0.7
    x = np.ones((columns, *batch), f32)
    for y in each_variant(accelerator, A, x):
        np.testing.assert_allclose(y, A.astype(np.float64) @ x, rtol=allowed)


def test_a_very_long_positive_sum_stays_accurate(accelerator):
    A, x = np.random.default_rng(0).random((2, 1, 1 << 23), f32)
    for y in each_variant(accelerator, A, x[0]):
        np.testing.assert_allclose(y, A @ x[0].astype(np.float64), rtol=2e-6)


def test_a_recording_refuses_a_beta_on_the_device_with_nothing_to_scale(device):
    A, x, beta = (dualk.zeros(shape, device=device) for shape in ((2, 3), 3, ()))
    with pytest.raises(ValueError, match="beta must be 0"), dualk.record(device):
        ops.multi_gemv(A, x, beta=beta)


def test_wide_indices(accelerator, monkeypatch):
    monkeypatch.setattr(dtypes, "index_type", lambda largest: np.dtype(np.int64))
    check(
        "multi_gemv", lambda s: samples.products(s, [(9, [8, 5]), (1, [99999])]), f32, accelerator
    )


def test_more_than_2_to_the_31_elements(accelerator):
    rows, columns = (1 << 15) + 1, 1 << 16
    if accelerator.max_allocation < 5 << 30:
        pytest.skip("needs an allocation of 4 GiB")
    A = dualk.empty((rows, columns), np.float16, device=accelerator)
    # A CPU would take long over it all, and its ends lie just as far apart.
    A = A if accelerator.kind == "gpu" else A[:: rows - 1]
    A[...] = 0
    A[-1, -1], A[0, 0] = 3, 2
    y = ops.multi_gemv(A, np.ones(columns, np.float16)).numpy()
    assert (y[0], y[-1], np.count_nonzero(y)) == (2, 3, 2)


@pytest.fixture
def model(device):
    sampler = Sampler(f32)
    host = samples.products(sampler, [(1, [200]), (200, [1]), (7, [30011, 2])] * 3, beta=1)
    operands = {name: dualk.ragged(host[name], device=device) for name in ("A", "x", "y")}
    return operands | {"terms": dualk.terms(host["terms"])}


def bits(result):
    return np.concatenate(result.numpy()).tobytes()


def test_threads_that_share_a_plan_get_the_same_bits(model):
    del model["y"]
    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: bits(ops.multi_gemv(**model)), range(32)))
    assert len(results) == 1


def test_a_repeated_call_skips_the_spec_and_sees_new_scalars(model, monkeypatch):
    once = np.concatenate(ops.multi_gemv(**model).numpy())
    compiled = kernel_cache.compilations.count
    for alpha in 2, 2.0, -4, np.float32(0.5), 1:
        assert ops.multi_gemv(**model, alpha=alpha) is model["y"]
        np.testing.assert_array_equal(np.concatenate(model["y"].numpy()), alpha * once)
    assert kernel_cache.compilations.count == compiled
    monkeypatch.setattr(Op, "check", None)
    ops.multi_gemv(**model, alpha=2)
    np.testing.assert_array_equal(np.concatenate(model["y"].numpy()), 2 * once)


def test_each_call_sees_all_that_the_last_one_wrote(device):
    shift = dualk.asarray(np.roll(np.eye(1024, dtype=f32), 1, axis=0), device=device)
    here, there = (
        dualk.asarray(np.arange(1024, dtype=f32), device=device),
        dualk.zeros(1024, device=device),
    )
    with dualk.record(device) as step:
        for _ in range(10):
            ops.multi_gemv(shift, here, there)
            ops.multi_gemv(shift, there, here)
            ops.multi_gemv(shift, here, here)
    step(times=2)
    np.testing.assert_array_equal(here.numpy(), np.roll(np.arange(1024), 60))


def test_terms_on_the_device_are_read_at_each_call(device):
    A, x = dualk.asarray(f32([[[2]], [[3]]]), device=device), dualk.asarray(f32([1]), device=device)
    y, terms = dualk.zeros(1, device=device), dualk.asarray([[0, 0, 0]], device=device)
    with dualk.record(device) as step:
        ops.multi_gemv(A, x, y, terms=terms)
    assert ops.multi_gemv(A, x, y, terms=terms).numpy().tolist() == [2]
    terms[0, 1] = 1
    assert ops.multi_gemv(A, x, y, terms=terms).numpy().tolist() == [3]
    step()
    assert y.numpy().tolist() == [2]


def test_a_broadcast_item_is_not_spread_out_on_the_way(device):
    A = [np.broadcast_to(f32([[1], [2]]), (2, 1 << 20))]
    call = Op.named("multi_gemv").prepare_call(A, [A[0][0]], device=device).call
    assert call.arguments["A"].blocks[0].nbytes < 1024
    assert as_lists(ops.multi_gemv(A, [A[0][0]], device=device)) == [[1 << 20, 2 << 20]]


def test_a_list_that_changes_is_not_mistaken_for_a_repeat(device):
    A, x = (dualk.asarray(f32(values), device=device) for values in ([[2]], [3]))
    first, second = (dualk.zeros(1, device=device) for _ in range(2))
    y = [first]
    ops.multi_gemv([A], [x], y)
    y[0] = second
    ops.multi_gemv([A], [x], y)
    assert first.numpy().tolist() == second.numpy().tolist() == [6]


def test_recorded_host_scalars_are_copied_and_device_ones_are_read(device):
    A, x = dualk.asarray(f32([[[2]], [[3]]]), device=device), dualk.asarray(f32([1]), device=device)
    alpha, gamma = dualk.asarray(1.0, device=device), f32([10, 20])
    with dualk.record(device) as step:
        y = ops.multi_gemv(A, x, alpha=alpha, gamma=gamma)
    gamma[...], alpha[...] = 0, 2
    step(times=2)
    assert y.numpy().tolist() == [[14], [26]]


def test_separate_small_arrays_take_few_launches(accelerator):
    A, x, y = (
        [dualk.zeros(shape, device=accelerator) for _ in range(200)] for shape in ((3, 4), 4, 3)
    )
    with dualk.record(accelerator) as step:
        ops.multi_gemv(A, x, y)
    buffers = [len({array.pointer.buffer for array in arrays}) for arrays in (A, x, y)]
    assert step.launches <= np.prod(buffers) < 50


def test_empty_outputs_take_no_launch(device):
    with dualk.record(device) as step:
        ops.multi_gemv(dualk.zeros((0, 3), device=device), dualk.zeros(3, device=device))
    assert step.launches == 0


def test_tables_and_scratch_are_a_small_share_of_the_data(accelerator):
    shapes = [(1, 200)] * 5648 + [(200, 1)] * 3592 + [(512, 1028)] + [(1028, 512)] * 2
    A = dualk.ragged([np.empty(shape, f32) for shape in shapes], device=accelerator)
    x = dualk.ragged([np.empty(n, f32) for _, n in shapes], device=accelerator)
    call = Op.named("multi_gemv").prepare_call(A, x).call
    plan = Op.named("multi_gemv").plan(call.problem, accelerator)
    assert (
        plan.table_bytes + plan.scratch_bytes
        <= 0.1 * Op.named("multi_gemv").cost(call.problem).bytes
    )


def test_a_variant_is_used_or_refused(device):
    with pytest.raises(ValueError, match="variant 'fastest' cannot serve"):
        ops.multi_gemv(f32([[1]]), f32([1]), device=device, variant="fastest")
    with pytest.raises(ValueError, match="there is no op 'gemm'"):
        ops.variants("gemm")


def test_a_stack_can_be_tuned():
    A, x = np.ones((4, 5, 6), np.float32), np.ones((4, 6), np.float32)
    assert list(dualk.tune(ops.multi_gemv, A, x, device="numpy").seconds) == ["reference"]


def test_endless_broadcast_products_are_refused(device):
    one = dualk.zeros((), np.float32, device=device)
    with pytest.raises(ValueError, match=r"2\.2e\+12 elements; the limit is 2\^40"):
        ops.multi_gemv(one.broadcast_to((2, 2**40)), one.broadcast_to((2**40,)))


def test_a_broadcast_infinity_meets_each_term_of_a_minibatch(device):
    A = np.array([[[2.0], [-1.0]], [[2.0], [1.0]]])
    x = np.broadcast_to(np.inf, (2, 1))
    with np.errstate(invalid="ignore"):
        (y,) = ops.multi_gemv([A], [x], device=device)
    np.testing.assert_array_equal(y, [[np.nan], [np.inf]])


def test_the_tolerance_covers_the_references_own_rounding(accelerator):
    def equal_terms(s):
        A, x = np.broadcast_to(s.random(64, 1), (64, 1500)), np.broadcast_to(s.random(1), (1500,))
        return {"A": A, "x": x, "y": s.poisoned(64)}

    check("multi_gemv", equal_terms, np.float64, accelerator)
