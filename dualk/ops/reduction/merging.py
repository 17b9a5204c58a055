"""The merge rule of reductions: recorded calls become the items of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dualk.arrays.array import Array
from dualk.arrays.layout import Shape, tabulate
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.merging import MOST_ITEMS, Merging, Part, gathered_inputs
from dualk.dispatch.staging import Stage
from dualk.expressions.program import Program
from dualk.ops.reduction.items import Extents, call_of, identity, input_names

_MOST_ELEMENTS = 1 << 20
"""A larger call takes longer than a launch, and does better with a kernel that suits it."""


class _Item(NamedTuple):
    inputs: tuple[Array | bytes, ...]
    out: Array
    shape: Shape
    is_reduced: tuple[bool, ...]


class _Kind(NamedTuple):
    program: Program
    op: str
    are_scalars: tuple[bool, ...]

    def combine(self, stage: Stage, items: Sequence[_Item]) -> Call:
        given, outputs, shapes, masks = zip(*items, strict=True)
        inputs = gathered_inputs(stage, given, self.program.inputs)
        extents = Extents(*tabulate(shapes, padding=1), tabulate(masks, padding=0)[1] > 0)
        return call_of(stage, self.program, inputs, extents, self.op, Ragged.from_views(outputs))


def _describe(call: Call) -> Part | None:
    given = call.arguments
    if "program" not in given:
        x = given["x"]
        mask = tuple(axis in given["axes"] for axis in range(x.ndim))
        return _part(identity(x.dtype), given["op"], [_Item((x,), given["out"], x.shape, mask)])
    if len(given["out"]) > MOST_ITEMS:
        return None
    inputs, items = [given[name] for name in input_names(given["program"])], []
    for index, (rank, *rows) in enumerate(zip(*given["extents"], strict=True)):
        operands = tuple(
            each[index] if isinstance(each, Ragged) else each.tobytes() for each in inputs
        )
        shape, mask = (tuple(row[len(row) - rank :].tolist()) for row in rows)
        items.append(_Item(operands, given["out"][index], shape, mask))
    return _part(given["program"], given["op"], items)


def _part(program: Program, op: str, items: list[_Item]) -> Part | None:
    if sum(math.prod(item.shape) for item in items) > _MOST_ELEMENTS:
        return None
    kind = _Kind(program, op, tuple(isinstance(each, bytes) for each in items[0].inputs))
    reads: list[Any] = [each for item in items for each in item.inputs if isinstance(each, Array)]
    return Part(kind, tuple(items), reads, [item.out for item in items])


MERGING = Merging(lambda device, **arguments: None, _describe)
