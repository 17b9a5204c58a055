"""What tracing accepts and refuses. It is the same on every device, so these use NumPy's."""

import math
from functools import partial

import numpy as np
import pytest

import dualk
from dualk.arrays import dtypes
from dualk.expressions.tracing import trace

F32 = np.dtype(np.float32)
X = np.array([-1.5, 0, 2], F32)
SCALARS = [
    True,
    3,
    -1,
    200,
    2**63,
    -(2**70),
    0.1,
    1e300,
    np.int8(-3),
    np.uint64(7),
    np.float32(0.1),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(function, *operands, **options):
    return dualk.elementwise(function)(*operands, device="numpy", **options)


def assert_as_numpy(function, *operands, kernel=None):
    """The same values and dtype, or the same kind of error."""
    call = partial(kernel or dualk.elementwise(function), *operands, device="numpy")
    try:
        expected = np.asarray(function(*operands))
    except (OverflowError, TypeError, ValueError, ZeroDivisionError) as error:
        with pytest.raises(TypeError if isinstance(error, TypeError) else type(error)):
            call()
    else:
        got = call()
        assert got.dtype == expected.dtype, operands
        assert np.array_equal(got, expected, equal_nan=True), operands


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x + s,
        lambda x, s: s / x,
        lambda x, s: x < s,
        lambda x, s: s == x,
        lambda x, s: x & s,
        lambda x, s: x * (1 - s * 2),
        lambda x, s: np.where(x > 0, x, s),
        lambda x, s: np.where(x > 0, 1, s) * 0.5,
        lambda x, s: np.clip(x, s, None),
        lambda x, s: np.clip(x, -200, s),
        lambda x, s: np.maximum(x, s),
    ],
)
def test_scalars_promote_and_overflow_as_in_numpy(function):
    kernel = dualk.elementwise(function)
    for dtype in dtypes.ALL:
        x = np.array([0, 1, 3, 127]).astype(dtype)
        for scalar in SCALARS:
            assert_as_numpy(function, x, scalar, kernel=kernel)
            constant = partial(function, s=scalar)
            assert_as_numpy(constant, x)


def test_arithmetic_on_scalars_is_pythons():
    def function(x, base, n):
        return x * base**n + sum(divmod(7, n))

    kernel = dualk.elementwise(function)
    for n in 2, -1, 0, 3:
        assert_as_numpy(function, np.array([1, 2], "i4"), 2, n, kernel=kernel)
    assert_as_numpy(lambda x, s: x * np.exp(s), X, 0.5)
    assert_as_numpy(lambda x, n: x**n, np.array([2]), -1)
    assert_as_numpy(lambda a, b: a // b, 7, 2)


def test_loops_branches_and_other_functions():
    @dualk.elementwise
    def horner(x, *coefficients):
        total = x * 0
        for each in coefficients:
            total *= x
            total += each
        return total

    def function(x):
        if x.dtype.kind != "f":
            x = np.astype(x, np.float32)
        return horner(abs(x), 1, np.float32(1.5), math.pi).clip(max=5) + np.add(x, 1, dtype="f8")

    for x in X, np.array([1, -2], "i1"):
        wide = abs(x).astype(F32)
        expected = np.minimum((wide + 1.5) * wide + math.pi, 5) + (x + 1.0).astype("f8")
        np.testing.assert_array_equal(run(function, x), expected, strict=True)


def test_in_place_operators_leave_the_operand_alone():
    def function(x):
        same = x
        x += np.float64(1)
        return same

    x = X.copy()
    np.testing.assert_array_equal(run(function, x), X + 1, strict=True)
    np.testing.assert_array_equal(x, X)


def test_a_float32_function_needs_no_float64():
    def function(v, dt):
        return (v > 1) / dt, np.where(v > 1, 0.5, 0.0), v * (1 - dt) ** 3, 0.25

    assert not trace(function, [F32, 0.1], [F32] * 4).program.needs_float64
    assert trace(function, [F32, 0.1]).program.output_dtypes == ("f8", "f8", "f4", "f8")


def test_programs_are_values():
    program = trace(lambda x, unused, s: np.exp(x) * s + np.exp(x) + 0.5, [F32, F32, 2.0]).program
    other = trace(lambda x, s: (y := np.exp(x)) * s + y + 0.5, [F32, 7]).program
    assert {program} == {other}
    assert trace(lambda x: x + 0.0, [F32]).program != trace(lambda x: x + -0.0, [F32]).program
    assert str(program).splitlines()[1:3] == ["v1: float32 = exp(v0)", "v2: float32 = input 1"]


def test_a_global_is_read_at_the_first_call_with_those_types():
    gain = 2
    scaled = dualk.elementwise(lambda x: gain * x)
    assert scaled(np.ones(1, "f4"), device="numpy") == 2
    gain = 3
    assert scaled(np.ones(5, "f4"), device="numpy")[0] == 2
    assert scaled(np.ones(1, "i4"), device="numpy") == 3
    assert dualk.elementwise(scaled)(np.ones(1, "f4"), device="numpy") == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, s: x if x > 0 else -x, "np.where"),
        (lambda x, s: x if s else -x, "np.where"),
        (lambda x, s: max(x, 0), "np.maximum"),
        (lambda x, s: math.erf(x), r"(?s)np\.exp.*math\.erf\(x\)"),
        (lambda x, s: np.float32(x), r"\.astype"),
        (lambda x, s: np.sum(x), "np.sum cannot"),
        (lambda x, s: np.linalg.norm(x), "np.linalg.norm cannot"),
        (lambda x, s: np.add.accumulate(x), "np.add.accumulate cannot"),
        (lambda x, s: x @ x, "np.matmul cannot"),
        (lambda x, s: x.mean(), r"\.mean cannot"),
        (lambda x, s: x[0], "cannot index"),
        (lambda x, s: np.exp(x, where=x > 0), "cannot take where="),
        (lambda x, s: x + X, "pass an array as an operand"),
        (lambda x, s: x * 1j, "not with a complex"),
        (lambda x, s: x.astype(complex), "not in complex128"),
        (lambda x, s: x << 1, "left_shift"),
    ],
)
def test_a_refusal_shows_the_line(function, message):
    with pytest.raises(TypeError, match=message) as caught:
        run(function, X, 1)
    assert f'File "{__file__}", line {function.__code__.co_firstlineno}' in str(caught.value)


def test_an_element_of_another_call_is_refused():
    kept = []
    run(lambda x: kept.append(x) or x, X)
    with pytest.raises(TypeError, match="kept from another call"):
        run(lambda x: x + kept[0], X)


def test_an_endless_loop_is_refused():
    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(ValueError, match="more than 5000 operations"):
        run(endless, X)
