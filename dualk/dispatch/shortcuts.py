"""Two short ways for a call that comes again.

With the same layouts, a CheckedCall skips the checks and the planning, and only binds new pointers.
With the very same memory, a BoundCall skips that too. Neither keeps an operand alive.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dualk.arrays.array import Array
from dualk.arrays.borrower import Borrower
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.fingerprints import ArrayOrRagged
from dualk.dispatch.plans import Plan, Scalar, WholeCall
from dualk.dispatch.staging import Stage
from dualk.runtime.device import Command
from dualk.runtime.memory import Block

_MOST_COMMANDS = 4
"""For a BoundCall. The pool gives a loop that drops its results the same few blocks in turn."""
_RUNS_BEFORE_CAPTURE = 8
"""Making a CUDA graph costs as much as it saves in a few dozen runs."""

Getter = Callable[[Sequence[Any], Sequence[ArrayOrRagged]], Any]
"""A function that finds a result among a call's arguments and its new outputs."""


class Run(NamedTuple):
    """One run of a plan."""

    plan: Plan
    values: list[Any]
    """Of the plan's inputs."""
    outputs: Sequence[ArrayOrRagged]
    """Those that were allocated for it."""
    workspace: Block | None
    command: Command

    @classmethod
    def start(cls, plan: Plan, values: list[Any], outputs: Sequence[ArrayOrRagged]) -> Run:
        workspace = plan.workspace()
        command = plan.bind(values, workspace)
        plan.device.submit(command, plan.work)
        return cls(plan, values, outputs, workspace, command)


class _Source(NamedTuple):
    """Where one of a plan's pointers comes from."""

    position: int
    """Among the plan's inputs."""
    operand: int
    """Among the call's operands, followed by its new outputs."""
    base: int
    offset: int


class CheckedCall(NamedTuple):
    """What the checks made of a call, in a form that fits other operands of the same layouts."""

    plan: Plan
    scalars: list[Any]
    """The values of the plan's inputs, with None for the pointers."""
    sources: list[_Source] | None
    """None if the plan reaches its operands in a way that does not carry over to others."""
    allocators: list[Callable[[], ArrayOrRagged]]
    """One for each new output."""
    result: Getter
    find_scalars: Callable[..., dict[str, Any] | None] | None

    @classmethod
    def of(
        cls,
        stage: Stage,
        call: Call,
        run: Run,
        operands: Sequence[ArrayOrRagged],
        given: Mapping[str, Any],
        result: Any,
    ) -> CheckedCall | None:
        """None if the call needed more than its plan: uploads, say, or temporaries."""
        results = result if isinstance(result, tuple) else [result]
        if not stage.is_repeatable or not {*map(id, run.outputs)} <= {*map(id, results)}:
            return None
        # An array may be an input too, and next time the two may be different objects.
        written = {re.split(r"\W", name)[0] for name in stage.given_outputs}
        positions = sorted(range(len(given)), key=lambda each: [*given][each] not in written)
        getter = _getter([*given.values()], positions, run.outputs, result)
        inputs = zip(run.plan.inputs, run.values, strict=True)
        scalars = [value if isinstance(each, Scalar) else None for each, value in inputs]
        sources = _sources(run, call.arguments, [*operands, *run.outputs])
        allocators = [*map(_allocator, run.outputs)]
        return getter and cls(run.plan, scalars, sources, allocators, getter, call.scalars)

    def with_scalars_of(self, arguments: Sequence[Any]) -> CheckedCall | None:
        """The same for a call with other scalars; None if that needs checks of its own."""
        if self.find_scalars is None or (named := self.find_scalars(*arguments)) is None:
            return None
        scalars = [
            each.dtype.type(named[each.name]) if type(each) is Scalar else None
            for each in self.plan.inputs
        ]
        return CheckedCall(self.plan, scalars, *self[2:])

    def run(self, operands: Sequence[ArrayOrRagged]) -> Run:
        for operand in operands:
            for block in operand.movable_blocks:
                block.check()
        outputs = [allocate() for allocate in self.allocators]
        every, values = [*operands, *outputs], self.scalars.copy()
        for position, index, base, offset in self.sources or ():
            pointer = every[index].bases[base]
            values[position] = pointer.moved(offset) if offset else pointer
        return Run.start(self.plan, values, outputs)


@dataclass(slots=True)
class _CountedCommand:
    command: Command
    runs: int = 0


class BoundCall:
    """A call on the very same memory as before, with its commands ready."""

    __slots__ = (
        "_allocators",
        "_commands",
        "_is_shared",
        "_movable",
        "_result",
        "_streams",
        "plan",
    )

    def __init__(self, checked: CheckedCall, operands: Sequence[ArrayOrRagged], borrower: Borrower):
        self.plan, _, _, self._allocators, self._result, _ = checked
        self._streams = borrower.streams
        """Those of the libraries whose memory it borrows."""
        # What is borrowed for one call is known by its address, and so needs no check.
        movable = {block for operand in operands for block in operand.movable_blocks}
        self._movable = [*map(weakref.ref, movable.difference(borrower.loans))]
        self._is_shared = bool(self._streams or self._movable)
        self._commands: dict[Hashable, _CountedCommand] = {}
        """By where the workspace and the new outputs lie."""

    def remember(self, run: Run) -> None:
        """Keep the command of a run."""
        key = run.workspace and run.workspace.pointer, *[each.bases[0] for each in run.outputs]
        newest = [*self._commands.items()][1 - _MOST_COMMANDS :]
        self._commands = dict([*newest, (key, _CountedCommand(run.command))])

    def run(self, values: Sequence[Any]) -> Any:
        """The result; or None, with nothing run, if the new outputs lie elsewhere this time."""
        plan, outputs = self.plan, []
        device = plan.device
        workspace = device.pool.workspace(plan.scratch_bytes) if plan.scratch_bytes else None
        key: tuple[object, ...] = (workspace and workspace.pointer,)
        for allocate in self._allocators:
            outputs.append(output := allocate())
            key += output.bases
        known = self._commands.get(key)
        if known is None:
            return None
        if self._is_shared:
            self._run_on_shared_memory(known.command)
        else:
            known.runs += 1
            if known.runs == _RUNS_BEFORE_CAPTURE:
                known.command = device.capture(known.command)
            device.submit(known.command, plan.work)
        return self._result(values, outputs)

    def _run_on_shared_memory(self, command: Command) -> None:
        """With no graph: its copies do not allow that memory is freed and allocated again."""
        device = self.plan.device
        for reference in self._movable:
            if block := reference():
                block.check()
        for stream in self._streams:
            device.wait_for(stream)
        device.submit(command, self.plan.work)
        for stream in self._streams:
            device.signal(stream)


def _sources(
    run: Run, arguments: Mapping[str, Any], operands: Sequence[ArrayOrRagged]
) -> list[_Source] | None:
    """For each pointer, an operand within whose bounds its argument lies.

    It need not be the one that the argument was made from. Any other overlaps that one, so the
    layout fingerprint fixes the distance between the two.
    """
    sources = []
    for position, (each, pointer) in enumerate(zip(run.plan.inputs, run.values, strict=True)):
        if isinstance(each, WholeCall):
            return None
        if isinstance(each, Scalar):
            continue
        low, high = arguments[each[0]].bounds
        candidates = (
            _Source(position, index, number, pointer.address - base.address)
            for index, operand in enumerate(operands)
            if operand.bounds[0] <= low and high <= operand.bounds[1]
            for number, base in enumerate(operand.bases)
            if base.buffer is pointer.buffer
        )
        if (source := next(candidates, None)) is None:
            return None
        sources.append(source)
    return sources


def _allocator(new: ArrayOrRagged) -> Callable[[], ArrayOrRagged]:
    """A function that allocates another like it."""
    device, dtype = new.device, new.dtype
    if isinstance(new, Ragged):
        return partial(Ragged.allocate, device, dtype, new.layout)
    shape, strides, nbytes, key = new.shape, new.strides, new.nbytes, new.layout_key

    def allocate() -> Array:
        block = device.pool.take(nbytes)
        return Array(device, block, block.pointer, shape, strides, dtype, True, key)

    return allocate


def _getter(
    given: Sequence[Any], positions: Sequence[int], outputs: Sequence[ArrayOrRagged], result: Any
) -> Getter | None:
    """How to find a call's result again. The arguments are searched in the order of `positions`."""
    if result is None:
        return lambda given, outputs: None
    for index, output in enumerate(outputs):
        if output is result:
            return lambda given, outputs: outputs[index]
    for position in positions:
        value = given[position]
        if value is result:
            return lambda given, outputs: given[position]
        if isinstance(value, tuple) and any(item is result for item in value):
            index = [*map(id, value)].index(id(result))
            return lambda given, outputs: given[position][index]
    if not isinstance(result, tuple):
        return None
    make = getattr(type(result), "_make", tuple)
    getters: list[Any] = [_getter(given, positions, outputs, each) for each in result]
    if not all(getters):
        return None
    return lambda given, outputs: make([get(given, outputs) for get in getters])
