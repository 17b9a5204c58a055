"""elementwise_inc: `y += alpha * a * x`."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, ArraysLike, Outputs
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.elementwise import merging
from dualk.ops.elementwise.operands import Operand, check_broadcast, move, numbers, source, target
from dualk.ops.elementwise.problem import cost, reference, terms, view_key
from dualk.runtime.discovery import DeviceLike


def elementwise_inc(
    a: ArraysLike,
    x: ArraysLike,
    y: Outputs,
    *,
    alpha: ArrayLike = 1,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Outputs:
    """Add a scaled product to an array, or to many: `y += alpha * a * x`.

    Parameters
    ----------
    a, x : scalar, array_like, Ragged or list of arrays
        They broadcast to `y`, so a column and a row make an outer product.
    y : array, Ragged or list of arrays
        Of a floating-point dtype. It is updated in place, and returned.
    alpha : scalar or array_like, default 1
        One scale, or one for each array. One on the device is read when the call runs.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Examples
    --------
    >>> ops.elementwise_inc(np.ones(2), np.array([1.0, 2.0]), np.ones(2), alpha=10)
    array([11., 21.])
    """
    ELEMENTWISE_INC.run(a, x, y, alpha, device, variant)
    return y


def prepare(stage: Stage, a: Any, x: Any, y: Any, alpha: Any) -> Call:
    dst = target(stage, "y", y, is_read=True)
    if dst.dtype not in dtypes.FLOATS:
        raise TypeError(f"y is {dst.dtype}; elementwise_inc takes {dtypes.FLOAT_NAMES}")
    count = len(dst) if isinstance(dst, Ragged) else None
    alpha = stage.coefficient("alpha", alpha, dst.dtype, count)
    factors = alpha if isinstance(alpha, Array) else None
    scalar = dtypes.accumulator(dst.dtype).type(1 if isinstance(alpha, Array) else alpha)
    sources: list[Operand] = []
    for name, value in ("a", a), ("x", x):
        factor = source(stage, name, value, dst, _host_factor)
        if not isinstance(factor, np.generic):
            _check_dtype(name, factor, dst)
            check_broadcast(name, factor, "y", dst, inc=True)
            sources.append(factor)
        elif name == "a" or sources:
            # A scalar on the host needs no upload, and no loads.
            with np.errstate(all="ignore"):
                scalar = scalar * factor
        else:
            sources.append(stage.constant(name, np.asarray(factor)))
    return move(stage, dst, sources, inc=True, scalar=scalar, factors=factors)


def _host_factor(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """Python's numbers, and scalars, take the output's dtype."""
    is_array = isinstance(value, np.ndarray) and value.ndim
    return value if is_array else numbers(name, value, dtype)


def _check_dtype(name: str, factor: Operand, y: Operand) -> None:
    has_axes = factor.ndim if isinstance(factor, Array) else factor.layout.ranks.any()
    if has_axes and factor.dtype != y.dtype and not (isinstance(y, Ragged) and not len(y)):
        raise TypeError(f"{name} is {factor.dtype}, and y is {y.dtype}")


def tolerance(dst: Any, **arguments: Any) -> list[Any]:
    """Four roundings for each term, at the size of all of them; and one more to store it."""
    outputs = dst if isinstance(dst, list) else [dst]
    sizes = {view_key(output): np.abs(output, dtype=np.float64) for output in outputs}
    counts: dict[Any, int] = defaultdict(int)
    for output, term in zip(outputs, terms(outputs, **arguments), strict=True):
        sizes[view_key(output)] += np.abs(term)
        counts[view_key(output)] += 1

    def allowed(output: np.ndarray) -> Any:
        stored = dtypes.float_limits(output.dtype)
        wide = np.finfo(dtypes.accumulator(output.dtype))
        relative = 2 * float(wide.eps) * counts[view_key(output)] + float(stored.eps)
        return relative * sizes[view_key(output)] + float(stored.smallest_subnormal)

    return [allowed(output) for output in outputs]


ELEMENTWISE_INC = Op(
    elementwise_inc,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"a": by_layout, "x": by_layout, "alpha": ignored},
    merging=merging.ELEMENTWISE_INC,
)
