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
from dualk.fusion.statements import Statement, map_of
from dualk.ops.duplicates import shares_outputs
from dualk.ops.elementwise.merging import is_better_alone, transposes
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

    def statements(self, item: _Item) -> list[Statement | None]:
        if transposes(item.outputs[0], [each for each in item.inputs if isinstance(each, Array)]):
            return []
        inputs = [
            np.frombuffer(each, dtype)[0] if isinstance(each, bytes) else each
            for each, dtype in zip(item.inputs, self.program.inputs, strict=True)
        ]
        return [map_of(self.program, inputs, item.outputs)]


def _describe(call: Call) -> Part | None:
    program = call.arguments["program"]
    inputs, outputs = ([call.arguments[n] for n in names] for names in argument_names(program))
    count = len(outputs[0]) if isinstance(outputs[0], Ragged) else 1
    if count > MOST_ITEMS or (count > 1 and any(shares_outputs(out.layout) for out in outputs)):
        return None
    items, reads, is_large = [], [], False
    for index in range(count):
        item = _Item(*(tuple(_of_item(each, index) for each in both) for both in (inputs, outputs)))
        arrays = [each for each in item.inputs if isinstance(each, Array)]
        is_large = is_large or is_better_alone(item.outputs[0], arrays)
        if item.outputs[0].size:
            items.append(item)
            reads += arrays
    kind = _Kind(program, tuple(isinstance(each, np.generic) for each in inputs))
    writes = [each for item in items for each in item.outputs]
    return Part(kind, tuple(items), reads, writes, is_large=is_large)


def _of_item(operand: Any, index: int) -> Any:
    if isinstance(operand, np.generic):
        return operand.tobytes()
    return operand[index] if isinstance(operand, Ragged) else operand


MERGING = Merging(lambda device, **arguments: None, _describe)
