"""A typed, straight-line program from the elements of its inputs to those of its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualk.arrays import dtypes


class Node(NamedTuple):
    """One value of a program."""

    op: str
    """"input", "constant", "cast", "view", "where", or a ufunc whose loop takes these arguments."""
    dtype: np.dtype
    args: tuple[int, ...] = ()
    """The positions of earlier nodes."""
    number: int = 0
    """An input's position, a constant's bits, or which of a ufunc's two results it is."""

    @classmethod
    def constant(cls, value: np.generic) -> Node:
        return cls("constant", value.dtype, (), int(value.view(dtypes.bits(value.dtype))))

    @property
    def value(self) -> np.generic:
        """A constant's value."""
        value: np.generic = dtypes.bits(self.dtype).type(self.number).view(self.dtype)
        return value


@dataclass(frozen=True)
class Program:
    """Nodes in the order in which they are computed. Equal programs share their kernels."""

    inputs: tuple[np.dtype, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    """The positions of the nodes that it returns."""

    @classmethod
    def pruned(
        cls, inputs: Sequence[np.dtype], nodes: Sequence[Node], outputs: Sequence[int]
    ) -> Program:
        """The program of only those nodes that the outputs need."""
        needed = set(outputs)
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(nodes[position].args)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        kept = (
            nodes[old]._replace(args=tuple(moved[arg] for arg in nodes[old].args)) for old in moved
        )
        return cls(tuple(inputs), tuple(kept), tuple(moved[each] for each in outputs))

    @cached_property
    def output_dtypes(self) -> tuple[np.dtype, ...]:
        return tuple(self.nodes[each].dtype for each in self.outputs)

    @cached_property
    def needs_float64(self) -> bool:
        return any(node.dtype == np.float64 for node in self.nodes)

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.nodes, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        # Another process has other hashes.
        return Program, (self.inputs, self.nodes, self.outputs)

    def __str__(self) -> str:
        lines = []
        for position, node in enumerate(self.nodes):
            arguments = ", ".join(f"v{arg}" for arg in node.args)
            call = f"{node.op}({arguments})" + f"[{node.number}]" * bool(node.number)
            if not node.args:
                call = str(node.value) if node.op == "constant" else f"input {node.number}"
            lines.append(f"v{position}: {node.dtype} = {call}")
        return "\n".join([*lines, "return " + ", ".join(f"v{each}" for each in self.outputs)])
