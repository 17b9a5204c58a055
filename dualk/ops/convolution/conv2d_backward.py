"""conv2d_backward: `out = alpha * gradient + beta * out`, for conv2d's `x`, `w` and `bias`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, Unpack, overload

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, Output
from dualk.arrays.layout import ArrayLayout, Shape
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.convolution.layer import (
    ACTIVATIONS,
    PRECISIONS,
    Activation,
    Layer,
    Lengths,
    Options,
    Padding,
    Precision,
    check_choice,
    checked_layer,
    is_integer,
    order_following,
)
from dualk.ops.convolution.reference import (
    allowed_error,
    before_activation,
    input_gradient,
    weight_gradient,
    with_spread,
)
from dualk.runtime.discovery import DeviceLike

Gradient = TypeVar("Gradient", covariant=True)
_OnHost = np.ndarray | tuple[int, ...]


class Gradients(NamedTuple, Generic[Gradient]):
    """What conv2d_backward returns, with None for those that were not asked for."""

    x: Gradient | None
    w: Gradient | None
    bias: Gradient | None


class _Options(Options, total=False):
    y: ArrayLike | None
    wrt: Collection[str]
    alpha: ArrayLike
    beta: ArrayLike


@overload
def conv2d_backward(
    grad_y: Array, x: ArrayLike, w: ArrayLike, *, out: None = None, **options: Unpack[_Options]
) -> Gradients[Array]: ...
@overload
def conv2d_backward(
    grad_y: np.ndarray, x: _OnHost, w: _OnHost, *, out: None = None, **options: Unpack[_Options]
) -> Gradients[np.ndarray]: ...
@overload
def conv2d_backward(
    grad_y: ArrayLike,
    x: ArrayLike,
    w: ArrayLike,
    *,
    out: Sequence[Output | None] | None = None,
    **options: Unpack[_Options],
) -> Gradients[Output | Array | np.ndarray]: ...
def conv2d_backward(
    grad_y: ArrayLike,
    x: ArrayLike,
    w: ArrayLike,
    *,
    stride: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    activation: Activation = None,
    y: ArrayLike | None = None,
    precision: Precision = "full",
    wrt: Collection[str] = ("x", "w", "bias"),
    alpha: ArrayLike = 1,
    beta: ArrayLike = 0,
    out: Sequence[ArrayLike | None] | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """The gradients of `conv2d`'s input, filters and bias.

    Parameters
    ----------
    grad_y : array
        The gradient of the forward output.
    x, w : array, or its shape
        The forward operands. A shape will do where no wanted gradient needs the values.
    stride, padding, dilation, groups, activation, precision
        As in `conv2d`.
    y : array, optional
        The forward output, which an `activation` needs.
    wrt : str or sequence of str, default ("x", "w", "bias")
        The gradients that are wanted.
    alpha, beta : scalar
        Each output gets `alpha * gradient + beta * out`.
    out : tuple (x, w, bias), optional
        Arrays to write. Those that are None are allocated.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    Gradients
        The named tuple `(x, w, bias)`, with None for those that are not in `wrt`.

    Examples
    --------
    >>> x, w = np.ones((1, 1, 2, 3)), np.ones((1, 1, 2, 2))
    >>> ops.conv2d_backward(np.ones((1, 1, 1, 2)), x, w).bias
    array([2.])
    """
    return CONV2D_BACKWARD.run(
        grad_y, x, w, stride, padding, dilation, groups, activation,
        y, precision, wrt, alpha, beta, out, device, variant,
    )  # fmt: skip


class Problem(NamedTuple):
    """All that a plan of the gradients depends on.

    An operand is None if it is not needed, and a gradient if it is empty or not wanted.
    """

    layer: Layer
    grad_y: ArrayLayout
    x: ArrayLayout | None
    w: ArrayLayout | None
    y: ArrayLayout | None
    grad_x: ArrayLayout | None
    grad_w: ArrayLayout | None
    grad_bias: ArrayLayout | None
    activation: str | None
    precision: str
    alpha_on_device: bool
    beta_on_device: bool


def prepare(
    stage: Stage,
    grad_y: Any,
    x: Any,
    w: Any,
    activation: str | None,
    y: Any,
    precision: str,
    wrt: Any,
    alpha: Any,
    beta: Any,
    out: Any,
    **geometry: Any,
) -> Call:
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("precision", precision, PRECISIONS)
    wanted = _wanted(wrt)
    grad_y = stage.input("grad_y", grad_y)
    x, x_shape = _array_or_shape(stage, "x", x, needed_by="w" if "w" in wanted else None)
    w, w_shape = _array_or_shape(stage, "w", w, needed_by="x" if "x" in wanted else None)
    layer = checked_layer(x_shape, w_shape, **geometry)
    if activation is not None and (y is None or _is_shape(y)):
        raise ValueError(f"activation {activation!r} needs the values of y, the forward output")
    y = None if activation is None else stage.input("y", y)
    for name, array in ("grad_y", grad_y), ("y", y):
        if array is not None and array.shape != layer.y_shape:
            raise ValueError(
                f"{name} is {array.shape}, but x {x_shape} and w {w_shape} give {layer.y_shape}"
            )
    dtype = dtypes.common_float({"grad_y": grad_y, "x": x, "w": w, "y": y})
    alpha, beta = stage.coefficient("alpha", alpha, dtype), stage.coefficient("beta", beta, dtype)

    shapes = {"x": x_shape, "w": w_shape, "bias": w_shape[:1]}
    orders = {"x": order_following(x, grad_y, w), "w": order_following(w, x, grad_y), "bias": (0,)}
    is_read = isinstance(beta, Array) or bool(beta != 0)
    outputs = _given_outputs(stage, out, {name: shapes[name] for name in wanted}, is_read)
    dtypes.common_float({"grad_y": grad_y} | {f"out.{name}": a for name, a in outputs.items()})
    for name in (name for name in wanted if name not in outputs):
        outputs[name] = stage.empty(shapes[name], dtype, orders[name])

    inputs = {
        "grad_y": grad_y,
        "x": x if "w" in wanted else None,
        "w": w if "x" in wanted else None,
        "y": y,
        "alpha": alpha,
        "beta": beta,
    }
    inputs = {name: stage.clear_of(value, *outputs.values()) for name, value in inputs.items()}
    result = Gradients(*map(outputs.get, Gradients._fields))
    arguments = inputs | {f"grad_{name}": array for name, array in result._asdict().items()}
    arguments |= {"layer": layer, "activation": activation, "precision": precision}
    return Call(_problem(**arguments), arguments, result)


def _problem(alpha: Any, beta: Any, **arguments: Any) -> Problem | None:
    fields: dict[str, Any] = arguments | {
        name: a.layout for name, a in arguments.items() if isinstance(a, Array)
    }
    outputs = "grad_x", "grad_w", "grad_bias"
    fields |= {name: None for name in outputs if fields[name] and not fields[name].size}
    if not any(fields[name] for name in outputs):
        return None
    return Problem(
        **fields, alpha_on_device=isinstance(alpha, Array), beta_on_device=isinstance(beta, Array)
    )


def _wanted(wrt: Any) -> list[str]:
    names = [wrt] if isinstance(wrt, str) else wrt
    if not isinstance(names, tuple | list | set | frozenset):
        raise TypeError(f"wrt must be a name or a tuple of names, not {type(wrt).__name__}")
    for name in names:
        check_choice("each name in wrt", name, Gradients._fields)
    return [name for name in Gradients._fields if name in names]


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(map(is_integer, value))


def _array_or_shape(
    stage: Stage, name: str, value: Any, needed_by: str | None
) -> tuple[Array | None, Shape]:
    if value is None:
        raise TypeError(f"{name} must be an array or its shape, not None")
    if not _is_shape(value):
        array = stage.input(name, value)
        return array, array.shape
    shape = tuple(map(int, value))
    if needed_by is not None:
        raise TypeError(f"{name} is only a shape, but the gradient of {needed_by} needs its values")
    if min(shape, default=0) < 0:
        raise ValueError(f"{name}'s shape {shape} has a negative length")
    return None, shape


def _given_outputs(
    stage: Stage, out: Any, shapes: dict[str, Shape], is_read: bool
) -> dict[str, Array]:
    """The items of `out` that are wanted, which are those in `shapes`."""
    if out is None:
        out = None, None, None
    if not isinstance(out, tuple | list) or len(out) != 3:
        raise TypeError("out must be a tuple (x, w, bias), with None for a gradient that it lacks")
    items = Gradients(*out)._asdict()
    outputs = {}
    for name, shape in shapes.items():
        if items[name] is not None:
            outputs[name] = stage.output(f"out.{name}", items[name], is_read=is_read)
            if outputs[name].shape != shape:
                raise ValueError(f"out.{name} is {outputs[name].shape}, but {name} is {shape}")
        elif is_read:
            raise ValueError(f"beta scales out.{name}, which was not given")
    return outputs


def _results(transform: Any, **call: Any) -> dict[str, np.ndarray]:
    """The new value of each output, with `transform` applied to every factor of every term."""
    layer, beta = call["layer"], transform(float(call["beta"]))
    upstream = transform(before_activation(call["activation"], call["grad_y"], call["y"]))
    gradients: dict[str, Callable[[], Any]] = {
        "grad_x": lambda: input_gradient(layer, upstream, transform(call["w"])),
        "grad_w": lambda: weight_gradient(layer, upstream, transform(call["x"])),
        "grad_bias": lambda: upstream.sum(axis=(0, 2, 3)),
    }
    results = {}
    for name in (name for name in gradients if call[name] is not None):
        results[name] = transform(float(call["alpha"])) * gradients[name]()
        if beta != 0:
            results[name] += beta * transform(call[name].astype(np.float64))
    return results


def reference(**call: Any) -> None:
    for name, result in _results(np.asarray, **call).items():
        call[name][...] = result


def tolerance(**call: Any) -> list[np.ndarray]:
    dtype, results = call["grad_y"].dtype, _results(np.asarray, **call)
    # The gradient before a smooth activation is rounded to the dtype before it is summed.
    rounding = (
        float(dtypes.float_limits(dtype).eps) if call["activation"] in ("tanh", "sigmoid") else 0
    )
    return [
        allowed_error(
            dtype, call["precision"], with_spread(magnitude, results[name]), results[name]
        )
        + rounding * magnitude
        for name, magnitude in _results(np.abs, **call).items()
    ]


def cost(problem: Problem) -> Cost:
    views = [field for field in problem if isinstance(field, ArrayLayout)]
    products = sum(view is not None for view in (problem.grad_x, problem.grad_w))
    sums = 0 if problem.grad_bias is None else problem.grad_y.size
    nbytes = sum(view.size * view.dtype.itemsize for view in views)
    return Cost(nbytes, products * problem.layer.flops + sums)


CONV2D_BACKWARD = Op(
    conv2d_backward,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key=dict.fromkeys(["grad_y", "x", "w", "y"], by_layout)
    | dict.fromkeys(["activation", "alpha", "beta", "out"], ignored),
)
