"""apply: `out = function(*operands)`, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.hints import ArraysLike
from dualk.arrays.layout import Layout, axis_order
from dualk.arrays.overlap import overlaps, overlaps_elsewhere
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import flag
from dualk.dispatch.calls import Call
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.expressions.traceable import Traceable, is_scalar
from dualk.expressions.tracing import Traced
from dualk.ops.duplicates import shares_outputs
from dualk.ops.elementwise.operands import target
from dualk.ops.fused.broadcasting import common_shape, common_shapes
from dualk.ops.fused.merging import MERGING
from dualk.ops.fused.operands import (
    as_arguments,
    by_layouts,
    by_name,
    check_program,
    stage_operands,
    trace_call,
)
from dualk.ops.fused.problem import argument_names, call_of, cost, reference, tolerance
from dualk.runtime.discovery import DeviceLike


def apply(
    function: Callable[..., Any],
    operands: Sequence[ArraysLike],
    *,
    out: ArraysLike | None = None,
    inc: bool = False,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Any:
    """Run an elementwise function in one kernel. It is the op behind `dualk.elementwise`.

    Parameters
    ----------
    function : callable
        A NumPy ufunc, or a function of the kind that `dualk.elementwise` takes or makes.
    operands : sequence
        The function's arguments.
    out, inc, device, variant
        As in a call of an `Elementwise`.

    Examples
    --------
    >>> ops.apply(np.hypot, [np.array([3.0, 5.0]), np.array([4.0, 12.0])])
    array([ 5., 13.])
    """
    return APPLY.run(*as_arguments(function, operands), out, inc, device, variant)


def prepare(stage: Stage, function: Any, operands: Sequence[Any], out: Any, inc: Any) -> Call:
    function, operands = as_arguments(function, operands)
    inc, given = flag("inc", inc), _named_outputs(out)
    if inc and (not given or any(each is None for each in given.values())):
        raise ValueError("inc adds to out, so out must be given")
    values, read, count = stage_operands(stage, function, operands, given)
    written = {
        name: target(stage, name, each, is_read=inc)
        for name, each in given.items()
        if each is not None
    }
    allocate = _allocator(stage, read, written, count)

    # With inc, each output is an input too, and must be read as earlier items leave it.
    sums = [*written.values()] if inc else []
    safe = [_safe_to_read(stage, each, [*written.values()]) for each in values]
    out_dtypes = tuple(written[name].dtype if name in written else None for name in given)
    traced, inputs = trace_call(stage, function, [*safe, *sums], out_dtypes or None, inc)
    check_program(traced.program, stage.device)
    slots = given or [""] * len(traced.program.outputs)
    outputs = [
        written[name] if name in written else allocate(dtype)
        for name, dtype in zip(slots, traced.program.output_dtypes, strict=True)
    ]
    call = call_of(traced.program, inputs, outputs, traced.is_tuple)
    return call._replace(scalars=_scalars_function(traced, len(sums)))


def _named_outputs(out: Any) -> dict[str, Any]:
    if isinstance(out, tuple):
        return {f"out[{place}]": each for place, each in enumerate(out)}
    return {} if out is None else {"out": out}


def _allocator(
    stage: Stage, read: dict[str, Any], written: dict[str, Any], count: int | None
) -> Callable[[np.dtype], Array | Ragged]:
    """Check that the operands broadcast, and give a function that makes a new output."""
    if count is None:
        shape = common_shape(*({n: a.shape for n, a in each.items()} for each in (read, written)))
        # As in NumPy, a result lies as its operands do.
        arrays = [*written.values(), *read.values()]
        full = (a for a in arrays if a.shape == shape and 0 not in a.strides)
        order = next((axis_order(array.strides) for array in full), None)
        return lambda dtype: stage.empty(shape, dtype, order)
    layouts = tuple(each.layout for each in (*read.values(), *written.values()))
    ranks, shapes = common_shapes((*read, *written), layouts, len(written), count)
    return lambda dtype: stage.empty_items(Layout.packed(ranks, shapes, dtype.itemsize), dtype)


def _safe_to_read(stage: Stage, operand: Any, outputs: list[Any]) -> Any:
    """An operand as it is, or its snapshot. An element may be read where it is written once."""
    if not isinstance(operand, Array | Ragged):
        return operand
    for output in outputs:
        is_shared = isinstance(output, Ragged) and shares_outputs(output.layout)
        if (overlaps if is_shared else overlaps_elsewhere)(operand, output):
            return stage.clear_of(operand, output)
    return operand


def _scalars_function(traced: Traced, sums: int) -> Callable[..., dict[str, Any] | None]:
    names, _ = argument_names(traced.program)

    def scalars(function: Traceable, operands: Sequence[Any], *_: Any) -> dict[str, Any] | None:
        inputs = traced.arguments([*operands, *[None] * sums])
        return None if inputs is None else dict(zip(names, inputs, strict=True))

    return scalars


def _without_scalars(function: Traceable, operands: Sequence[Any], *rest: Any) -> Sequence[Any]:
    return function, tuple([type(v)(0) if is_scalar(v) else v for v in operands]), *rest


APPLY = Op(
    apply,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={
        "function": by_name,
        "operands": by_layouts,
        "out": lambda out: by_layouts(_named_outputs(out).values()),
    },
    merging=MERGING,
    without_scalars=_without_scalars,
)
