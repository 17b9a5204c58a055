"""apply: `out = function(*operands)`, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.hints import ArraysLike
from dualk.arrays.layout import Layout, axis_order
from dualk.arrays.overlap import overlaps, overlaps_elsewhere
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import flag, is_many, real_numbers
from dualk.dispatch.calls import Call
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout
from dualk.expressions.program import Program
from dualk.expressions.traceable import Traceable, is_scalar
from dualk.expressions.tracing import Traced
from dualk.ops.elementwise.operands import target
from dualk.ops.elementwise.planning.items import shares_outputs
from dualk.ops.fused.broadcasting import common_shape, common_shapes
from dualk.ops.fused.merging import MERGING
from dualk.ops.fused.problem import argument_names, call_of, cost, reference, tolerance
from dualk.runtime.device import Device, DeviceError
from dualk.runtime.discovery import DeviceLike

MOST_ARGUMENTS = 60
"""Arrays and scalars. OpenCL promises a kernel 1,024 bytes of arguments, and a pointer takes 16."""

_traceable = lru_cache(maxsize=256)(Traceable)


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
    if not isinstance(operands, list | tuple):
        raise TypeError(f"operands must be a list or a tuple, not {type(operands).__name__}")
    traceable = function if isinstance(function, Traceable) else _traceable(function)
    return APPLY.run(traceable, tuple(operands), out, inc, device, variant)


def prepare(stage: Stage, function: Any, operands: Sequence[Any], out: Any, inc: Any) -> Call:
    function = function if isinstance(function, Traceable) else _traceable(function)
    inc, given = flag("inc", inc), _named_outputs(out)
    if inc and (not given or any(each is None for each in given.values())):
        raise ValueError("inc adds to out, so out must be given")
    names = [*map(function.operand_name, range(len(operands)))]
    count = _item_count(dict(zip(names, operands, strict=True)), given)
    values = [_operand(stage, *pair, count) for pair in zip(names, operands, strict=True)]
    written = {
        name: target(stage, name, each, is_read=inc)
        for name, each in given.items()
        if each is not None
    }
    read = {name: v for name, v in zip(names, values, strict=True) if isinstance(v, Array | Ragged)}
    allocate = _allocator(stage, read, written, count)

    # With inc, each output is an input too, and must be read as earlier items leave it.
    sums = [*written.values()] if inc else []
    safe = [_safe_to_read(stage, each, [*written.values()]) for each in values]
    kinds = tuple(written[name].dtype if name in written else None for name in given)
    traced, inputs = _traced(stage, function, [*safe, *sums], kinds or None, inc)
    _check_program(traced.program, stage.device)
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


def _item_count(operands: dict[str, Any], outputs: dict[str, Any]) -> int | None:
    """How many items the call has; None if it is on single arrays."""
    named = [*operands.items(), *outputs.items()]
    first, count = next(((name, len(each)) for name, each in named if is_many(each)), ("", None))
    if count is None:
        return None
    for name, each in named:
        if isinstance(each, list | tuple | Ragged) and len(each) != count:
            raise ValueError(f"{name} has {len(each)} items, and {first} has {count}")
    for name, each in outputs.items():
        if each is not None and not is_many(each):
            raise TypeError(f"{name} must be a list of arrays or a Ragged, since {first} is")
    return count


def _operand(stage: Stage, name: str, value: Any, count: int | None) -> Any:
    """An Array, a Ragged, a scalar, or a list of scalars of one type: one for each item."""
    if isinstance(value, Array | Ragged) or type(value) in (float, int, bool):
        return value
    if count is not None and isinstance(value, list | tuple):
        kinds = {*map(type, value)}
        if not value or not all(map(is_scalar, value)):
            return stage.inputs(name, value)
        if len(kinds) == 1 and kinds <= {float, int, bool}:
            return [*value]
        numbers = real_numbers(name, value)
        return numbers.tolist() if kinds <= {float, int, bool} else [*numbers]
    host = real_numbers(name, value, must="hold real numbers")
    return stage.input(name, host) if host.ndim else host[()]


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
        if overlaps_elsewhere(operand, output) or (
            isinstance(output, Ragged)
            and overlaps(operand, output)
            and shares_outputs(output.layout)
        ):
            return stage.snapshot(operand)
    return operand


def _traced(
    stage: Stage, function: Traceable, values: list[Any], out: Any, inc: bool
) -> tuple[Traced, list[Any]]:
    """The trace and its inputs. Scalars that differ from item to item become an array."""
    columns = [each for each in values if isinstance(each, list)]
    if not columns:
        return function.traced(values, out, inc)

    def of_item(item: int) -> list[Any]:
        return [each[item] if isinstance(each, list) else each for each in values]

    traced, inputs = function.traced(of_item(0), out, inc)
    rows: list[Any] = [traced.arguments(of_item(item)) for item in range(len(columns[0]))]
    if any(row is None for row in rows):
        raise TypeError("the items' scalars lead to results of different types; make them floats")
    for place, column in enumerate(zip(*rows, strict=True)):
        if isinstance(column[0], np.generic):
            inputs[place] = Ragged.from_stack(stage.constant("scalars", np.array(column)))
    return traced, inputs


def _check_program(program: Program, device: Device) -> None:
    if program.needs_float64 and not device.has_float64:
        raise DeviceError(
            f"the function computes in float64, which {device!r} lacks; NumPy uses it for the "
            "quotient of integers, and beside a float64 scalar such as np.sqrt(2)"
        )
    if (count := len(program.inputs) + len(program.outputs)) > MOST_ARGUMENTS:
        raise ValueError(
            f"a kernel takes at most {MOST_ARGUMENTS} arrays and scalars, and this needs {count}"
        )


def _scalars_function(traced: Traced, sums: int) -> Callable[..., dict[str, Any] | None]:
    names, _ = argument_names(traced.program)

    def scalars(function: Traceable, operands: Sequence[Any], *_: Any) -> dict[str, Any] | None:
        inputs = traced.arguments([*operands, *[None] * sums])
        return None if inputs is None else dict(zip(names, inputs, strict=True))

    return scalars


def _without_scalars(function: Traceable, operands: Sequence[Any], *rest: Any) -> Sequence[Any]:
    return function, tuple([type(v)(0) if is_scalar(v) else v for v in operands]), *rest


def _by_name(function: Any) -> str:
    function = function.function if isinstance(function, Traceable) else function
    return str(getattr(function, "__name__", type(function).__name__))


def _by_layouts(values: Any) -> str:
    return ",".join(by_layout(each) for each in values if each is not None)


APPLY = Op(
    apply,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={
        "function": _by_name,
        "operands": _by_layouts,
        "out": lambda out: _by_layouts(_named_outputs(out).values()),
    },
    merging=MERGING,
    without_scalars=_without_scalars,
)
