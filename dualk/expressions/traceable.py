"""A Python function, with its traces."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dualk.expressions.tracing import Traced, trace


class Traceable:
    """A function that is traced once for each combination of its operands' types."""

    def __init__(self, function: Callable[..., Any]):
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        self.function = function
        self._traces: dict[tuple[object, ...], list[Traced]] = {}
        self._parameters: list[str] = []
        with suppress(ValueError):  # Some built-in functions have no signature.
            parameters = inspect.signature(function).parameters.values()
            self._parameters = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    def operand_name(self, position: int) -> str:
        """What errors call an operand."""
        is_named = position < len(self._parameters)
        return self._parameters[position] if is_named else f"operand {position}"

    def traced(
        self,
        operands: Sequence[Any],
        out: tuple[np.dtype | None, ...] | None = None,
        inc: bool = False,
    ) -> tuple[Traced, list[Any]]:
        """The trace for a call, and the inputs of its program: arrays, and NumPy scalars.

        `operands` are scalars, and arrays of any class with a dtype. With `inc`, the outputs
        follow them. `out` holds the outputs' dtypes, and None for one that is to be allocated.
        """
        types = [each if is_scalar(each) else each.dtype for each in operands]
        # In a tuple, since a dtype is equal to the type of its scalars.
        key = out, inc, *[(type(each),) if is_scalar(each) else each for each in types]
        for known in self._traces.get(key, ()):
            if (inputs := known.arguments(operands)) is not None:
                return known, inputs
        count = len(operands) - len(out or ()) * inc
        new = trace(self.function, types[:count], out, inc)
        self._traces.setdefault(key, []).append(new)
        return new, new.arguments(operands) or []


def is_scalar(value: object) -> bool:
    """Whether it is a Python number or a NumPy scalar, which a kernel takes as an argument."""
    return type(value) in (float, int, bool) or isinstance(value, np.generic)
