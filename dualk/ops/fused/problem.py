"""The problem of a fused function, its cost, and its NumPy reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import ArrayLayout, Layout
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call, Cost
from dualk.expressions.accuracy import allowed_errors
from dualk.expressions.evaluation import evaluate
from dualk.expressions.program import Program


class Problem(NamedTuple):
    program: Program
    inputs: tuple[ArrayLayout | Layout | None, ...]
    """Not yet broadcast. An ArrayLayout serves every item, and None is a scalar."""
    outputs: tuple[ArrayLayout | Layout, ...]
    """All of one shape, or of one for each item. Items that share an output run in order."""

    @property
    def items(self) -> int | None:
        """How many there are; None if the outputs are single arrays."""
        return len(self.outputs[0]) if isinstance(self.outputs[0], Layout) else None


def argument_names(program: Program) -> tuple[list[str], list[str]]:
    """What a call's arguments and a kernel's parameters call the inputs, and the outputs."""
    inputs = [f"in{place}" for place in range(len(program.inputs))]
    return inputs, [f"out{place}" for place in range(len(program.outputs))]


def call_of(
    program: Program,
    inputs: Sequence[Any],
    outputs: Sequence[Array | Ragged],
    is_tuple: bool = True,
) -> Call:
    """The call for checked operands: NumPy scalars, and arrays that are safe to read."""
    first, problem = outputs[0], None
    if first.size if isinstance(first, Array) else first.layout.sizes.any():
        layouts = (None if isinstance(each, np.generic) else each.layout for each in inputs)
        problem = Problem(program, tuple(layouts), tuple(each.layout for each in outputs))
    input_names, output_names = argument_names(program)
    named = zip([*input_names, *output_names], [*inputs, *outputs], strict=True)
    return Call(problem, {"program": program, **dict(named)}, tuple(outputs) if is_tuple else first)


def cost(problem: Problem) -> Cost:
    program = problem.program
    layouts, kinds = (*problem.inputs, *problem.outputs), program.inputs + program.output_dtypes
    nbytes = sum(
        layout.distinct_elements * dtype.itemsize
        for layout, dtype in zip(layouts, kinds, strict=True)
        if layout is not None
    )
    return Cost(
        nbytes, problem.outputs[0].distinct_elements * sum(bool(n.args) for n in program.nodes)
    )


def reference(program: Program, **operands: Any) -> None:
    """NumPy's own ufuncs, in the dtypes that it would use."""
    for inputs, outputs in _items(program, operands):
        # A result may be an input, which another output overwrites.
        results = [np.array(each) for each in evaluate(program, inputs)]
        for output, result in zip(outputs, results, strict=True):
            output[...] = result


def tolerance(program: Program, **operands: Any) -> list[Any]:
    """What the math functions' errors can add up to. Integers that none affects are exact."""
    errors = [allowed_errors(program, inputs) for inputs, _ in _items(program, operands)]
    return [
        item[place] if dtypes.kind(dtype) == "f" or item[place].any() else None
        for place, dtype in enumerate(program.output_dtypes)
        for item in errors
    ]


def _items(program: Program, operands: dict[str, Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    inputs, outputs = ([operands[name] for name in names] for names in argument_names(program))
    if not isinstance(outputs[0], list):
        outputs = [[each] for each in outputs]
    for item, targets in enumerate(zip(*outputs, strict=True)):
        yield [each[item] if isinstance(each, list) else each for each in inputs], [*targets]
