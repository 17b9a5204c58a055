"""Plans, which are lists of launches, and the variants that make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dualk.runtime.device import Binder, Command, Device, Parameter, Slot, chain, filled
from dualk.runtime.memory import ALIGNMENT, NULL, Block, DevicePointer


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
    """A pointer into the workspace, which is memory that lasts for one call."""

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


class WholeCall(NamedTuple):
    """All the call's arguments, by name, which only a reference can take."""


Argument = Operand | Scratch | Table | Null | Scalar | np.generic
Input = tuple[str, int] | Scalar | WholeCall
"""What a plan takes from a call. A pair is an operand's name, and which of its bases."""


class Launch(NamedTuple):
    """One step of a plan."""

    kernel: Any
    """One of the back end's; or, if there is no grid, a function that makes a driver's command."""
    grid: tuple[int, ...]
    """The groups along up to three axes."""
    threads: int
    """In a group."""
    arguments: tuple[Any, ...]
    strand: str = ""
    """Neighbouring launches with different strands may run at once. One with none runs alone."""


class Plan:
    """The launches that solve one problem on one device, wherever its operands lie.

    A variant fills it in with `table`, `records`, `scratch` and `launch`. Then `bind` makes a
    command of it, for one set of operands.
    """

    def __init__(self, device: Device):
        self.device = device
        self.launches: list[Launch] = []
        self.table_bytes = 0
        self.scratch_bytes = 0
        self.variant = ""
        """The name of the one that made it."""
        self.work = 0
        """About how long it runs, as `Device.submit` wants to know."""

    def table(self, data: np.ndarray) -> Table:
        """Put constant data on the device."""
        data = np.ascontiguousarray(data)
        block = self.device.pool.take(data.nbytes, for_plan=True)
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
        """Reserve room for `count` values, which are undefined at the start of each call."""
        space = Scratch(np.dtype(dtype), -(-self.scratch_bytes // ALIGNMENT) * ALIGNMENT)
        self.scratch_bytes = space.offset + max(int(count), 1) * space.dtype.itemsize
        return space

    def launch(
        self, kernel: Any, groups: int | tuple[int, ...], threads: int, *arguments: Argument
    ) -> None:
        """Add a kernel, on a grid of up to three axes of groups, each a line of threads."""
        grid = tuple(map(int, groups)) if isinstance(groups, tuple) else (int(groups),)
        self.launches.append(Launch(kernel, grid, threads, arguments))

    def call(self, make_command: Callable[..., Command], *arguments: object) -> None:
        """Add a call of the driver. `make_command` gets a DevicePointer for each pointer."""
        self.launches.append(Launch(make_command, (), 0, arguments))

    def load(self) -> None:
        """Compile the kernels, and learn what they take from a call. This ends the planning."""
        positions: dict[Input, int] = {}
        self._binders = [self._load(each, positions) for each in self.launches]
        self._binder = self.device.link(self._binders)
        self.inputs = [*positions]
        """What it takes from a call, in the order in which `bind` wants their values."""

    @property
    def tables(self) -> list[Block]:
        """The memory of its tables."""
        arguments = (each for launch in self.launches for each in launch.arguments)
        return [each.block for each in arguments if isinstance(each, Table)]

    def workspace(self) -> Block | None:
        """Memory for the scratch space of one call."""
        return self.device.pool.workspace(self.scratch_bytes) if self.scratch_bytes else None

    def values_for(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The pointer or scalar for each of its inputs, from a call's arguments."""

        def value_of(each: Input) -> Any:
            if isinstance(each, Scalar):
                return each.dtype.type(arguments[each.name])
            return arguments if isinstance(each, WholeCall) else arguments[each[0]].bases[each[1]]

        return [*map(value_of, self.inputs)]

    def bind(self, values: Sequence[Any], workspace: Block | None) -> Command:
        """The command that runs it on a stream, for the values of its inputs and a workspace."""
        return self._binder((*values, workspace and workspace.pointer))

    def bind_for_a_graph(self, values: Sequence[Any], workspace: Block | None) -> Command:
        """The same with its strands side by side, which takes longer to start unless captured."""
        if len({launch.strand for launch in self.launches} - {""}) < 2:
            return self.bind(values, workspace)
        values, stages = (*values, workspace and workspace.pointer), []
        pairs = zip(self.launches, self._binders, strict=True)
        for _, stage in groupby(pairs, lambda pair: bool(pair[0].strand)):
            strands: dict[str, list[Command]] = {}
            for launch, binder in stage:
                strands.setdefault(launch.strand, []).append(binder(values))
            stages.append(self.device.side_by_side([*map(chain, strands.values())]))
        return chain(stages)

    def _load(self, launch: Launch, positions: dict[Input, int]) -> Binder:
        kernel, grid, threads, given, _ = launch
        arguments = [_fixed_or_slot(argument, positions) for argument in given]
        if not grid:
            return partial(_bind_driver_call, kernel, arguments)
        signature = tuple(
            Parameter(argument.dtype, isinstance(argument, Operand | Scratch | Table | Null))
            for argument in given
        )
        return self.device.load(kernel, signature, grid, threads, arguments)


def _fixed_or_slot(argument: Any, positions: dict[Input, int]) -> DevicePointer | np.generic | Slot:
    """An argument's value if that is the same in every call. Others get a position."""
    match argument:
        case Table():
            return argument.block.pointer
        case Null():
            return NULL
        case Scratch():
            return Slot(-1, argument.offset)
        case Operand(name, _, buffer, offset):
            return Slot(positions.setdefault((name, int(buffer)), len(positions)), int(offset))
        case Scalar() | WholeCall():
            return Slot(positions.setdefault(argument, len(positions)))
    fixed: np.generic = argument
    return fixed


def _bind_driver_call(
    make_command: Callable[..., Command], arguments: Sequence[Any], values: Sequence[Any]
) -> Command:
    return make_command(*filled(arguments, values))


def _always(problem: Any, device: Any) -> bool:
    return True


class Variant(NamedTuple):
    """One way to do an op on one back end. Its functions take a problem and a device."""

    name: str
    plan: Callable[..., Plan]
    supports: Callable[[Any, Any], bool] = _always
    """Whether it can solve the problem."""
    prefers: Callable[[Any, Any], bool] = _always
    """Whether it should: the default is the first variant that supports and prefers it."""
    settings: Callable[[Any, Any], Mapping[str, Sequence[str]]] = lambda problem, device: {}
    """The values that each keyword of `plan` may have, its default first. The tuner tries them."""

    def with_settings(self, chosen: Mapping[str, str]) -> Variant:
        """The variant that passes these to `plan`. Its name is like "mixed x=fft w=strips"."""

        def supports(problem: Any, device: Any) -> bool:
            allowed = self.settings(problem, device)
            return all(value in allowed.get(keyword, ()) for keyword, value in chosen.items())

        name = " ".join([self.name, *map("=".join, chosen.items())])
        return Variant(name, partial(self.plan, **chosen), supports)


def with_named_settings(variants: Sequence[Variant], name: str) -> list[Variant]:
    """The variants, and the one that `name` stands for if it spells out some settings."""
    base, *words = name.split(" ")
    chosen = {keyword: value for keyword, _, value in (word.partition("=") for word in words)}
    return [
        *variants,
        *(each.with_settings(chosen) for each in variants if chosen and each.name == base),
    ]
