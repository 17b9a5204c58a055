"""reduce: the sum, prod, min, max, mean, argmin, argmax, any, all or norm over some axes."""

from __future__ import annotations

import math
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, Output
from dualk.dispatch.calls import Cost
from dualk.dispatch.op import Op
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.reduction.problem import EXTREMES, POSITIONS, Problem, prepare
from dualk.runtime.discovery import DeviceLike

_SUM_ERROR = {np.dtype(np.float32): 2e-6, np.dtype(np.float64): 1e-13}
"""As a share of the sum of magnitudes, by the dtype that accumulates."""


Reduction = Literal["sum", "prod", "min", "max", "mean", "argmin", "argmax", "any", "all", "norm"]
Axes = int | tuple[int, ...] | None


class _Options(TypedDict, total=False):
    keepdims: bool
    device: DeviceLike
    variant: str | None


@overload
def reduce(
    x: ArrayLike,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: Output,
    **options: Unpack[_Options],
) -> Output: ...
@overload
def reduce(
    x: Array,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def reduce(
    x: np.ndarray,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> np.ndarray: ...
@overload
def reduce(
    x: ArrayLike,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Array | np.ndarray: ...
def reduce(
    x: ArrayLike,
    op: Reduction = "sum",
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: ArrayLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """Reduce an array over some axes, with NumPy's result and dtype.

    Parameters
    ----------
    x : array_like
    op : {"sum", "prod", "min", "max", "mean", "argmin", "argmax", "any", "all", "norm"}
    axis : int or tuple of int, optional
        By default, all. "argmin" and "argmax" take one axis or all.
    keepdims : bool, default False
        Keep the reduced axes, with length 1.
    out : array, optional
        Of the result's shape and dtype. By default it is allocated.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    out : array
        A NumPy array if `x` is on the host.

    Examples
    --------
    >>> ops.reduce(np.array([[1.0, 5.0], [3.0, 2.0]]), "max", axis=0)
    array([3., 5.])
    """
    return REDUCE.run(x, op, axis, keepdims, out, device, variant)


def reference(x: np.ndarray, op: str, axes: tuple[int, ...], out: np.ndarray) -> None:
    wide = np.dtype(np.float64) if out.dtype in dtypes.FLOATS else out.dtype
    out[...] = _exact(x, op, axes, wide).reshape(out.shape)


def _exact(x: np.ndarray, op: str, axes: tuple[int, ...], wide: np.dtype) -> Any:
    over: dict[str, Any] = {"axis": axes, "keepdims": True}
    if op in POSITIONS:
        return getattr(x, op)(axis=axes[0] if len(axes) == 1 else None, keepdims=True)
    if op == "prod":
        return x.prod(dtype=wide, **over)
    if op == "sum":
        return _sum(x, axes, wide)
    if op == "mean":
        return _sum(x, axes, wide) / math.prod(x.shape[axis] for axis in axes)
    if op == "norm":
        # Scaling by a power of two is exact, and keeps the squares in range.
        sizes = np.abs(x, dtype=wide)
        _, exponents = np.frexp(sizes.max(initial=0, where=np.isfinite(sizes), **over))
        squares = np.square(np.ldexp(sizes, -exponents))
        return np.ldexp(np.sqrt(_sum(squares, axes, wide)), exponents)
    return getattr(x, op)(**over)


def _sum(x: np.ndarray, axes: tuple[int, ...], wide: np.dtype) -> Any:
    """NumPy adds as a tree only along a dense axis, and float64 terms have no wider dtype."""
    if wide != np.float64 or (x.dtype in dtypes.FLOATS and x.dtype != wide):
        return x.sum(axes, wide, keepdims=True)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).astype(wide, order="C", copy=False)
    return rows.reshape(*kept, math.prod(x.shape[axis] for axis in axes)).sum(axis=-1)


def tolerance(x: np.ndarray, op: str, axes: tuple[int, ...], out: np.ndarray) -> list[Any]:
    if out.dtype not in dtypes.FLOATS:
        return [None]
    if op in EXTREMES:
        # Zeros of either sign tie, and so do all NaNs.
        return [0]
    wide, accumulator = np.dtype(np.float64), dtypes.accumulator(out.dtype)
    share = _SUM_ERROR[accumulator]
    if op == "prod":
        share = x.size // max(out.size, 1) * float(np.finfo(accumulator).eps)
    rounding = np.spacing(np.abs(_exact(x, op, axes, wide)).astype(out.dtype))
    allowed = share * _exact(np.abs(x, dtype=wide), op, axes, wide) + rounding
    return [allowed.reshape(out.shape)]


def cost(problem: Problem) -> Cost:
    x, out = problem.x, problem.out
    distinct = math.prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride or not n)
    flops = x.size * (2 if problem.op == "norm" else 1)
    return Cost(distinct * x.dtype.itemsize + out.size * out.dtype.itemsize, flops)


REDUCE = Op(
    reduce,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"x": by_layout, "out": ignored},
)
