"""Running a Python function on stand-ins for its operands, to find the program that it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from dualk.expressions.notes import Step, Trace
from dualk.expressions.program import Program
from dualk.expressions.stand_ins import (
    Element,
    HostScalar,
    can_assign,
    type_of,
)

is_tracing = ContextVar("is_tracing", default=False)


class Traced(NamedTuple):
    """What a function does to operands of certain types."""

    program: Program
    steps: tuple[Step, ...]
    sources: tuple[int, ...]
    """For each of the program's inputs, its position among the operands and the steps."""
    is_tuple: bool
    """Whether the function returns a tuple."""

    def arguments(self, operands: Sequence[Any]) -> list[Any] | None:
        """The program's inputs: arrays as they are given, and NumPy scalars.

        None if these scalars lead to other types, and so need a trace of their own.
        """
        values = list(operands)
        if self.steps:
            with np.errstate(all="ignore"):
                for function, args, kind in self.steps:
                    values.append(function(*[values[arg] for arg in args]))
                    if type(values[-1]) is not kind:
                        return None
        return [values[source] for source in self.sources]


def trace(
    function: Callable[..., Any],
    operands: Sequence[Any],
    out: Sequence[np.dtype | None] | None = None,
    inc: bool = False,
) -> Traced:
    """Find out what a function does.

    Parameters
    ----------
    operands : sequence
        A dtype for each array, and the value of each scalar.
    out : sequence of dtype, optional
        What the results are cast to, as by `np.copyto`; None leaves one as it is.
    inc : bool
        Whether the results are added to the outputs, which then follow the operands as inputs.
    """
    given = [*operands, *(out if out and inc else ())]
    notes = Trace(len(given))
    stand_ins = [
        notes.input(each, source) if isinstance(each, np.dtype) else HostScalar(notes, source, each)
        for source, each in enumerate(given)
    ]
    token = is_tracing.set(True)
    try:
        with np.errstate(all="ignore"):
            returned = function(*stand_ins[: len(operands)])
            results = list(returned) if isinstance(returned, tuple) else [returned]
            outputs = _outputs(notes, results, out, stand_ins[len(operands) :])
    finally:
        is_tracing.reset(token)
    whole = Program.pruned((), [*notes.nodes], [each.position for each in outputs])
    inputs = {node.number: node.dtype for node in whole.nodes if node.op == "input"}
    places = {source: place for place, source in enumerate(inputs)}
    nodes = (n._replace(number=places[n.number]) if n.op == "input" else n for n in whole.nodes)
    program = Program(tuple(inputs.values()), tuple(nodes), whole.outputs)
    return Traced(program, tuple(notes.steps), tuple(inputs), isinstance(returned, tuple))


def _outputs(
    notes: Trace, results: list[Any], out: Sequence[np.dtype | None] | None, olds: Sequence[Any]
) -> list[Element]:
    if not results or any(isinstance(each, list | tuple | None) for each in results):
        raise TypeError("an elementwise function must return a value, or a tuple of values")
    results = [*map(notes.checked, results)]
    if out is not None and len(out) != len(results):
        raise ValueError(
            f"out must be a tuple with an entry for each of the function's {len(results)} results, "
            f"and has {len(out)}"
        )
    pairs = zip(results, out or [None] * len(results), strict=True)
    targets = [np.dtype(type_of(result)) if dtype is None else dtype for result, dtype in pairs]
    if olds:
        results = [*map(np.add, olds, results)]
    for position, (result, dtype) in enumerate(zip(results, targets, strict=True)):
        if not can_assign(type_of(result), dtype):
            name = "out" if len(targets) == 1 else f"out[{position}]"
            raise TypeError(
                f"{name} is {dtype}, and cannot take a result of {np.dtype(type_of(result))}; "
                "the function can cast it with .astype"
            )
    return [*map(notes.element, results, targets)]
