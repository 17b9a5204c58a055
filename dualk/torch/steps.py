"""A short series of calls of dualk's ops on tensors, and its plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dualk.dispatch.op import Op, PreparedCall
from dualk.dispatch.plans import Operand, Plan, Scalar, Scratch
from dualk.runtime.device import Result
from dualk.runtime.memory import NULL, Block

_BYTE = np.dtype(np.uint8)


class Step(NamedTuple):
    """A call of one of dualk's ops."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    tensors: Mapping[str, Tensor | None]
    """Its operands, by the names that its plan has for them."""
    strand: str = ""
    """That of all its launches, if they may run beside those of other strands."""


class Steps(NamedTuple):
    """Calls that run in order. A tensor that is neither an input nor an output is a temporary."""

    calls: list[Step]
    outputs: list[Tensor]

    def run(self) -> list[Tensor]:
        """The outputs, by ordinary calls of the ops."""
        for function, arguments, *_ in self.calls:
            function(**arguments)
        return self.outputs


def joined_plan(steps: Steps, inputs: Sequence[Tensor]) -> Plan:
    """One loaded plan for all the steps, with the temporaries in its scratch space.

    Each of its operands is named by its number among the inputs, followed by the outputs.
    """
    prepared = _prepared(steps)
    joined = Plan(prepared[0].stage.device)
    places: dict[int, Operand | Scratch] = {
        id(tensor): Operand(str(number), _BYTE)
        for number, tensor in enumerate([*inputs, *steps.outputs])
    }
    for tensor in (each for step in steps.calls for each in step.tensors.values()):
        if tensor is not None and id(tensor) not in places:
            places[id(tensor)] = joined.scratch(tensor.nbytes, _BYTE)
    for step, each, plan in zip(steps.calls, prepared, map(_plan, prepared), strict=True):
        workspace = joined.scratch(plan.scratch_bytes, _BYTE).offset if plan.scratch_bytes else 0
        named = {name: places.get(id(tensor)) for name, tensor in step.tensors.items()}
        moved = partial(_moved, named, workspace, each.call.arguments)
        for launch in plan.launches:
            arguments, strand = tuple(map(moved, launch.arguments)), step.strand or launch.strand
            joined.launches.append(launch._replace(arguments=arguments, strand=strand))
        joined.table_bytes += plan.table_bytes
    _off_this_stack(_load, joined)
    return joined


def plan_ahead(steps: Steps) -> None:
    """Plan steps that are likely to come, and let their kernels compile in the meantime."""
    plans = [*map(_plan, _prepared(steps))]
    _off_this_stack(plans[0].device.compile_ahead)


def _prepared(steps: Steps) -> list[PreparedCall]:
    prepared = [Op.call_of(step.function, **step.arguments) for step in steps.calls]
    for each in prepared:
        each.stage.write_back()
    return prepared


def _plan(prepared: PreparedCall) -> Plan:
    op, stage, call, tuned = prepared
    return _off_this_stack(op.plan, call.problem, stage.device, None, tuned)


def _off_this_stack(function: Callable[..., Result], *arguments: Any) -> Result:
    """Numba holds on to the frames that call it, and these hold the user's autograd graph."""
    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(function, *arguments).result()


def _moved(
    places: Mapping[str, Any], workspace: int, scalars: Mapping[str, Any], argument: Any
) -> Any:
    """An argument of a step's launch, as the joined plan has it."""
    match argument:
        case Operand(name, dtype, _, offset):
            return places[name]._replace(dtype=dtype, offset=places[name].offset + offset)
        case Scratch(dtype, offset):
            return Scratch(dtype, workspace + offset)
        case Scalar(name, dtype):
            return dtype.type(scalars[name])
    return argument


def _load(plan: Plan) -> None:
    plan.load()
    # On CUDA the first binding compiles.
    plan.bind([NULL] * len(plan.inputs), Block(NULL, 0))
