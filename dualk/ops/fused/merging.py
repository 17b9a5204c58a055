"""Recorded calls of one program merge into a call of many items, each with its own scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.merging import MOST_ITEMS, Merging, Part, gathered_inputs
from dualk.dispatch.staging import Stage
from dualk.expressions.program import Program
from dualk.ops.elementwise.merging import is_better_alone
from dualk.ops.elementwise.planning.items import shares_outputs
from dualk.ops.fused.problem import argument_names, call_of


class _Item(NamedTuple):
    inputs: tuple[Array | bytes, ...]
    outputs: tuple[Array, ...]


class _Kind(NamedTuple):
    program: Program
    are_scalars: tuple[bool, ...]

    def combine(self, stage: Stage, items: Sequence[_Item]) -> Call:
        inputs = gathered_inputs(stage, [item.inputs for item in items], self.program.inputs)
        written = zip(*(item.outputs for item in items), strict=True)
        outputs = items[0].outputs if len(items) == 1 else [*map(Ragged.from_views, written)]
        return call_of(self.program, inputs, outputs)


def _describe(call: Call) -> Part | None:
    program = call.arguments["program"]
    inputs, outputs = ([call.arguments[n] for n in names] for names in argument_names(program))
    count = len(outputs[0]) if isinstance(outputs[0], Ragged) else 1
    if count > MOST_ITEMS or (count > 1 and any(shares_outputs(out.layout) for out in outputs)):
        return None
    items, reads = [], []
    for index in range(count):
        item = _Item(*(tuple(_of_item(each, index) for each in both) for both in (inputs, outputs)))
        arrays = [each for each in item.inputs if isinstance(each, Array)]
        if is_better_alone(item.outputs[0], arrays):
            return None
        if item.outputs[0].size:
            items.append(item)
            reads += arrays
    kind = _Kind(program, tuple(isinstance(each, np.generic) for each in inputs))
    return Part(kind, tuple(items), reads, [each for item in items for each in item.outputs])


def _of_item(operand: Any, index: int) -> Any:
    if isinstance(operand, np.generic):
        return operand.tobytes()
    return operand[index] if isinstance(operand, Ragged) else operand


MERGING = Merging(lambda device, **arguments: None, _describe)
