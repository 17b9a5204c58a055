"""Array's operators and everyday methods."""

import operator
from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import ops

BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split()  # noqa: SIM905
X, Y = np.array([[-7, 0, 5], [9, 2, -1]], np.int16), np.array([3, 2, 1], np.int16)


def assert_same(actual, expected):
    assert isinstance(actual, dualk.Array)
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


# Each operator is a kernel of its own, so the numpy device checks which ufunc each one is.
@pytest.mark.parametrize("name", [*BINARY, "eq", "ne", "lt", "le", "gt", "ge"])
def test_binary_operators(name):
    function, (x, y) = getattr(operator, name), (dualk.asarray(a, device="numpy") for a in (X, Y))
    assert_same(function(x, y), function(X, Y))
    assert_same(function(x, Y), function(X, Y))
    assert_same(function(x, 2), function(X, 2))
    assert_same(function(5, y), function(5, Y))
    assert_same(function(np.int32(5), y), function(np.int32(5), Y))
    assert type(function(X, y)) is np.ndarray


@pytest.mark.parametrize("name", BINARY)
def test_in_place_operators(name):
    function = getattr(operator, f"i{name.rstrip('_')}")
    expected = X.astype("f4" if name == "truediv" else "i2")
    x = dualk.asarray(expected, device="numpy")
    assert function(x, Y) is x
    assert_same(x, function(expected, Y))


def test_the_other_operators():
    x = dualk.asarray(X, device="numpy")
    for function in operator.neg, operator.pos, operator.invert, abs:
        assert_same(function(x), function(X))
    pairs = (*divmod(x, 4), *divmod(9, x[1])), (*divmod(X, 4), *divmod(9, X[1]))
    for actual, expected in zip(*pairs, strict=True):
        assert_same(actual, expected)
    assert 9 in x
    assert 8 not in x
    assert None not in x
    assert x != "text"
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None
    with pytest.raises(TypeError, match="out is int16, and cannot take a result of float64"):
        x += 0.5
    assert_same(x, X)


def test_on_every_device(device):
    values = np.linspace(-1, 1, 12, dtype="f4").reshape(3, 4)
    x = dualk.asarray(values, device=device)
    assert_same(x**2, values**2)
    assert_same(x.astype(np.float16), values.astype(np.float16))
    x[1:] += x[:-1]
    values[1:] += values[:-1].copy()
    assert_same(x, values)
    assert ops.reduce(x, "max") == values.max()
    assert not ops.reduce(x, "max") == 3  # noqa: SIM201


def test_a_recording_repeats_operators_and_copies(device):
    x = dualk.asarray(np.ones((2, 3), "f4"), device=device)
    with dualk.record(device) as step:
        before = x.T.copy()
        x += x
        assert str(x) == f"{x}" == repr(x)
    step(3)
    assert (x.tolist(), before.reshape(-1).tolist()) == ([[8] * 3] * 2, [4] * 6)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_reductions(name):
    x = dualk.asarray(X, device="numpy")
    assert_same(getattr(x, name)(), getattr(X, name)())
    assert_same(getattr(x, name)(1, keepdims=True), getattr(X, name)(1, keepdims=True))
    assert type(
        getattr(np, name)(x, where=X > 0, **{} if name == "mean" else {"initial": 0})
    ) is type(getattr(np, name)(X))


def test_numpys_functions_give_numpys_arrays(device):
    x = dualk.asarray(X, device=device)
    for result in np.exp(x), np.sum(x, 0), np.concatenate([x, x]), np.where(X, x, 0), X + x:
        assert type(result) is np.ndarray


def test_copies_and_python_values(device):
    x = dualk.asarray(X, device=device)
    assert x.astype(np.int16, copy=False) is x
    assert x.tolist() == X.tolist()
    assert (x[0, 0].item(), type(x[:1, :1].item())) == (-7, int)
    assert len({x, x, x[...]}) == 2
    with pytest.raises(ValueError, match="one element"):
        x.item()
    with pytest.raises(TypeError, match="has dtype complex64"):
        x.astype(np.complex64)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (200_000,), (7, 1, 4, 6, 900)])
def test_print(device, shape):
    values = np.random.default_rng(0).standard_normal(shape, "f4").T
    x = dualk.asarray(values, device=device)
    with mock.patch.object(device, "download", wraps=device.download) as download:
        assert str(x) == f"{x}" == str(values)
    assert all(call.args[1].nbytes < 100_000 for call in download.call_args_list)


def test_format(device):
    x = dualk.asarray(np.array([2.5, 1], "f4"), device=device)
    assert f"{x[0]:.2f} {x[1]:>4}" == "2.50  1.0"
    with pytest.raises(TypeError, match="only a 0-d array"):
        format(x, ".2f")


def test_planning_never_compares_elements():
    """Equal values in different arrays must not pass for one array either."""
    a, b, x, y, z = (dualk.asarray(np.ones((2, 2), "f4"), device="numpy") for _ in range(5))
    first, second = a[0, 0], b[0, 0]
    scale = dualk.elementwise(lambda x, gain: x * gain)
    with mock.patch.object(ops, "apply", side_effect=AssertionError("an operator ran")):
        with dualk.record("numpy") as step:
            for row, alpha in enumerate([first, second]):
                ops.elementwise_inc(2, x[row], y[row], alpha=alpha)
                ops.multi_gemv(x, x[row], y[row], alpha=alpha, beta=1)
                scale(y[row], alpha, out=z[row])
        second[...] = 3
        step()
    assert z.tolist() == [[5, 5], [39, 39]]


def test_a_comparison_can_be_asked_for_any_and_all(device):
    array = dualk.asarray(np.float32([[1, 2], [1, 3]]), device=device)
    assert (array == 1).all(axis=0).tolist() == [True, False]
    assert (array == np.float32([9, 3])).any() and not (array == 9).any()
    assert np.all(array) is np.any(array) is np.True_
