"""The reduction of one array in float64, and how far a kernel may be from it."""

import math
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.ops.reduction.problem import EXTREMES, POSITIONS

SUM_ERROR = {np.dtype(np.float32): 2e-6, np.dtype(np.float64): 1e-13}
"""As a share of the sum of magnitudes, by the dtype that accumulates.

That of float64 has room for a reference's own error, since NumPy adds a strided row in order.
"""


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
    share = SUM_ERROR[accumulator]
    if op == "prod":
        share = x.size // max(out.size, 1) * float(np.finfo(accumulator).eps)
    rounding = np.spacing(np.abs(_exact(x, op, axes, wide)).astype(out.dtype))
    allowed = share * _exact(np.abs(x, dtype=wide), op, axes, wide) + rounding
    return [allowed.reshape(out.shape)]


def effect(errors: np.ndarray, x: np.ndarray, op: str, axes: tuple[int, ...]) -> Any:
    """The most by which errors in the elements of `x` move each result, with `keepdims`."""
    wide = np.dtype(np.float64)
    if op == "prod":
        sizes = np.abs(x, dtype=wide)
        return _exact(sizes + errors, op, axes, wide) - _exact(sizes, op, axes, wide)
    return _exact(errors, "max" if op in EXTREMES else op, axes, wide)
