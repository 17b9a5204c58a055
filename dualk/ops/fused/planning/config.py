"""What a fused kernel is compiled for, and the records of its tables."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from dualk.expressions.program import Program
from dualk.ops.fused.problem import argument_names


class Access(IntEnum):
    """How a kernel reaches the elements of an operand that are in one slot."""

    ARGUMENT = 0
    """It is a scalar."""
    REPEATED = 1
    """They are all one element."""
    VECTOR = 2
    STRIDED = 3


class Group(NamedTuple):
    """The record of a group, whose teams share the pieces from `first` up to `end`."""

    first: Any
    end: Any
    team_shift: Any
    """The logarithm of the number of threads in a team."""


class Piece(NamedTuple):
    """The record of a piece: a range of one item's slots."""

    item: Any
    start: Any
    stop: Any


class KernelOperand(NamedTuple):
    """One of a kernel's inputs or outputs."""

    name: str
    dtype: np.dtype
    access: Access
    column: int
    """Its place among the arrays, which is that of its strides and its start."""


class KernelConfig(NamedTuple):
    """The constants of a fused kernel."""

    program: Program
    accesses: tuple[Access, ...]
    """Of the inputs, and then of the outputs."""
    index_type: np.dtype
    threads: int
    width: int
    rank: int
    is_interleaved: bool
    """Whether a slot's elements are spread along its line, so that neighbouring threads take
    neighbouring elements. That suits a GPU when an output cannot be written in vectors."""
    tile: tuple[int, int] | None
    """If slots are numbered tile by tile: how many a tile has in a line, and how many lines."""
    passes: int | None
    """The slots that a thread takes; None if the tables say."""

    @property
    def operands(self) -> tuple[list[KernelOperand], list[KernelOperand]]:
        """The inputs and the outputs, in the order of the kernel's first parameters."""
        inputs, outputs = argument_names(self.program)
        kinds = self.program.inputs + self.program.output_dtypes
        columns = (np.cumsum(np.not_equal(self.accesses, Access.ARGUMENT)) - 1).tolist()
        every = [*map(KernelOperand, inputs + outputs, kinds, self.accesses, columns)]
        return every[: len(inputs)], every[len(inputs) :]

    @property
    def arrays(self) -> int:
        return len(self.accesses) - self.accesses.count(Access.ARGUMENT)

    @property
    def nest_size(self) -> int:
        return self.rank * (1 + self.arrays)


KernelFor = Callable[[KernelConfig, Any], Any]
"""Gives a back end's kernel for a config, on a device."""
