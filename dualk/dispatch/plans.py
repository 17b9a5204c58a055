"""Variants, and the plans that they make: compiled kernels, tables and launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dualk.runtime.memory import ALIGNMENT, NULL, Block, DevicePointer

if TYPE_CHECKING:
    from dualk.runtime.device import Command, Device


class Operand(NamedTuple):
    """A pointer to the call's argument `name`: an Array's first element, or a Ragged's base."""

    name: str
    dtype: np.dtype
    """What the kernel takes the elements for."""
    buffer: int = 0
    """Which of a Ragged's bases."""
    offset: int = 0
    """In bytes."""


class Scratch(NamedTuple):
    """A pointer into the call's scratch space."""

    dtype: np.dtype
    offset: int


class Table(NamedTuple):
    """A pointer to constant data that the plan owns."""

    dtype: np.dtype
    block: Block


class Null(NamedTuple):
    """A pointer that the kernel does not follow. Each real one makes an OpenCL launch slower."""

    dtype: np.dtype


class Scalar(NamedTuple):
    """The call's argument `name`, a NumPy scalar, converted to `dtype`."""

    name: str
    dtype: np.dtype


Argument = Operand | Scratch | Table | Null | Scalar | np.generic


class Parameter(NamedTuple):
    dtype: np.dtype
    is_pointer: bool


Signature = tuple[Parameter, ...]
Step = Callable[[Mapping[str, Any], DevicePointer | None], "Command"]
"""Makes a command from a call's arguments and its scratch space."""


class Plan:
    """How to solve one problem on one device, wherever the operands lie."""

    def __init__(self, device: Device):
        self.device = device
        self.variant = ""
        """The name of the one that made it."""
        self.steps: list[Step] = []
        self.table_bytes = 0
        self.scratch_bytes = 0

    def table(self, data: np.ndarray) -> Table:
        data = np.ascontiguousarray(data)
        block = self.device.pool.take(data.nbytes)
        if data.size:
            self.device.upload(block.pointer, data)
        self.table_bytes += data.nbytes
        return Table(data.dtype, block)

    def records(self, columns: tuple[Any, ...], dtype: DTypeLike) -> Table:
        """A table of records, from a NamedTuple with a column or a number in each field."""
        return self.table(
            np.stack(np.broadcast_arrays(*columns), axis=-1).astype(dtype, copy=False)
        )

    def scratch(self, count: int, dtype: DTypeLike) -> Scratch:
        """Room for `count` values, undefined at the start of each call."""
        space = Scratch(np.dtype(dtype), -(-self.scratch_bytes // ALIGNMENT) * ALIGNMENT)
        self.scratch_bytes = space.offset + max(count, 1) * space.dtype.itemsize
        return space

    def launch(
        self, kernel: Any, groups: int | tuple[int, ...], threads: int, *arguments: Argument
    ) -> None:
        """Run a kernel on a grid of up to three axes of groups, each a line of threads."""
        signature = tuple(
            Parameter(argument.dtype, isinstance(argument, Operand | Scratch | Table | Null))
            for argument in arguments
        )
        grid = tuple(map(int, groups)) if isinstance(groups, tuple) else (int(groups),)
        self.call(self.device.load(kernel, signature, grid, threads), *arguments)

    def call(self, make_command: Callable[..., Command], *arguments: Argument) -> None:
        """Add a step. `make_command` gets a DevicePointer for each pointer, and NumPy scalars."""
        fixed = [*map(_fixed, arguments)]
        varying = [position for position, value in enumerate(fixed) if value is None]

        def step(values: Mapping[str, Any], scratch: DevicePointer | None) -> Command:
            resolved = fixed.copy()
            for position in varying:
                resolved[position] = _resolve(arguments[position], values, scratch)
            return make_command(*resolved)

        self.steps.append(step)

    def bind(self, arguments: Mapping[str, Any], scratch: Block | None) -> list[Command]:
        return [step(arguments, scratch.pointer if scratch else None) for step in self.steps]


def _fixed(argument: Argument) -> DevicePointer | np.generic | None:
    """Its value, if that is the same in every call."""
    if isinstance(argument, Table):
        return argument.block.pointer
    if isinstance(argument, Null):
        return NULL
    return None if isinstance(argument, Operand | Scratch | Scalar) else argument


def _resolve(argument: Any, values: Mapping[str, Any], scratch: Any) -> DevicePointer | np.generic:
    if isinstance(argument, Operand):
        base = values[argument.name].bases[argument.buffer]
        return base.moved(argument.offset) if argument.offset else base
    if isinstance(argument, Scratch):
        return scratch.moved(argument.offset)
    return argument.dtype.type(values[argument.name])


def _always(problem: Any, device: Any) -> bool:
    return True


class Variant(NamedTuple):
    """One way to do an op on one back end."""

    name: str
    plan: Callable[[Any, Any], Plan]
    supports: Callable[[Any, Any], bool] = _always
    """Whether it can solve a problem on a device."""
    prefers: Callable[[Any, Any], bool] = _always
    """Whether it should: the default is the first variant that serves and suits."""
