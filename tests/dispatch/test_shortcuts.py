"""A call that comes again skips its checks, and still gives what the first one would."""

import weakref
from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import dispatch, ops
from tests.helpers.devices import keep_busy


@pytest.fixture
def checks():
    with mock.patch.object(dualk.Op, "check", autospec=True, side_effect=dualk.Op.check) as spy:
        yield spy


@pytest.fixture
def x(device):
    return dualk.asarray(np.ones((2, 3), np.float32), device=device)


def test_new_outputs_are_new_each_time(x, checks):
    kept = []
    for value in range(12):
        x[...] = value
        kept.append(ops.reduce(x, axis=0))
    assert [each.numpy().tolist() for each in kept] == [[2 * value] * 3 for value in range(12)]


@pytest.mark.parametrize("many", [False, True])
def test_a_loop_that_drops_its_results_stops_checking(x, checks, many):
    A, vector = dualk.Ragged.from_views([x]) if many else x, x[0]
    for value in range(10):
        x[...] = value
        checks.reset_mock()
        y = ops.multi_gemv(A, vector)
        calls = checks.call_count
        assert np.ravel(y.numpy()).tolist() == [3 * value**2] * 2
    assert calls == 0


def test_gradients_repeat_whether_given_new_or_unwanted(device, x, checks):
    image, grad_bias = x[None, None], dualk.zeros(1, device=device)
    options = {"wrt": ("w", "bias"), "out": (None, None, grad_bias)}
    for value in range(10):
        x[...] = value
        checks.reset_mock()
        gradients = ops.conv2d_backward(image, image, (1, 1, 1, 1), **options)
        assert gradients.x is None and gradients.bias is grad_bias
        assert (gradients.w.numpy().item(), grad_bias.numpy().item()) == (6 * value**2, 6 * value)
    assert checks.call_count == 0


def test_a_call_with_a_temporary_is_made_afresh(device):
    x = dualk.asarray(np.arange(5, dtype=np.float32), device=device)
    head, tail = x[:-1], x[1:]
    for _ in range(3):
        ops.copy(head, tail)
    assert x.numpy().tolist() == [0, 0, 0, 0, 1]


def test_repeats_keep_no_array_alive(x):
    A, vector = dualk.Ragged.from_views([x]), x[0]
    results = [weakref.ref(ops.multi_gemv(A, vector)) for _ in range(3)]
    assert [result() for result in results] == [None] * 3


@pytest.mark.parametrize("container", [list, tuple])
def test_many_outputs_come_back_as_they_were_given(x, checks, container):
    rows = container(x)
    assert all(ops.reset(rows, 2) is rows for _ in range(3))
    assert checks.call_count == 1


def test_the_workspace_may_move_between_calls(accelerator, checks):
    values = dualk.asarray(np.ones(4, np.float32), device=accelerator)
    # An output that is also an input goes through scratch space.
    matrix = dualk.asarray(2 * np.eye(4, dtype=np.float32), device=accelerator)
    for _ in range(4):
        ops.multi_gemv(matrix, values, values)
    calls = checks.call_count
    accelerator.pool.release()
    squatter = dualk.asarray(np.full(8, 7, np.float32), device=accelerator)
    ops.multi_gemv(matrix, values, values)
    assert (calls, checks.call_count) == (1, 1)
    assert (values.numpy().tolist(), squatter.numpy().tolist()) == ([32] * 4, [7] * 8)


def test_new_arrays_of_a_known_layout_are_not_checked(accelerator, checks):
    w = dualk.asarray(np.ones((2, 1, 1, 1), np.float32), device=accelerator)
    images = [dualk.asarray(np.full((1, 1, 3, 3), n, "f4"), device=accelerator) for n in range(30)]
    dispatch.forget_plans()
    keep_busy(accelerator)
    checks.reset_mock()
    ys = [ops.conv2d(x, w) for x in images]
    gradients = [ops.conv2d_backward(y, x, w) for y, x in zip(ys, images, strict=True)]
    assert checks.call_count == 2
    for n, (y, (of_x, of_w, of_bias)) in enumerate(zip(ys, gradients, strict=True)):
        values = [set(each.numpy().flat) for each in (y, of_x, of_w, of_bias)]
        assert values == [{n}, {2 * n}, {9 * n * n}, {9 * n}]


def test_one_layout_in_every_position_gives_numpys_result(device):
    """The calls look alike, but their views overlap in all ways, and some in none."""
    rng = np.random.default_rng(0)
    hosts = [rng.integers(-3, 4, 40).astype("f4") for _ in range(2)]
    arrays = [dualk.asarray(each, device=device) for each in hosts]

    def view(size):
        which, start = rng.integers(2), 4 * rng.integers(5)
        return (each[which][start : start + size] for each in (arrays, hosts))

    for _ in range(150):
        (a, host_a), (x, host_x), (y, host_y), (A, host_A) = map(view, (4, 4, 4, 16))
        (src, host_src), (dst, host_dst) = view(8), view(8)
        assert ops.copy(src, dst) is dst
        host_dst[...] = host_src.copy()
        assert ops.elementwise_inc(a, x, y) is y
        host_y += host_a * host_x
        assert ops.multi_gemv(A.reshape(4, 4), x, y, y_in=a, beta=1) is y
        host_y[...] = host_A.reshape(4, 4) @ host_x + host_a
        np.testing.assert_array_equal(
            np.concatenate([each.numpy() for each in arrays]), np.ravel(hosts)
        )
        # Small whole numbers keep the sums exact.
        host_y[...] = rng.integers(-3, 4, 4)
        y[...] = host_y


def test_a_known_layout_is_still_refused_where_outputs_overlap(device):
    image, memory = dualk.zeros((1, 1, 2, 2), device=device), dualk.zeros(16, device=device)

    def gradients(start):
        out = memory[:4].reshape(1, 1, 2, 2), None, memory[start : start + 1]
        ops.conv2d_backward(image, image, image[:, :, :1, :1], wrt=("x", "bias"), out=out)

    gradients(8)
    with pytest.raises(ValueError, match=r"out\.bias overlaps out\.x"):
        gradients(0)


def test_a_known_layout_is_still_refused_where_it_is_read_only(x):
    ops.reset(x)
    x.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ops.reset(x)
