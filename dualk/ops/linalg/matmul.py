"""matmul: `out = alpha * a @ b + beta * out`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, Output
from dualk.arrays.layout import ArrayLayout, Shape
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.convolution.layer import PRECISIONS, Precision, check_choice
from dualk.ops.convolution.reference import allowed_error, with_spread
from dualk.ops.gemv.shapes import MOST_ELEMENTS
from dualk.runtime.discovery import DeviceLike


class _Options(TypedDict, total=False):
    alpha: ArrayLike
    beta: ArrayLike
    precision: Precision
    device: DeviceLike
    variant: str | None


@overload
def matmul(a: ArrayLike, b: ArrayLike, *, out: Output, **options: Unpack[_Options]) -> Output: ...
@overload
def matmul(a: Array, b: ArrayLike, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def matmul(
    a: np.ndarray, b: np.ndarray, *, out: None = None, **options: Unpack[_Options]
) -> np.ndarray: ...
@overload
def matmul(
    a: ArrayLike, b: ArrayLike, *, out: None = None, **options: Unpack[_Options]
) -> Array | np.ndarray: ...
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    alpha: ArrayLike = 1,
    beta: ArrayLike = 0,
    precision: Precision = "full",
    out: ArrayLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """The matrix product, as `numpy.matmul` has it: `out = alpha * a @ b + beta * out`.

    Parameters
    ----------
    a : array, shape (..., M, K) or (K,)
    b : array, shape (..., K, N) or (K,)
        Stacks of matrices, which broadcast together, or vectors. They may have any strides.
    alpha, beta : scalar, default 1 and 0
        On the host or the device. With `beta=0`, `out` is not read.
    precision : {"full", "tf32"}, default "full"
        "tf32" lets tensor cores round float32 operands to 10 bits of mantissa.
    out : array, optional
        By default it is allocated, in C order.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    out : array, shape (..., M, N)
        It lacks M if `a` is a vector, and N if `b` is. A NumPy array if all the operands are on
        the host.

    Examples
    --------
    >>> ops.matmul(np.ones((2, 3)), np.ones(3), alpha=2)
    array([6., 6.])
    """
    return MATMUL.run(a, b, alpha, beta, precision, out, device, variant)


class Problem(NamedTuple):
    """All that a plan of matmul depends on. Each operand is a stack of matrices, as `out` is."""

    a: ArrayLayout
    b: ArrayLayout
    out: ArrayLayout
    precision: str
    alpha_on_device: bool
    beta_on_device: bool

    @property
    def terms(self) -> int:
        """The length of each sum."""
        return self.a.shape[-1]


def prepare(stage: Stage, a: Any, b: Any, alpha: Any, beta: Any, precision: str, out: Any) -> Call:
    check_choice("precision", precision, PRECISIONS)
    a, b = stage.input("a", a), stage.input("b", b)
    stack = _checked_stack(a.shape, b.shape)
    shape = stack + a.shape[-2:-1] + b.shape[1:][-1:]
    dtype = dtypes.common_float({"a": a, "b": b})
    alpha, beta = stage.coefficient("alpha", alpha, dtype), stage.coefficient("beta", beta, dtype)
    is_read = isinstance(beta, Array) or bool(beta != 0)
    if out is None:
        if is_read:
            raise ValueError("beta must be 0 when there is no out")
        out = stage.empty(shape, dtype)
    else:
        out = stage.output("out", out, is_read=is_read)
        if out.shape != shape:
            raise ValueError(f"out is {out.shape}, but a {a.shape} @ b {b.shape} is {shape}")
        dtypes.common_float({"a": a, "out": out})
    a, b, alpha, beta = (stage.clear_of(value, out) for value in (a, b, alpha, beta))
    on_device = isinstance(alpha, Array), isinstance(beta, Array)
    problem = Problem(*_as_stacks(a.layout, b.layout, out.layout, stack), precision, *on_device)
    arguments = {"a": a, "b": b, "alpha": alpha, "beta": beta, "precision": precision, "out": out}
    return Call(problem if out.size else None, arguments, out)


def _checked_stack(a: Shape, b: Shape) -> Shape:
    """The shape that the two stacks broadcast to."""
    for name, shape in ("a", a), ("b", b):
        if not shape:
            raise ValueError(f"{name} must be a vector, a matrix or a stack of them, not a scalar")
    if a[-1] != (rows := b[-2:][0]):
        raise ValueError(f"a {a} has {a[-1]} columns, but b {b} has {rows} rows")
    try:
        stack = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"the stacks of a {a} and b {b} do not broadcast together") from None
    for name, shape in ("a", a), ("b", b):
        if (elements := math.prod(stack + shape[-2:])) > MOST_ELEMENTS:
            raise ValueError(f"{name} broadcasts to {elements:.3g} elements; the limit is 2^40")
    return stack


def _as_stacks(
    a: ArrayLayout, b: ArrayLayout, out: ArrayLayout, stack: Shape
) -> tuple[ArrayLayout, ArrayLayout, ArrayLayout]:
    """The layouts with every axis of the stack, and two more. A vector is a row, or a column."""
    if len(b.shape) == 1:
        b, out = _with_axis(b, 1), _with_axis(out, len(out.shape))
    if len(a.shape) == 1:
        a, out = _with_axis(a, 0), _with_axis(out, len(stack))
    return _broadcast(a, stack), _broadcast(b, stack), _broadcast(out, stack)


def _with_axis(view: ArrayLayout, axis: int) -> ArrayLayout:
    """The layout with a new axis of length 1."""
    return view._replace(
        shape=(*view.shape[:axis], 1, *view.shape[axis:]),
        strides=(*view.strides[:axis], 0, *view.strides[axis:]),
    )


def _broadcast(view: ArrayLayout, stack: Shape) -> ArrayLayout:
    """The layout over a whole stack, with a stride of 0 wherever it has only one element."""
    steps = tuple(step * (n > 1) for n, step in zip(view.shape, view.strides, strict=True))
    shape = stack + view.shape[-2:]
    return view._replace(shape=shape, strides=(0,) * (len(shape) - len(steps)) + steps)


def _evaluate(a: np.ndarray, b: np.ndarray, alpha: Any, beta: Any, out: np.ndarray) -> np.ndarray:
    scaled = float(alpha) * (a.astype(np.float64) @ b.astype(np.float64))
    return np.asarray(scaled + float(beta) * out.astype(np.float64) if beta else scaled)


def reference(a: Any, b: Any, alpha: Any, beta: Any, precision: str, out: Any) -> None:
    out[...] = _evaluate(a, b, alpha, beta, out)


def tolerance(a: Any, b: Any, alpha: Any, beta: Any, precision: str, out: Any) -> list[np.ndarray]:
    """The allowed errors, which are conv2d's."""
    result = _evaluate(a, b, alpha, beta, out)
    magnitude = with_spread(_evaluate(*map(abs, (a, b, alpha, beta, out))), result)
    return [allowed_error(out.dtype, precision, magnitude, result)]


def cost(problem: Problem) -> Cost:
    """The cost with beta = 0."""
    elements = sum(view.distinct_elements for view in (problem.a, problem.b, problem.out))
    return Cost(elements * problem.out.dtype.itemsize, 2 * problem.out.size * problem.terms)


MATMUL = Op(
    matmul,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key=dict.fromkeys(["a", "b"], by_layout)
    | dict.fromkeys(["alpha", "beta", "out"], ignored),
)
