"""reduce: what a call must satisfy, and the problem that it poses."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import ArrayLayout, Shape, axis_order
from dualk.arrays.overlap import identical
from dualk.dispatch.calls import Call
from dualk.dispatch.staging import Stage

Reduction = Literal["sum", "prod", "min", "max", "mean", "argmin", "argmax", "any", "all", "norm"]
OPS = get_args(Reduction)
POSITIONS = ("argmin", "argmax")
EXTREMES = ("min", "max", *POSITIONS)
MOST_ELEMENTS = 1 << 46
"""Only broadcast views have so many. More would need more groups than a launch can have."""


class Problem(NamedTuple):
    """All that a plan for a single array depends on."""

    op: str
    x: ArrayLayout
    axes: tuple[int, ...]
    """The reduced ones, ascending."""
    out: ArrayLayout
    """As with `keepdims`."""

    @property
    def terms(self) -> int:
        """How many elements go into each output."""
        return math.prod(self.x.shape[axis] for axis in self.axes)


def result_dtype(op: str, dtype: np.dtype) -> np.dtype:
    """NumPy's dtype for a reduction of some dtype."""
    if op in POSITIONS:
        return np.dtype(np.int64)
    if op in ("any", "all"):
        return np.dtype(bool)
    if op in ("min", "max") or dtype in dtypes.FLOATS:
        return dtype
    if op in ("mean", "norm"):
        return np.dtype(np.float64)
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def check_op(op: Any) -> None:
    if not isinstance(op, str):
        raise TypeError(f"op must be the name of a reduction, not {type(op).__name__}")
    if op not in OPS:
        raise ValueError(f"op {op!r} is not one of {', '.join(OPS)}")


def prepare_one(stage: Stage, source: Array, op: str, axis: Any, keepdims: bool, out: Any) -> Call:
    """The call for a single array."""
    axes = reduced_axes(op, axis, source.shape)
    if op in EXTREMES and not all(source.shape[each] for each in axes):
        raise ValueError(f"x {source.shape} is empty along axis {axis}, so it has no {op}")
    shown = [each for each in range(source.ndim) if keepdims or each not in axes]
    unsqueezed = tuple(1 if each in axes else n for each, n in enumerate(source.shape))
    result = _output(stage, op, source, out, shown, tuple(unsqueezed[each] for each in shown))
    if source.size > MOST_ELEMENTS:
        raise ValueError(f"x {source.shape} has {source.size:.3g} elements; the limit is 2^46")
    strides = dict(zip(shown, result.strides, strict=True))
    target = result.unchecked_view(
        unsqueezed, tuple(0 if each in axes else strides[each] for each in range(source.ndim))
    )
    in_place = source.shape == target.shape and identical(source, target)
    if not in_place:
        source = stage.clear_of(source, target)
    problem = Problem(op, source.layout, axes, target.layout) if target.size else None
    return Call(problem, {"x": source, "op": op, "axes": axes, "out": result}, result)


def reduced_axes(op: str, axis: Any, shape: Shape) -> tuple[int, ...]:
    """A user's `axis`, checked and in ascending order."""
    if axis is None:
        return tuple(range(len(shape)))
    given = axis if isinstance(axis, tuple) and op not in POSITIONS else (axis,)
    if any(isinstance(each, bool) or not isinstance(each, int | np.integer) for each in given):
        allowed = "an integer" if op in POSITIONS else "an integer, a tuple of integers"
        raise TypeError(f"axis must be {allowed} or None for {op}, not {axis!r}")
    # NumPy lets a scalar pass for a vector of one.
    if not shape and axis in (0, -1):
        return ()
    if not all(-len(shape) <= each < len(shape) for each in given):
        raise np.exceptions.AxisError(f"axis {axis} is out of bounds for x {shape}")
    axes = sorted({int(each) % len(shape) for each in given})
    if len(axes) < len(given):
        raise ValueError(f"axis {axis} names an axis of x {shape} twice")
    return tuple(axes)


def _output(stage: Stage, op: str, x: Array, out: Any, shown: list[int], shape: Shape) -> Array:
    """The user's `out`, or a new array with the axes `shown` in the order that they have in x."""
    name = f"the {op} of {x.dtype} x"
    dtype = dtypes.supported(result_dtype(op, x.dtype), stage.device, name)
    if out is None:
        strides = tuple(x.strides[axis] for axis in shown)
        return stage.empty(shape, dtype, axis_order(strides) if all(strides) else None)
    result = stage.output("out", out, is_read=False)
    if result.shape != shape:
        raise ValueError(f"out has shape {result.shape}, but {name} {x.shape} has shape {shape}")
    if result.dtype != dtype:
        raise TypeError(f"out is {result.dtype}, but {name} is {dtype}")
    return result
