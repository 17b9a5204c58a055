"""A model's time step: which operators run where, and the recording of their calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from nengo.builder import Operator, Signal
from nengo.builder.operator import Copy, Reset, TimeUpdate

import dualk
from dualk.nengo import learning, linear, neurons, processes
from dualk.nengo.feed import Feed, Source
from dualk.nengo.forms import Context, Form, inherited
from dualk.nengo.state import State

_FORMS = {**linear.FORMS, **neurons.FORMS, **processes.FORMS, **learning.FORMS}


def device_forms(operators: Sequence[Operator], precompute: bool) -> dict[Operator, Form]:
    """The form of each operator that has one."""
    forms = {op: form for op in operators if (form := _form(op))}
    if precompute and len(forms) == len(operators):
        return forms
    # Users' functions of time may share state with the Python code that runs in the step.
    return {op: form for op, form in forms.items() if not (form.source and form.source.is_users)}


def _form(op: Operator) -> Form | None:
    form_for = inherited(op, "make_step", _FORMS)
    kinds = "biuf" if isinstance(op, Copy | Reset | TimeUpdate) else "f"
    has_dtypes = all(signal.sparse or signal.dtype.kind in kinds for signal in op.all_signals)
    form: Form | None = form_for(op) if form_for and has_dtypes else None
    return form


def by_depth(
    operators: Sequence[Operator],
    followers: Mapping[Operator, Iterable[Operator]],
    forms: Mapping[Operator, Form],
) -> list[Operator]:
    """An order in which sums take their terms as they come, and like terms next to each other.

    The operators that run on the host keep the order that they have.
    """
    depths: dict[Operator, int] = defaultdict(int)
    host_depth = 0
    for op in operators:
        if op not in forms:
            depths[op] = host_depth = max(depths[op], host_depth)
        for later in followers[op]:
            depths[later] = max(depths[later], depths[op] + 1)
    return sorted(operators, key=lambda op: (depths[op], type(op).__name__ if op in forms else ""))


class Step:
    """The recording of a time step, in which the `fed` signals come from the user's arrays."""

    def __init__(
        self,
        operators: Sequence[Operator],
        forms: Mapping[Operator, Form],
        fed: Iterable[Signal],
        state: State,
        dt: float,
    ):
        memory, host, probes = state.memory, state.host, state.probes
        arrays = {signal: Source(signal.shape, is_shared=False) for signal in fed}
        operators = [op for op in operators if arrays.keys().isdisjoint(op.sets)]
        sources: dict[Hashable, Source] = {
            op: source for op in operators if op in forms and (source := forms[op].source)
        }
        self.feed = Feed(sources | arrays, memory)
        self.has_host_operators = any(op not in forms for op in operators)
        context = Context(memory, self.feed, float(dt))
        with dualk.record(memory.device) as self.recording:
            probes.record_start()
            for signal in arrays:
                self.feed.record_read(signal, memory[signal])
            for op in operators:
                if op in forms:
                    forms[op].record(op, context)
                else:
                    host.record(op)
            probes.record_end()
            self.feed.record_end()
