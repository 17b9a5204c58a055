"""conv2d: `out = activation(correlate(x, w) + bias)`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout
from dualk.dispatch.op import Call, Cost, Spec
from dualk.dispatch.staging import Stage
from dualk.ops.convolution.layer import (
    ACTIVATIONS,
    PRECISIONS,
    Layer,
    check_choice,
    checked_layer,
    order_following,
)
from dualk.ops.convolution.reference import activate, allowed_error, forward, with_spread


class Problem(NamedTuple):
    layer: Layer
    x: ArrayLayout
    w: ArrayLayout
    bias: ArrayLayout | None
    out: ArrayLayout
    activation: str | None
    precision: str


def prepare(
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
    layer = checked_layer(x.shape, w.shape, **geometry)
    if bias is not None:
        bias = stage.input("bias", bias)
        if bias.shape != w.shape[:1]:
            raise ValueError(f"bias {bias.shape} must have a value for each filter of w {w.shape}")
    if out is not None:
        out = stage.output("out", out, is_read=False)
        if out.shape != layer.y_shape:
            raise ValueError(f"out is {out.shape}, but the result is {layer.y_shape}")
    dtype = dtypes.common_float({"x": x, "w": w, "bias": bias, "out": out})
    if out is None:
        out = stage.empty(layer.y_shape, dtype, order_following(x, w))
    x, w, bias = (stage.clear_of(array, out) for array in (x, w, bias))
    views = x.layout, w.layout, None if bias is None else bias.layout, out.layout
    problem = Problem(layer, *views, activation, precision) if out.size else None
    options = {"layer": layer, "activation": activation, "precision": precision}
    return Call(problem, {"x": x, "w": w, "bias": bias, "out": out, **options}, out)


def _biased(layer: Layer, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    sums = forward(layer, x, w)
    return sums if bias is None else sums + bias[:, None, None]


def reference(
    layer: Layer, x: Any, w: Any, bias: Any, out: Any, activation: str | None, precision: str
) -> None:
    out[...] = activate(activation, _biased(layer, x, w, bias))


def tolerance(
    layer: Layer, x: Any, w: Any, bias: Any, out: Any, activation: str | None, precision: str
) -> list[np.ndarray]:
    """No activation has a slope above 1, so none makes an error larger."""
    sums = _biased(layer, x, w, bias)
    magnitude = with_spread(
        _biased(layer, abs(x), abs(w), None if bias is None else abs(bias)), sums
    )
    return [allowed_error(out.dtype, precision, magnitude, activate(activation, sums))]


def cost(problem: Problem) -> Cost:
    views = filter(None, (problem.x, problem.w, problem.bias, problem.out))
    return Cost(sum(view.size * view.dtype.itemsize for view in views), problem.layer.flops)


SPEC = Spec(prepare, reference, tolerance, cost)
