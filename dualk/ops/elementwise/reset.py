"""reset: `x[...] = value`, or `x += value`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays.hints import ArraysLike, Outputs
from dualk.dispatch.arguments import flag
from dualk.dispatch.calls import Call
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.elementwise import merging
from dualk.ops.elementwise.operands import check_broadcast, move, numbers, source, target
from dualk.ops.elementwise.problem import cost, reference
from dualk.runtime.discovery import DeviceLike


def reset(
    x: Outputs,
    value: ArraysLike = 0,
    *,
    inc: bool = False,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Outputs:
    """Fill an array, or many: `x[...] = value`.

    Parameters
    ----------
    x : array, Ragged or list of arrays
        Of any dtype and strides. It is written in place, and returned.
    value : scalar or array_like, default 0
        It broadcasts, and is cast as NumPy's assignment casts. For many arrays, a list or a Ragged
        has a value for each.
    inc : bool, default False
        Add instead: `x += value`.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Examples
    --------
    >>> ops.reset(np.empty(3, "f4"), 2)
    array([2., 2., 2.], dtype=float32)
    """
    RESET.run(x, value, inc, device, variant)
    return x


def prepare(stage: Stage, x: Any, value: Any, inc: Any) -> Call:
    inc = flag("inc", inc)
    dst = target(stage, "x", x, is_read=inc)
    src = source(stage, "value", value, dst, numbers)
    if isinstance(src, np.generic):
        return move(stage, dst, [], inc=inc, scalar=src)
    check_broadcast("value", src, "x", dst, inc)
    return move(stage, dst, [src], inc=inc)


RESET = Op(
    reset,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tuning_key={"x": by_layout, "value": ignored},
    merging=merging.RESET,
)
