"""Binding a recording's work to its operands, once, so that a replay has little left to do."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from dualk.recording.entries import Loop, Step, Work
from dualk.runtime.device import Command, Device, chain
from dualk.runtime.memory import Block

Action = Callable[[], object]


def actions_for(work: Sequence[Work], device: Device, workspace: Block | None) -> list[Action]:
    """What a replay calls. Steps that follow each other become one command: on CUDA, a graph."""
    actions: list[Action] = []
    for kind, group in groupby(work, type):
        alike: list[Any] = [*group]
        if kind is Step:
            command = device.capture(_chained(alike, device, workspace))
            actions.append(partial(device.submit, command, sum(step.work for step in alike)))
        elif kind is Loop:
            actions += [
                partial(repeat, actions_for(body, device, workspace), times)
                for body, times in alike
            ]
        else:
            actions += alike
    return actions


def _chained(steps: Sequence[Step], device: Device, workspace: Block | None) -> Command:
    abreast: list[list[Command]] = []
    for step in steps:
        if not step.is_beside:
            abreast.append([])
        abreast[-1].append(command_of(step, workspace))
    return chain([*map(device.side_by_side, abreast)])


def command_of(step: Step, workspace: Block | None) -> Command:
    if workspace and step.workspace_offset:
        workspace = Block(workspace.pointer.moved(step.workspace_offset), step.plan.scratch_bytes)
    return step.plan.bind_for_a_graph(step.plan.values_for(step.call.arguments), workspace)


def repeat(actions: Sequence[Action], times: int) -> None:
    for _ in range(times):
        for action in actions:
            action()
