"""reduce: the sum, prod, min, max, mean, argmin, argmax, any, all or norm over some axes."""

from __future__ import annotations

from typing import Any, TypedDict, Unpack, overload

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, ArraysLike, Outputs
from dualk.arrays.layout import Axes
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import flag, is_many
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.reduction import items
from dualk.ops.reduction import reference as single
from dualk.ops.reduction.items import Extents, ItemsProblem, identity, prepare_items
from dualk.ops.reduction.merging import MERGING
from dualk.ops.reduction.problem import Problem, Reduction, check_op, prepare_one
from dualk.runtime.discovery import DeviceLike


class _Options(TypedDict, total=False):
    keepdims: bool
    device: DeviceLike
    variant: str | None


@overload
def reduce(
    x: ArraysLike,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: Outputs,
    **options: Unpack[_Options],
) -> Outputs: ...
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
    x: Ragged,
    op: Reduction = ...,
    axis: Axes = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Ragged: ...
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
) -> Array | np.ndarray | Ragged | list[np.ndarray]: ...
def reduce(
    x: ArraysLike,
    op: Reduction = "sum",
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: ArraysLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """Reduce an array, or each of many, over some axes, with NumPy's result and dtype.

    Parameters
    ----------
    x : array_like, Ragged or list of arrays
    op : {"sum", "prod", "min", "max", "mean", "argmin", "argmax", "any", "all", "norm"}
    axis : int or tuple of int, optional
        By default, all. "argmin" and "argmax" take one axis or all.
    keepdims : bool, default False
        Keep the reduced axes, with length 1.
    out : array, Ragged or list of arrays, optional
        Of the result's shape and dtype. By default it is allocated. For many arrays, it may also
        be one array whose first axis numbers the results.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    out : array, Ragged or list of arrays
        A Ragged has the result of each item. NumPy arrays if `x` is on the host.

    Examples
    --------
    >>> ops.reduce(np.array([[1.0, 5.0], [3.0, 2.0]]), "max", axis=0)
    array([3., 5.])
    """
    return REDUCE.run(x, op, axis, keepdims, out, device, variant)


def prepare(stage: Stage, x: Any, op: Any, axis: Any, keepdims: Any, out: Any) -> Call:
    check_op(op)
    keepdims = flag("keepdims", keepdims)
    # An empty list is one array with no elements, as in NumPy.
    if not (isinstance(x, Ragged) or (is_many(x) and len(x))):
        return prepare_one(stage, stage.input("x", x), op, axis, keepdims, out)
    given = stage.inputs("x", x)
    extents = Extents.of(op, axis, given.layout.ranks, given.layout.shapes)
    return prepare_items(stage, identity(given.dtype), [given], extents, op, keepdims, out, True)


def reference(**arguments: Any) -> None:
    (items if "program" in arguments else single).reference(**arguments)


def tolerance(**arguments: Any) -> list[Any]:
    allowed: list[Any] = (items if "program" in arguments else single).tolerance(**arguments)
    return allowed


def cost(problem: Problem | ItemsProblem) -> Cost:
    if isinstance(problem, ItemsProblem):
        return items.cost(problem)
    x, out = problem.x, problem.out
    flops = x.size * (2 if problem.op == "norm" else 1)
    return Cost(x.distinct_elements * x.dtype.itemsize + out.size * out.dtype.itemsize, flops)


REDUCE = Op(
    reduce,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"x": by_layout, "out": ignored},
    merging=MERGING,
)
