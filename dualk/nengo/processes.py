"""The device forms of processes, and of nodes that are functions of time alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from nengo import dists, processes
from nengo.builder import Operator
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess

import dualk
from dualk import ops
from dualk.nengo.feed import Draw, Source
from dualk.nengo.forms import Context, Form, inherited
from dualk.nengo.synapses import filter_for

_MOST_UPLOADED_SIZE = 256
"""Larger inputs of a PresentInput stay on the device, and only their numbers are uploaded."""


def _read(op: Operator, context: Context) -> None:
    inc = isinstance(op, SimProcess) and op.mode == "inc"
    context.feed.record_read(op, context.memory[op.output], inc)


def _filtered(synapse: Any, op: Operator, context: Context) -> None:
    """Filter the operator's input, or its source if it has none."""
    memory = context.memory
    x = memory.scratch(op.output.shape) if op.input is None else memory[op.input]
    y = memory.scratch(op.output.shape) if op.mode == "inc" else memory[op.output]
    if op.input is None:
        context.feed.record_read(op, x)
    record = filter_for(synapse)
    assert record is not None
    record(synapse, x, y, {name: memory[signal] for name, signal in op.state.items()}, context)
    if op.mode == "inc":
        ops.copy(y, memory[op.output], inc=True)


def _nengos_step(op: Operator, rng: Any, dt: float) -> Draw:
    step: Draw = op.process.make_step((0,), op.output.shape, dt, rng, {})
    return step


def _source(op: Operator, start: Callable[..., Draw], **traits: bool) -> Source:
    traits.setdefault("is_shared", op.process.seed is not None)
    return Source(op.output.shape, partial(start, op), **traits)


def _noise(op: Operator, rng: Any, dt: float) -> Draw:
    dist, size = op.process.dist, op.output.size
    scale = 1 / np.sqrt(dt) if op.process.scale else 1

    def draw(times: np.ndarray) -> Any:
        # Other distributions may give other values when they are asked for many at once.
        if type(dist) in (dists.Gaussian, dists.Uniform):
            return scale * dist.sample(len(times), size, rng=rng)
        return scale * np.array([dist.sample(1, size, rng=rng)[0] for _ in times])

    return draw


def _white_signal(op: Operator, rng: Any, dt: float) -> Draw:
    step = _nengos_step(op, rng, dt)
    return lambda times: np.array([*map(step, times.tolist())])


def _piecewise(op: Operator, rng: Any, dt: float) -> Draw:
    if op.process.interpolation != "zero":
        interpolate = _nengos_step(op, rng, dt)
        return lambda times: interpolate(times).reshape(len(times), -1)
    starts = sorted(op.process.data)
    values = np.array([np.zeros(op.output.shape), *(op.process.data[start] for start in starts)])
    return lambda times: values[np.searchsorted(starts, times + dt / 2)]


def _presented_numbers(op: Operator, rng: Any, dt: float) -> Draw:
    duration, count = op.process.presentation_time, len(op.process.inputs)
    # The margin keeps rounding from holding an input for one step more.
    return lambda times: ((times - dt) / duration + 1e-7).astype(np.int64) % count


def _presented_values(op: Operator, rng: Any, dt: float) -> Draw:
    numbers, inputs = _presented_numbers(op, rng, dt), op.process.inputs
    return lambda times: inputs[numbers(times)].reshape(len(times), -1)


def _present(op: Operator, context: Context) -> None:
    memory, inputs = context.memory, op.process.inputs
    number = dualk.zeros((), "int32", device=memory.device)
    context.feed.record_read(op, number)
    table = memory.constant(inputs.reshape(len(inputs), -1))
    ops.copy(table, memory[op.output], src_index=number, inc=op.mode == "inc")


def _present_form(op: Operator) -> Form:
    if op.output.size <= _MOST_UPLOADED_SIZE:
        return Form(_read, _source(op, _presented_values, is_shared=True))
    return Form(_present, Source((), partial(_presented_numbers, op), is_index=True))


def _piecewise_form(op: Operator) -> Form:
    if any(map(callable, op.process.data.values())):
        return Form(_read, _source(op, _nengos_step, is_shared=True, is_users=True))
    return Form(_read, _source(op, _piecewise, is_shared=True))


def _filtered_noise_form(op: Operator) -> Form | None:
    synapse = op.process.synapse
    return Form(partial(_filtered, synapse), _source(op, _noise)) if filter_for(synapse) else None


_GENERATORS = {
    processes.WhiteNoise: lambda op: Form(_read, _source(op, _noise)),
    processes.FilteredNoise: _filtered_noise_form,
    processes.WhiteSignal: lambda op: Form(_read, _source(op, _white_signal)),
    processes.PresentInput: _present_form,
    processes.Piecewise: _piecewise_form,
}


def _process_form(op: Operator) -> Form | None:
    if op.input is not None:
        return Form(partial(_filtered, op.process)) if filter_for(op.process) else None
    if form_for := inherited(op.process, "make_step", _GENERATORS):
        form: Form | None = form_for(op)
        return form
    return None if op.state else Form(_read, _source(op, _nengos_step, is_users=True))


def _function_form(op: Operator) -> Form | None:
    if op.x is not None or op.t is None or op.output is None:
        return None
    source = Source(op.output.shape, lambda rng, dt: op.fn, is_users=True, is_checked=True)
    return Form(_read, source)


FORMS = {SimProcess: _process_form, SimPyFunc: _function_form}
