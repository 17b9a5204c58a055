"""A built model on a device: its state, and the loop that runs it in blocks of steps."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.probe import SimProbe
from nengo.builder.processes import SimProcess
from nengo.builder.signal import SignalDict
from nengo.utils.numpy import maxint
from numpy.random import RandomState

from dualk import Device, ops
from dualk.nengo.feed import Draw
from dualk.nengo.host import Host
from dualk.nengo.interrupts import ctrl_c_deferred
from dualk.nengo.learning import factored_deltas
from dualk.nengo.memory import Memory
from dualk.nengo.probes import Probes
from dualk.nengo.signals import Signals
from dualk.nengo.step import Step, by_depth, device_forms

_BLOCK_SECONDS = 0.1
"""Blocks grow until they take about this long, which Ctrl-C and the progress bar wait for."""


class Engine:
    """Runs the operators of a model, which are in Nengo's order, from their initial `signals`."""

    def __init__(
        self,
        model: Model,
        operators: Sequence[Operator],
        followers: Mapping[Operator, Iterable[Operator]],
        signals: SignalDict,
        device: Device,
        dtype: np.dtype,
        minibatch_size: int | None,
        precompute: bool,
    ):
        self._model, self._initial = model, signals
        self._operators = [op for op in operators if type(op) is not SimProbe]
        self._forms = device_forms(self._operators, precompute)
        self.host_operators = [op for op in self._operators if op not in self._forms]
        deltas = factored_deltas(operators).items()
        self._deltas = {s: each for s, each in deltas if each.forms.keys() <= self._forms.keys()}
        for delta in self._deltas.values():
            self._forms |= delta.forms
        self._memory = self._allocate(device, dtype, minibatch_size)
        self._order = by_depth(self._operators, followers, self._forms)
        if model.step not in self._memory:
            self._order = [op for op in self._order if model.step not in op.sets]
        self._host = Host(model, signals, self.host_operators, self._memory)
        self.probes = Probes(model, self._memory)
        self.signals = Signals(signals, self._read, self._write)
        self.n_steps = 0
        self._steps: dict[frozenset[Signal], Step] = {}
        self._draws: dict[Hashable, list[Draw]] = {}
        self._generators: list[RandomState] = []
        self._block = 1

    def step_for(self, fed: Iterable[Signal] = ()) -> Step:
        """The step in which some signals are fed from arrays. It is recorded at its first use."""
        if (key := frozenset(fed)) not in self._steps:
            parts = self._memory, self._host, self.probes, float(self._model.dt)
            self._steps[key] = Step(self._order, self._forms, fed, *parts)
        return self._steps[key]

    def reset(self, seed: int) -> RandomState:
        """Go back to the start. Gives the simulator's random generator."""
        self.signals.upload()
        self._memory.reset()
        self._host.reset()
        self.probes.rewind()
        for delta in self._deltas.values():
            delta.written = None
        self.n_steps = 0
        self._draws, self._generators = defaultdict(list), []
        for item in range(self._memory.items):
            self._start(item, RandomState((seed + item) % 2**32 if item else seed))
        self.step_for()
        self.signals.download()
        return self._generators[0]

    def run(
        self, steps: int, fed: Mapping[Signal, np.ndarray], report: Callable[[int], object]
    ) -> None:
        """Run with arrays of (items, steps, size) for some signals, and report each block."""
        self.signals.upload()
        done = 0
        # A node of constants has no operator that would bring its output back.
        constants = {s: self._read(s) for s in fed if not any(s in op.sets for op in self._order)}
        try:
            while done < steps:
                step, start = self.step_for(fed), time.perf_counter()
                count = min(steps - done, self._block, step.feed.rows)
                count = self.probes.longest_block(self.n_steps + 1, count)
                draws = self._draws.copy()
                for signal, items in fed.items():
                    draws[signal] = [partial(_next, rows[done:]) for rows in items]
                with ctrl_c_deferred(), np.errstate(invalid="raise", divide="ignore"):
                    self._run_block(step, count, draws)
                done += count
                report(count)
                self._pace(count, time.perf_counter() - start)
        finally:
            for signal, values in constants.items():
                self._write(signal, values)

    def close(self) -> None:
        """Fetch the last samples, and break the cycle that would hold the device's memory."""
        del self.signals
        self.probes.download()

    def saved(self) -> dict[str, Any]:
        """All that `restore` needs, after a reset with the same seed."""
        self.signals.upload()
        bases = [s for s in self._initial if not (s.is_view or s.readonly or s in self._deltas)]
        return {
            "signals": {base: self._read(base) for base in bases},
            "deltas": {signal: delta.written for signal, delta in self._deltas.items()},
            "hidden": {key: array.numpy() for key, array in self._memory.hidden.items()},
            "generators": [rng.get_state() for rng in self._generators],
            "n_steps": self.n_steps,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for base, values in saved["signals"].items():
            (self._memory if base in self._memory else self._host).write(base, values)
        for signal, written in saved["deltas"].items():
            self._deltas[signal].written = written
        for key, values in saved["hidden"].items():
            ops.copy(values, self._memory.hidden[key])
        for rng, state in zip(self._generators, saved["generators"], strict=True):
            rng.set_state(state)
        self._set_clock(saved["n_steps"])

    def _allocate(self, device: Device, dtype: np.dtype, minibatch_size: int | None) -> Memory:
        model = self._model
        clock = [model.step, model.time]
        nodes = [each for each in model.sig if isinstance(each, nengo.Node) and not each.size_in]
        inputs = [signal for node in nodes if (signal := model.sig[node].get("out")) is not None]
        signals = [*inputs, *(model.sig[probe]["in"] for probe in model.probes)]
        for op, form in self._forms.items():
            # The forms of processes and nodes do not read the time, and few models' other parts do.
            unused = clock if form.source or isinstance(op, SimProcess) or op.sets == clock else ()
            signals += [s for s in op.all_signals if s not in unused and s not in self._deltas]
        if any(signal.base in clock for signal in signals):
            signals += clock
        written = {s.base for op in self._operators for s in op.sets + op.incs + op.updates}
        varying = written.union(inputs).difference(clock)
        memory = Memory(device, dtype, minibatch_size, dict.fromkeys(signals), varying)
        for base in dict.fromkeys(signal for signal in signals if signal.sparse):
            memory.set_sparse(base, self._initial[base])
        return memory

    def _start(self, item: int, rng: RandomState) -> None:
        """Seed an item's operators from `rng`, in the order in which Nengo does."""
        self._generators.append(rng)
        for op in self._operators:
            source = self._forms[op].source if op in self._forms else None
            is_needed = op in self._host or (source and not (item and source.is_shared))
            if not is_needed:
                if isinstance(op, SimProcess) and op.process.seed is None:
                    rng.randint(maxint)
                continue
            own = rng
            if type(op) is SimProcess or (source and isinstance(op, SimProcess)):
                own = op.process.get_rng(rng)
            elif source and hasattr(op, "state_extra"):
                own = op.state_extra["rng"]
                own = RandomState([item, *own.get_state()[1]]) if item else own
            if own is not rng:
                self._generators.append(own)
            if source and source.start:
                self._draws[op].append(source.start(own, self._model.dt))
            else:
                self._host.start(op, item, own)

    def _run_block(self, step: Step, count: int, draws: Mapping[Hashable, list[Draw]]) -> None:
        times = np.arange(self.n_steps + 1, self.n_steps + count + 1) * self._model.dt
        count, error = step.feed.load(draws, times.astype(self._model.time.dtype).astype(float))
        self.probes.make_room(count)
        try:
            # Python code in the step may fail, or look at the simulator, so each step is counted.
            for steps in [1] * count if step.has_host_operators or not count else [count]:
                self._replay(step, steps)
        except BaseException:
            self.probes.download()
            self.probes.rewind()
            self._set_clock(self.n_steps)
            raise
        if error:
            raise error

    def _pace(self, steps: int, seconds: float) -> None:
        """Blocks are powers of two, since each new length takes some planning."""
        if seconds > 2 * _BLOCK_SECONDS:
            self._block = 1 << int(steps * _BLOCK_SECONDS / seconds / 2).bit_length()
        elif seconds < _BLOCK_SECONDS / 2 and steps == self._block:
            self._block *= 2

    def _replay(self, step: Step, steps: int) -> None:
        self.signals.upload()
        for delta in self._deltas.values():
            delta.add_written(self._memory)
        self._host.set_clock(self.n_steps + steps)
        step.recording(times=steps)
        self.n_steps += steps
        self.probes.count(steps, self.n_steps)
        self.signals.upload()
        self.signals.download()

    def _set_clock(self, n_steps: int) -> None:
        self.n_steps = n_steps
        self._host.set_clock(n_steps)
        for signal in self._model.step, self._model.time:
            if signal in self._memory:
                self._memory.write(signal, self._host.read(signal))

    def _read(self, base: Signal) -> np.ndarray:
        memory = self._memory
        if base in self._deltas:
            return self._deltas[base].read(memory)
        if base.sparse:
            return _entries(self._initial[base]).astype(memory.dtype)
        return memory.read(base) if base in memory else self._host.read(base)

    def _write(self, base: Signal, values: np.ndarray) -> None:
        memory = self._memory
        for delta in self._deltas.values():
            delta.before_writing(memory, base)
        if base in self._deltas:
            self._deltas[base].write(memory, values)
        elif base is self._model.step:
            self.probes.download()
            self._set_clock(int(values))
        elif memory.is_constant(base):
            self._write_constant(base, values)
        else:
            (memory if base in memory else self._host).write(base, values)

    def _write_constant(self, base: Signal, values: np.ndarray) -> None:
        """As in Nengo, this changes the model itself, and so outlasts a reset."""
        memory, own = self._memory, self._initial[base]
        array = _entries(own)
        array.flags.writeable = True
        np.copyto(array, values, where=values != array.astype(values.dtype), casting="unsafe")
        array.flags.writeable = False
        if base in memory.sparse:
            memory.set_sparse(base, own)
            self._steps.clear()
        elif base in memory:
            memory.write(base, values)


def _entries(matrix: Any) -> np.ndarray:
    """An array itself, or the stored values of one of SciPy's."""
    entries: np.ndarray = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return entries


def _next(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    return rows[: len(times)]
