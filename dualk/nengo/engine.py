"""The loop that runs a built model on a device, in blocks of steps."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.probe import SimProbe
from nengo.builder.processes import SimProcess
from nengo.builder.signal import SignalDict
from nengo.utils.numpy import maxint
from numpy.random import RandomState

from dualk import Device
from dualk.nengo.feed import Draw
from dualk.nengo.interrupts import ctrl_c_deferred
from dualk.nengo.learning import add_together, factored_deltas
from dualk.nengo.signals import Signals
from dualk.nengo.state import State
from dualk.nengo.step import Step, by_depth, device_forms

_BLOCK_SECONDS = 0.1
"""Blocks grow until they take about this long, which Ctrl-C and the progress bar wait for."""


class Engine:
    """Runs the operators of a model, which are in Nengo's order, from their `initial` signals."""

    def __init__(
        self,
        model: Model,
        operators: Sequence[Operator],
        followers: Mapping[Operator, Iterable[Operator]],
        initial: SignalDict,
        device: Device,
        dtype: np.dtype,
        minibatch_size: int | None,
        precompute: bool,
    ):
        self._model = model
        self._operators = [op for op in operators if type(op) is not SimProbe]
        self._forms = forms = device_forms(self._operators, precompute)
        self.host_operators = [op for op in self._operators if op not in forms]
        found = factored_deltas(operators)
        deltas = {s: delta for s, delta in found.items() if delta.forms.keys() <= forms.keys()}
        for delta in deltas.values():
            forms |= delta.forms
        self.state = State(
            model, initial, forms, self.host_operators, deltas, device, dtype, minibatch_size
        )
        self.signals = Signals(initial, self.state.read, self._write)
        self._order = by_depth(self._operators, followers, forms)
        add_together(deltas.values(), self._order)
        if model.step not in self.state.memory:
            self._order = [op for op in self._order if model.step not in op.sets]
        self._steps: dict[frozenset[Signal], Step] = {}
        self._draws: dict[Hashable, list[Draw]] = {}
        self._generators: list[RandomState] = []
        self._block = 1

    def step_for(self, fed: Iterable[Signal] = ()) -> Step:
        """The step in which some signals are fed from arrays. It is recorded at its first use."""
        if (key := frozenset(fed)) not in self._steps:
            self._steps[key] = Step(self._order, self._forms, fed, self.state, self._model.dt)
        return self._steps[key]

    def reset(self, seed: int) -> RandomState:
        """Go back to the start. Gives the simulator's random generator."""
        self.signals.upload()
        self.state.reset()
        self._draws, self._generators = defaultdict(list), []
        for item in range(self.state.memory.items):
            self._start(item, RandomState((seed + item) % 2**32 if item else seed))
        self.step_for()
        self.signals.download()
        return self._generators[0]

    def run(
        self, steps: int, fed: Mapping[Signal, np.ndarray], report: Callable[[int], object]
    ) -> None:
        """Run with arrays of (items, steps, size) for some signals, and report each block."""
        self.signals.upload()
        # A node of constants has no operator that would bring its output back.
        unset = [signal for signal in fed if not any(signal in op.sets for op in self._order)]
        constants = {signal: self.state.read(signal) for signal in unset}
        done = 0
        try:
            while done < steps:
                step, start = self.step_for(fed), time.perf_counter()
                count = min(steps - done, self._block, step.feed.rows)
                count = self.state.probes.longest_block(self.state.n_steps + 1, count)
                draws = self._draws.copy()
                for signal, items in fed.items():
                    draws[signal] = [partial(_first_rows, rows[done:]) for rows in items]
                with ctrl_c_deferred(), np.errstate(invalid="raise", divide="ignore"):
                    self._run_block(step, count, draws)
                done += count
                report(count)
                self._pace(count, time.perf_counter() - start)
        finally:
            for signal, values in constants.items():
                self.state.write(signal, values)
                self.signals.download()

    def close(self) -> None:
        """Fetch the last samples, and break the cycle that would hold the device's memory."""
        del self.signals
        self.state.probes.download()

    def saved(self) -> dict[str, Any]:
        """All that `restore` needs, after a reset with the same seed."""
        self.signals.upload()
        return self.state.saved() | {"generators": [rng.get_state() for rng in self._generators]}

    def restore(self, saved: dict[str, Any]) -> None:
        self.state.restore(saved)
        for rng, place in zip(self._generators, saved["generators"], strict=True):
            rng.set_state(place)

    def _start(self, item: int, rng: RandomState) -> None:
        """Seed an item's operators from `rng`, in the order in which Nengo does."""
        self._generators.append(rng)
        for op in self._operators:
            source = self._forms[op].source if op in self._forms else None
            if op not in self._forms:
                own = self._kept(op.process.get_rng(rng)) if type(op) is SimProcess else rng
                self.state.host.start(op, item, own)
            elif source and source.start and not (item and source.is_shared):
                self._draws[op].append(source.start(self._rng_of(op, item, rng), self._model.dt))
            elif isinstance(op, SimProcess) and op.process.seed is None:
                rng.randint(maxint)  # Even a synapse takes a seed.

    def _rng_of(self, op: Operator, item: int, rng: RandomState) -> RandomState:
        if isinstance(op, SimNeurons):
            own = op.state_extra["rng"]
            return self._kept(RandomState([item, *own.get_state()[1]]) if item else own)
        return self._kept(op.process.get_rng(rng)) if isinstance(op, SimProcess) else rng

    def _kept(self, rng: RandomState) -> RandomState:
        """Note a generator, whose state a pickle needs."""
        self._generators.append(rng)
        return rng

    def _run_block(self, step: Step, count: int, draws: Mapping[Hashable, list[Draw]]) -> None:
        state, model = self.state, self._model
        times = np.arange(state.n_steps + 1, state.n_steps + count + 1) * model.dt
        count, error = step.feed.load(draws, times.astype(model.time.dtype).astype(float))
        state.probes.make_room(count)
        try:
            # Python code in the step may fail, or look at the simulator, so each step is counted.
            for steps in [1] * count if step.has_host_operators or not count else [count]:
                self._replay(step, steps)
        except BaseException:
            state.set_clock(state.n_steps)
            state.probes.rewind()
            raise
        if error:
            raise error

    def _replay(self, step: Step, steps: int) -> None:
        self.signals.upload()
        self.state.begin_steps(steps)
        step.recording(times=steps)
        self.state.end_steps(steps)
        self.signals.upload()
        self.signals.download()

    def _pace(self, steps: int, seconds: float) -> None:
        """Blocks are powers of two, since each new length takes some planning."""
        if seconds > 2 * _BLOCK_SECONDS:
            self._block = 1 << int(steps * _BLOCK_SECONDS / seconds / 2).bit_length()
        elif seconds < _BLOCK_SECONDS / 2 and steps == self._block:
            self._block *= 2

    def _write(self, base: Signal, values: np.ndarray) -> None:
        self.state.write(base, values)
        if base.sparse:
            # A recording holds the old matrix, which is immutable.
            self._steps.clear()


def _first_rows(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    return rows[: len(times)]
