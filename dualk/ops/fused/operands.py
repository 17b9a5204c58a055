"""A function's operands: staged, and turned into the inputs of its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import is_many, real_numbers
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout
from dualk.expressions.program import Program
from dualk.expressions.traceable import Traceable, is_scalar
from dualk.expressions.tracing import Traced
from dualk.runtime.device import Device, DeviceError

MOST_ARGUMENTS = 60
"""Arrays and scalars. OpenCL promises a kernel 1,024 bytes of arguments, and a pointer takes 16."""

_traceable = lru_cache(maxsize=256)(Traceable)


def as_arguments(
    function: Callable[..., Any], operands: object
) -> tuple[Traceable, tuple[Any, ...]]:
    """A function and its operands, in the form by which a repeated call is known."""
    if not isinstance(operands, list | tuple):
        raise TypeError(f"operands must be a list or a tuple, not {type(operands).__name__}")
    return function if isinstance(function, Traceable) else _traceable(function), tuple(operands)


def stage_operands(
    stage: Stage, function: Traceable, operands: Sequence[Any], outputs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any], int | None]:
    """The staged operands, the arrays among them by name, and the count of items."""
    names = [*map(function.operand_name, range(len(operands)))]
    count = _item_count(dict(zip(names, operands, strict=True)), outputs)
    values = [_staged(stage, *pair, count) for pair in zip(names, operands, strict=True)]
    read = {name: v for name, v in zip(names, values, strict=True) if isinstance(v, Array | Ragged)}
    return values, read, count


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


def _staged(stage: Stage, name: str, value: Any, count: int | None) -> Any:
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


def trace_call(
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


def check_program(program: Program, device: Device) -> None:
    """Raise if a device cannot run a program."""
    if program.needs_float64 and not device.has_float64:
        raise DeviceError(
            f"the function computes in float64, which {device!r} lacks; NumPy uses it for the "
            "quotient of integers, and beside a float64 scalar such as np.sqrt(2)"
        )
    if (count := len(program.inputs) + len(program.outputs)) > MOST_ARGUMENTS:
        raise ValueError(
            f"a kernel takes at most {MOST_ARGUMENTS} arrays and scalars, and this needs {count}"
        )


def by_name(function: Any) -> str:
    """How a function counts in a tuning key."""
    function = function.function if isinstance(function, Traceable) else function
    return str(getattr(function, "__name__", type(function).__name__))


def by_layouts(values: Any) -> str:
    """How its operands count in a tuning key."""
    return ",".join(by_layout(each) for each in values if each is not None)
