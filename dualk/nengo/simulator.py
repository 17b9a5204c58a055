"""The simulator that stands in for Nengo's."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.exceptions import SimulatorClosed, ValidationError
from nengo.utils.progress import Progress, ProgressBar, to_progressbar
from numpy.typing import ArrayLike, DTypeLike

import dualk
from dualk import Device, Recording
from dualk.nengo.engine import Engine
from dualk.nengo.probes import Data

Inputs = Mapping[nengo.Node, ArrayLike]


class Simulator(nengo.Simulator):
    """A `nengo.Simulator` whose time step runs on one of dualk's devices.

    Parameters
    ----------
    network, dt, seed, model, progress_bar
        As in `nengo.Simulator`.
    optimize : bool
        It has no effect: the step's recording merges operators, in place of Nengo's optimizer.
    device : Device or str, optional
        By default, `dualk.device()`.
    dtype : float16, float32 or float64, optional
        By default, the precision in `nengo.rc`, or float32 if the device lacks that.
    minibatch_size : int, optional
        How many copies of the model run side by side. They are the first axis of a probe's data.
    precompute : bool, default True
        Whether nodes that are functions of time alone may be called for many steps ahead.

    Attributes
    ----------
    host_operators : list
        The operators that run in Python at each step. A model of built-in parts has none.

    Examples
    --------
    >>> with nengo.Network() as network:
    ...     probe = nengo.Probe(nengo.Node(np.sin))
    >>> with Simulator(network, dtype="float32", progress_bar=False) as sim:
    ...     sim.run(0.1)
    >>> sim.data[probe].shape
    (100, 1)
    """

    closed = True
    """Until it is built."""

    def __init__(
        self,
        network: nengo.Network | None,
        dt: float = 0.001,
        seed: int | None = None,
        model: Model | None = None,
        progress_bar: bool | ProgressBar | None = True,
        optimize: bool = True,
        *,
        device: Device | str | None = None,
        dtype: DTypeLike | None = None,
        minibatch_size: int | None = None,
        precompute: bool = True,
    ):
        self.device = dualk.device(device)
        self.dtype = _checked_dtype(dtype, self.device)
        self.minibatch_size = None if minibatch_size is None else operator.index(minibatch_size)
        if self.minibatch_size is not None and self.minibatch_size < 1:
            raise ValidationError(f"must be at least 1, not {minibatch_size}", "minibatch_size")
        self.precompute = precompute
        self.host_operators: list[Operator] = []
        self._engine: Engine | None = None
        self._final_steps = 0
        try:
            super().__init__(network, dt, seed, model, progress_bar, optimize=False)
        except BaseException:
            self.closed = True
            raise
        self.optimize = optimize

    @property
    def n_steps(self) -> int:
        """How many steps have run."""
        return self._engine.state.n_steps if self._engine else self._final_steps

    @property
    def time(self) -> float:
        """The time of the last step."""
        return float(self.model.time.dtype.type(self.n_steps * self.dt))

    @property
    def recording(self) -> Recording:
        """The time step. Print it, to see its launches."""
        return self._open_engine().step_for().recording

    def reset(self, seed: int | None = None) -> None:
        """Go back to the start, with a new seed for the processes if one is given."""
        if self.closed:
            raise SimulatorClosed("Cannot reset closed Simulator.")
        engine = self._engine or self._build_engine()
        seed = self.seed if seed is None else seed
        np.random.RandomState(seed)  # A bad seed is refused before anything changes.
        self.seed: int = seed
        self.rng = engine.reset(seed)
        self.clear_probes()

    def clear_probes(self) -> None:
        """Forget what the probes have recorded."""
        self.data.clear()

    def close(self) -> None:
        """Free the device's memory. `data` stays."""
        try:
            if self._engine:
                self._final_steps = self._engine.state.n_steps
                self._engine.close()
        finally:
            self._engine = self.data.probes = None
            super().close()

    def run(
        self,
        time_in_seconds: float,
        progress_bar: bool | ProgressBar | None = None,
        *,
        data: Inputs | None = None,
    ) -> None:
        """Simulate for some time, which is rounded to whole steps. See `run_steps`."""
        steps = int(np.round(float(time_in_seconds) / self.dt))
        if data is None or steps <= 0:
            super().run(time_in_seconds, progress_bar)
        else:
            self.run_steps(steps, progress_bar, data=data)

    def run_steps(
        self,
        steps: int,
        progress_bar: bool | ProgressBar | None = None,
        *,
        data: Inputs | None = None,
    ) -> None:
        """Simulate some steps, and wait for them.

        Parameters
        ----------
        steps, progress_bar
            As in `nengo.Simulator`.
        data : dict, optional
            For nodes with no input, arrays of (minibatch, steps, size) that replace their output.
            Without a minibatch, the first axis has length 1 or is left out.
        """
        progress = Progress("Simulating", "Simulation", operator.index(steps))
        engine = self._open_engine()
        fed = dict(self._checked_input(*each, steps) for each in (data or {}).items())
        bar = to_progressbar(self.progress_bar if progress_bar is None else progress_bar)

        def report(count: int) -> None:
            progress.step(count)
            bar.update(progress)

        try:
            with progress:
                engine.run(steps, fed, report)
                engine.state.probes.download()
                self.device.synchronize()
        finally:
            bar.update(progress)
            bar.close()

    def step(self) -> None:
        """Simulate one step. `run_steps` is much faster for many."""
        self._open_engine().run(1, {}, lambda count: None)

    def __getstate__(self) -> dict[str, Any]:
        if not self._engine:
            # A closed simulator is only its data, and loads where there is no such device.
            return {**vars(self), "device": None}
        self._engine.state.probes.download()
        names = [
            "seed",
            "model",
            "progress_bar",
            "optimize",
            "device",
            "dtype",
            "minibatch_size",
            "precompute",
        ]
        return {
            "arguments": {name: getattr(self, name) for name in names},
            "engine": self._engine.saved(),
            "samples": self.data.samples,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "engine" not in state:
            self.__dict__ = state
            return
        Simulator.__init__(self, None, **state["arguments"])
        self._open_engine().restore(state["engine"])
        for samples, saved in zip(self.data.samples, state["samples"], strict=True):
            vars(samples).update(vars(saved))

    def _build_engine(self) -> Engine:
        """Nengo's constructor has built the model, and ends with the first reset."""
        options = self.device, self.dtype, self.minibatch_size, self.precompute
        self._engine = engine = Engine(self.model, self.step_order, self.dg, self.signals, *options)
        self.signals: Any = engine.signals
        self.host_operators = engine.host_operators
        self.data = Data(self.model.params, engine.state.probes, self.minibatch_size is not None)
        return engine

    def _open_engine(self) -> Engine:
        if not self._engine:
            raise SimulatorClosed("Simulator cannot run because it is closed.")
        return self._engine

    def _checked_input(self, node: Any, given: ArrayLike, steps: int) -> tuple[Signal, np.ndarray]:
        is_input = isinstance(node, nengo.Node) and node.size_out and not node.size_in
        if not is_input or node not in self.model.sig:
            raise ValidationError(f"{node!r} is not one of the model's input nodes", "data", self)
        values, shape = np.asarray(given), (self.minibatch_size or 1, steps, node.size_out)
        if self.minibatch_size is None and values.ndim == 2:
            values = values[None]
        if values.shape != shape:
            message = f"{node} takes (minibatch, steps, size) = {shape}, not {np.shape(given)}"
            raise ValidationError(message, "data", self)
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise ValidationError(f"the values for {node} must be finite numbers", "data", self)
        return self.model.sig[node]["out"], values


def _checked_dtype(given: DTypeLike | None, device: Device) -> np.dtype:
    dtype = np.dtype(nengo.rc.float_dtype if given is None else given)
    if dtype not in (np.float16, np.float32, np.float64):
        raise ValidationError(f"must be float16, float32 or float64, not {dtype}", "dtype")
    if dtype == np.float64 and not device.has_float64:
        if given is not None:
            raise ValidationError(f"{device.name} has no float64", "dtype")
        return np.dtype(np.float32)
    return dtype
