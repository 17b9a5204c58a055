"""Operators that have no device form, and run in Python at each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess
from nengo.builder.signal import SignalDict

import dualk
from dualk.nengo.memory import Memory


class Host:
    """Nengo's own step functions, on a mirror of their signals for each item of the minibatch.

    A signal that is not on the device lives in the mirrors, and never travels.
    """

    def __init__(
        self, model: Model, signals: SignalDict, operators: Sequence[Operator], memory: Memory
    ):
        self._model = model
        self._memory = memory
        self._mirrors = [signals, *(SignalDict() for _ in range(memory.items - 1))]
        self._steps: dict[Operator, list[Callable[[], object]]] = {op: [] for op in operators}
        for mirror in self._mirrors[1:]:
            for op in operators:
                op.init_signals(mirror)

    def reset(self) -> None:
        for mirror in self._mirrors:
            for signal in mirror:
                if not signal.is_view and signal not in self._memory:
                    mirror.reset(signal)
        for steps in self._steps.values():
            steps.clear()

    def start(self, op: Operator, item: int, rng: Any) -> None:
        """Make an item's step function. For a process, `rng` is its own."""
        mirror, dt = self._mirrors[item], self._model.dt
        if type(op) is SimProcess:
            self._steps[op].append(_process_step(op, mirror, dt, rng))
        elif not (item and self._is_shared(op)):
            self._steps[op].append(op.make_step(mirror, dt, rng))

    def set_clock(self, step: int) -> None:
        """The host keeps the time too, so that it is as exact as Nengo's in any dtype."""
        self.write(self._model.step, np.asarray(step))
        self.write(self._model.time, np.asarray(step * self._model.dt))

    def read(self, base: Signal) -> np.ndarray:
        """As `Memory.read`."""
        if not (self._memory.batch and base in self._memory.varying):
            return np.asarray(self._mirrors[0][base])
        return np.stack([mirror.get(base, self._mirrors[0][base]) for mirror in self._mirrors])

    def write(self, base: Signal, values: np.ndarray) -> None:
        is_batched = self._memory.batch and base in self._memory.varying
        for item, mirror in enumerate(self._mirrors):
            if base in mirror:
                mirror[base] = values[item] if is_batched else values

    def record(self, op: Operator) -> None:
        memory, clock = self._memory, (self._model.step, self._model.time)
        written = _apart(op.sets + op.incs + op.updates)
        # Any other operator may read what it sets, as neurons do, or set only a part of it.
        read = op.reads if type(op) is SimPyFunc else [*op.reads, *written]
        inputs = [
            signal
            for signal in dict.fromkeys(read)
            if signal.base in memory and signal not in clock and not memory.is_constant(signal.base)
        ]
        outputs = [signal for signal in written if signal.base in memory]
        steps, mirrors = self._steps[op], self._mirrors

        def run(*values: np.ndarray) -> Any:
            for item, step in enumerate(steps):
                for signal, value in zip(inputs, values, strict=True):
                    mirrors[item][signal] = value[..., item] if memory.batch else value
                step()
            if memory.batch:
                used = mirrors[: len(steps)]
                results = [np.stack([mirror[s] for mirror in used], -1) for s in outputs]
            else:
                results = [mirrors[0][signal] for signal in outputs]
            return results[0] if len(results) == 1 else results

        run.__name__ = type(op).__name__
        dualk.call_on_host(run, [memory[s] for s in inputs], [memory[s] for s in outputs])

    def _is_shared(self, op: Operator) -> bool:
        """Whether it is a function of time, whose one call in a step serves all items."""
        is_of_time = type(op) is SimPyFunc and op.x is None
        return is_of_time and all(signal.base in self._memory for signal in op.sets)


def _apart(signals: Sequence[Signal]) -> list[Signal]:
    """Signals that cover these and do not overlap: several views become their base."""
    counts = Counter(signal.base for signal in signals)
    return [*dict.fromkeys(s if counts[s.base] == 1 else s.base for s in signals)]


def _process_step(op: Operator, mirror: SignalDict, dt: float, rng: Any) -> Callable[[], None]:
    """Nengo's own would hide the process's generator, whose state a pickle needs."""
    time, output = mirror[op.t], mirror[op.output]
    inputs = [] if op.input is None else [mirror[op.input]]
    state = {name: mirror[signal] for name, signal in op.state.items()}
    function = op.process.make_step(
        inputs[0].shape if inputs else (0,), output.shape, dt, rng, state
    )

    def step() -> None:
        value = function(time.item(), *map(np.copy, inputs))
        output[...] = output + value if op.mode == "inc" else value

    return step
