"""conv2d: `out = activation(correlate(x, w) + bias)`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, Output
from dualk.arrays.layout import ArrayLayout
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
    order_following,
)
from dualk.ops.convolution.reference import (
    activate,
    allowed_error,
    forward,
    input_gradient,
    with_spread,
)
from dualk.runtime.discovery import DeviceLike


@overload
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: Output,
    **options: Unpack[Options],
) -> Output: ...
@overload
def conv2d(
    x: Array,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: None = None,
    **options: Unpack[Options],
) -> Array: ...
@overload
def conv2d(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    out: None = None,
    **options: Unpack[Options],
) -> np.ndarray: ...
@overload
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: None = None,
    **options: Unpack[Options],
) -> Array | np.ndarray: ...
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    activation: Activation = None,
    precision: Precision = "full",
    out: ArrayLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """Cross-correlate images with filters, add a bias, and apply an activation.

    Parameters
    ----------
    x : array, shape (N, C, H, W)
        With any strides, so channels may be last in memory.
    w : array, shape (K, C / groups, R, S)
    bias : array, shape (K,), optional
    stride, dilation : int or pair of int, default 1
    padding : int, pair of int, pair of (before, after) pairs, "valid" or "same", default 0
    groups : int, default 1
    activation : {"relu", "tanh", "sigmoid"}, optional
    precision : {"full", "tf32"}, default "full"
        "tf32" lets tensor cores round float32 operands to 10 bits of mantissa.
    out : array, optional
        By default it is allocated, with its channels last if those of `x` are.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    out : array, shape (N, K, P, Q)
        A NumPy array if all the operands are on the host.

    Examples
    --------
    >>> ops.conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 2, 2)))
    array([[[[4., 4.]]]])
    """
    return CONV2D.run(
        x, w, bias, stride, padding, dilation, groups, activation, precision, out, device, variant
    )


class Problem(NamedTuple):
    """All that a plan of conv2d or of conv2d_transpose depends on."""

    layer: Layer
    x: ArrayLayout
    w: ArrayLayout
    bias: ArrayLayout | None
    out: ArrayLayout
    activation: str | None
    precision: str


def prepare(
    layer_of: Callable[..., Layer],
    stage: Stage,
    x: Any,
    w: Any,
    bias: Any,
    activation: str | None,
    precision: str,
    out: Any,
    **geometry: Any,
) -> Call:
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("precision", precision, PRECISIONS)
    x, w = stage.input("x", x), stage.input("w", w)
    layer = layer_of(x.shape, w.shape, **geometry)
    if bias is not None:
        bias = stage.input("bias", bias)
        if bias.shape != layer.result_shape[1:2]:
            raise ValueError(f"bias {bias.shape} must have a value for each filter of w {w.shape}")
    if out is not None:
        out = stage.output("out", out, is_read=False)
        if out.shape != layer.result_shape:
            raise ValueError(f"out is {out.shape}, but the result is {layer.result_shape}")
    dtype = dtypes.common_float({"x": x, "w": w, "bias": bias, "out": out})
    if out is None:
        out = stage.empty(layer.result_shape, dtype, order_following(x, w))
    x, w, bias = (stage.clear_of(array, out) for array in (x, w, bias))
    views = x.layout, w.layout, None if bias is None else bias.layout, out.layout
    problem = Problem(layer, *views, activation, precision) if out.size else None
    options = {"layer": layer, "activation": activation, "precision": precision}
    return Call(problem, {"x": x, "w": w, "bias": bias, "out": out, **options}, out)


def _biased(layer: Layer, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    sums = (input_gradient if layer.is_transposed else forward)(layer, x, w)
    return sums if bias is None else sums + bias[:, None, None]


def reference(
    layer: Layer, x: Any, w: Any, bias: Any, out: Any, activation: str | None, precision: str
) -> None:
    out[...] = activate(activation, _biased(layer, x, w, bias))


def tolerance(
    layer: Layer, x: Any, w: Any, bias: Any, out: Any, activation: str | None, precision: str
) -> list[np.ndarray]:
    """The allowed errors. No activation has a slope above 1, so none makes an error larger."""
    sums = _biased(layer, x, w, bias)
    magnitude = with_spread(
        _biased(layer, abs(x), abs(w), None if bias is None else abs(bias)), sums
    )
    return [allowed_error(out.dtype, precision, magnitude, activate(activation, sums))]


def cost(problem: Problem) -> Cost:
    views = filter(None, (problem.x, problem.w, problem.bias, problem.out))
    return Cost(sum(view.size * view.dtype.itemsize for view in views), problem.layer.flops)


def convolution_op(function: Callable[..., Any], layer_of: Callable[..., Layer]) -> Op:
    """The op of conv2d or conv2d_transpose. `layer_of` takes two shapes and the geometry."""
    return Op(
        function,
        prepare=partial(prepare, layer_of),
        reference=reference,
        cost=cost,
        tolerance=tolerance,
        tuning_key=dict.fromkeys(["x", "w"], by_layout)
        | dict.fromkeys(["bias", "activation", "out"], ignored),
    )


CONV2D = convolution_op(conv2d, checked_layer)
