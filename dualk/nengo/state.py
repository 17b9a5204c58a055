"""A model's state: each signal is on the device, on the host, or a product that is never stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.processes import SimProcess
from nengo.builder.signal import SignalDict

from dualk import Device, ops
from dualk.nengo.forms import Form
from dualk.nengo.host import Host
from dualk.nengo.learning import FactoredDelta
from dualk.nengo.memory import Memory
from dualk.nengo.probes import Probes


class State:
    """All that changes as a model runs, but for its random generators."""

    def __init__(
        self,
        model: Model,
        initial: SignalDict,
        forms: Mapping[Operator, Form],
        host_operators: Sequence[Operator],
        deltas: Mapping[Signal, FactoredDelta],
        device: Device,
        dtype: np.dtype,
        minibatch_size: int | None,
    ):
        self._model, self._initial, self._deltas = model, initial, deltas
        signals = [signal for signal in _on_device(model, forms) if signal not in deltas]
        operators = [*forms, *host_operators]
        written = {s.base for op in operators for s in op.sets + op.incs + op.updates}
        varying = written.union(_inputs(model)).difference([model.step, model.time])
        self.memory = Memory(device, dtype, minibatch_size, signals, varying)
        for signal in signals:
            if signal.sparse:
                self.memory.set_sparse(signal, initial[signal])
        self.host = Host(model, initial, host_operators, self.memory)
        self.probes = Probes(model, self.memory)
        self.n_steps = 0

    def reset(self) -> None:
        self.memory.reset()
        self.host.reset()
        self.probes.rewind()
        for delta in self._deltas.values():
            delta.written = None
        self.n_steps = 0

    def begin_steps(self, steps: int) -> None:
        """Do the host's part of a replay."""
        for delta in self._deltas.values():
            delta.add_written(self.memory)
        self.host.set_clock(self.n_steps + steps)

    def end_steps(self, steps: int) -> None:
        self.n_steps += steps
        self.probes.count(steps, self.n_steps)

    def set_clock(self, n_steps: int) -> None:
        self.probes.download()
        self.n_steps = n_steps
        self.host.set_clock(n_steps)
        for signal in self._model.step, self._model.time:
            if signal in self.memory:
                self.memory.write(signal, self.host.read(signal))

    def read(self, base: Signal) -> np.ndarray:
        """A signal's values, as in `Memory.read`; of a sparse one, its entries."""
        if base in self._deltas:
            return self._deltas[base].read(self.memory)
        if base.sparse:
            return _entries(self._initial[base]).astype(self.memory.dtype)
        return self._home(base).read(base)

    def write(self, base: Signal, values: np.ndarray) -> None:
        for delta in self._deltas.values():
            delta.before_writing(self.memory, base)
        if base in self._deltas:
            self._deltas[base].write(self.memory, values)
        elif base is self._model.step:
            self.set_clock(int(values))
        elif self.memory.is_constant(base):
            self._write_constant(base, values)
        else:
            self._home(base).write(base, values)

    def saved(self) -> dict[str, Any]:
        """All that `restore` needs. Constants are part of the model."""
        bases = [s for s in self._initial if not (s.is_view or s.readonly or s in self._deltas)]
        return {
            "signals": {base: self.read(base) for base in bases},
            "deltas": {signal: delta.written for signal, delta in self._deltas.items()},
            "hidden": {key: array.numpy() for key, array in self.memory.hidden.items()},
            "n_steps": self.n_steps,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for base, values in saved["signals"].items():
            self._home(base).write(base, values)
        for signal, written in saved["deltas"].items():
            self._deltas[signal].written = written
        for key, values in saved["hidden"].items():
            ops.copy(values, self.memory.hidden[key])
        self.set_clock(saved["n_steps"])

    def _home(self, base: Signal) -> Memory | Host:
        return self.memory if base in self.memory else self.host

    def _write_constant(self, base: Signal, values: np.ndarray) -> None:
        """As in Nengo, this changes the model itself, and so outlasts a reset."""
        own = _entries(self._initial[base])
        own.flags.writeable = True
        # The values that were left alone keep the precision that the device's dtype lacks.
        np.copyto(own, values, where=values != own.astype(values.dtype), casting="unsafe")
        own.flags.writeable = False
        if base in self.memory.sparse:
            self.memory.set_sparse(base, self._initial[base])
        elif base in self.memory:
            self.memory.write(base, values)


def _inputs(model: Model) -> list[Signal]:
    """The outputs of the nodes that a user may feed."""
    nodes = [each for each in model.sig if isinstance(each, nengo.Node) and not each.size_in]
    return [signal for node in nodes if (signal := model.sig[node].get("out")) is not None]


def _on_device(model: Model, forms: Mapping[Operator, Form]) -> list[Signal]:
    clock = [model.step, model.time]
    signals = [*_inputs(model), *(model.sig[probe]["in"] for probe in model.probes)]
    for op, form in forms.items():
        # The forms of processes and nodes do not read the time, and few models' other parts do.
        unused = clock if form.source or isinstance(op, SimProcess) or op.sets == clock else ()
        signals += [signal for signal in op.all_signals if signal not in unused]
    if any(signal.base in clock for signal in signals):
        signals += clock
    return [*dict.fromkeys(signals)]


def _entries(matrix: Any) -> np.ndarray:
    """An array itself, or the stored values of one of SciPy's."""
    entries: np.ndarray = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return entries
