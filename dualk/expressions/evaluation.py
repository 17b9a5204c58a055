"""Running a program with NumPy, which is its meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import umath

from dualk.arrays import dtypes
from dualk.expressions.program import Node, Program


def evaluate(
    program: Program, inputs: Sequence[Any], disturb: Callable[[int, Any], Any] | None = None
) -> list[Any]:
    """The outputs, for arrays or scalars. They are not broadcast, and may be among the inputs.

    `disturb` takes each node's position and value, and gives the value to go on with.
    """
    last_uses = {arg: place for place, node in enumerate(program.nodes) for arg in node.args}
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for position, node in enumerate(program.nodes):
            args = [values[arg] for arg in node.args]
            value = inputs[node.number] if node.op == "input" else _compute(node, args)
            values[position] = disturb(position, value) if disturb else value
            for arg in {*node.args}.difference(program.outputs):
                if last_uses[arg] == position:
                    del values[arg]
    return [values[each] for each in program.outputs]


def _compute(node: Node, args: list[Any]) -> Any:
    match node.op:
        case "constant":
            return node.value
        case "cast" if node.dtype.kind in "iu" and dtypes.kind(args[0].dtype) == "f":
            return _to_integer(args[0].astype(np.float64), node.dtype)
        case "cast":
            return args[0].astype(node.dtype)
        case "view":
            return args[0].view(node.dtype)
        case "round_to_half":
            return args[0].astype(np.float16).astype(node.dtype)
        case "where":
            return np.where(*args)[()]
        case "power" if node.dtype.kind == "i":
            return _integer_power(*args)
    result = getattr(umath, node.op)(*args)
    return result[node.number] if isinstance(result, tuple) else result


def _to_integer(values: Any, dtype: np.dtype) -> Any:
    """NumPy leaves values past the range to the processor. These are x86's, on every device."""
    wide = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    limit = 2.0 ** (8 * wide.itemsize - 1)
    if dtype == np.uint64:
        values = np.where(values >= limit, values - 2 * limit, values)
    return np.where(abs(values) < limit, values, -limit).astype(wide).astype(dtype)[()]


def _integer_power(base: Any, exponent: Any) -> Any:
    """A kernel cannot raise for a negative exponent, as NumPy does. It rounds towards zero."""
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (abs(base) != 1), 0, power)[()]
