"""How long statements and launches take, in µs. Fusion only compares these times."""

from __future__ import annotations

from operator import attrgetter
from typing import NamedTuple

from dualk.expressions.program import Program
from dualk.fusion.statements import FEW_TERMS, Form, Statement, View
from dualk.runtime.device import Device

_STEPS_FOR_A_LOAD = 5
_LOADS_FOR_A_RESULT = 4
"""What a product spends on each of its outputs, beside the terms."""
_WIDE_SHARE, _DEEP_SHARE = 0.5, 2
"""Of a term in a minibatch. Vectors share their weights, but a deep sum has too few threads."""
_BROADCAST_SHARE = 4
"""The elements for one load of an operand that is the same along one of two axes."""
_strides = attrgetter("strides")


class Costs(NamedTuple):
    """A device's speeds. A statement's *work* is counted in loads and stores of one element."""

    launch: float
    round: float
    """The least that a group takes from one barrier to the next."""
    statement: float
    """What each one adds to that, however small it is."""
    rate: float
    """The work that a compute unit does in a µs."""
    units: int

    @classmethod
    def of(cls, device: Device) -> Costs:
        """The figures are those of an H100, and of PoCL on a Zen 5."""
        if device.kind == "cpu":
            return cls(15, 0, 0.05, 4_000, device.compute_units)
        return cls(1.6 if device.backend == "cuda" else 6, 0.35, 0.02, 12_000, device.compute_units)

    def in_one_group(self, work: float) -> float:
        """What one statement adds to its round."""
        return self.statement + work / self.rate

    def on_all_units(self, work: float) -> float:
        return work / (self.rate * self.units)


def work_of(statement: Statement) -> int:
    (rows, columns), action = statement.shape, statement.action
    if action is Form.PRODUCT:
        depth: int = statement.inputs[0].shape[1]
        share: float = 1
        if statement.minibatch_width > 1:
            share = _WIDE_SHARE if depth <= FEW_TERMS else _DEEP_SHARE
        return int(rows * columns * (depth + _LOADS_FOR_A_RESULT) * share)
    views = [each for each in (*statement.inputs, *statement.outputs) if type(each) is View]
    moves = sum(
        max(
            (rows if down else 1) * (columns if across else 1),
            rows * columns // _BROADCAST_SHARE if down or across else 0,
        )
        for down, across in map(_strides, views)
    )
    steps = len(action.nodes) - len(action.inputs) if isinstance(action, Program) else 0
    return moves + rows * columns * (steps + len(views)) // _STEPS_FOR_A_LOAD
