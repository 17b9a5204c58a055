"""apply_reduce: `reduce(function(*operands))`, with no array for the function's values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualk.arrays.hints import ArraysLike
from dualk.arrays.layout import Axes, tabulate
from dualk.dispatch.arguments import flag
from dualk.dispatch.calls import Call
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import ignored
from dualk.ops.fused.broadcasting import common_shape, common_shapes
from dualk.ops.fused.operands import (
    as_arguments,
    by_layouts,
    by_name,
    check_program,
    stage_operands,
    trace_call,
)
from dualk.ops.reduction.items import Extents, cost, prepare_items, reference, tolerance
from dualk.ops.reduction.merging import MERGING
from dualk.ops.reduction.problem import Reduction, check_op
from dualk.runtime.discovery import DeviceLike


def apply_reduce(
    function: Callable[..., Any],
    operands: Sequence[ArraysLike],
    op: Reduction = "sum",
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: ArraysLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Any:
    """Reduce an elementwise function's values as they are computed. It is the op behind `.reduce`.

    Parameters
    ----------
    function, operands
        As in `ops.apply`. The function must return one value.
    op, axis, keepdims, out, device, variant
        As in `ops.reduce`.

    Examples
    --------
    >>> ops.apply_reduce(np.multiply, [np.array([1.0, 2.0]), np.array([3.0, 4.0])])
    array(11.)
    """
    return APPLY_REDUCE.run(
        *as_arguments(function, operands), op, axis, keepdims, out, device, variant
    )


def prepare(
    stage: Stage, function: Any, operands: Any, op: Any, axis: Any, keepdims: Any, out: Any
) -> Call:
    check_op(op)
    keepdims = flag("keepdims", keepdims)
    function, operands = as_arguments(function, operands)
    values, read, count = stage_operands(stage, function, operands, {})
    if count is None:
        shapes = {name: each.shape for name, each in read.items()}
        ranks, lengths = tabulate([common_shape(shapes, {})], padding=1)
    else:
        ranks, lengths = common_shapes((*read,), tuple(a.layout for a in read.values()), 0, count)
    extents = Extents.of(op, axis, ranks, lengths)
    traced, inputs = trace_call(stage, function, values, None, False)
    if len(traced.program.outputs) > 1:
        raise TypeError(f"reduce takes a function of one result, not {len(traced.program.outputs)}")
    check_program(traced.program, stage.device)
    return prepare_items(
        stage, traced.program, inputs, extents, op, keepdims, out, count is not None
    )


APPLY_REDUCE = Op(
    apply_reduce,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"function": by_name, "operands": by_layouts, "out": ignored},
    merging=MERGING,
)
