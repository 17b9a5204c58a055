"""Probes: bounded buffers on the device, and the samples that have reached the host."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
from nengo import Probe
from nengo.builder import Model, Signal
from nengo.simulator import SimulationData

import dualk
from dualk import Array, ops
from dualk.nengo.feed import rows_for
from dualk.nengo.memory import Memory

_MOST_WASTED_BYTES = 1 << 18
"""A probe that would copy more than this between samples ends a block at each sample instead."""


class Samples:
    """What some probes with one period and dtype have recorded."""

    def __init__(self, shapes: dict[Probe, tuple[int, ...]], period: float, dtype: np.dtype):
        self.period = period
        self.dtype = dtype
        self.places: dict[Probe, tuple[slice, tuple[int, ...]]] = {}
        self.width = 0
        for probe, shape in shapes.items():
            self.places[probe] = slice(self.width, self.width + math.prod(shape)), shape
            self.width += math.prod(shape)
        self.clear()

    def clear(self) -> None:
        self.blocks: list[np.ndarray] = []
        """The newest rows, in which the probes lie side by side."""
        self._older = {
            p: np.empty((0, *shape), self.dtype) for p, (_, shape) in self.places.items()
        }
        self._count = 0
        """How many of the rows in `_older` are in use."""

    def of(self, probe: Probe, rows: Any) -> Any:
        """A probe's part of some rows, in its own shape."""
        columns, shape = self.places[probe]
        return rows[:, columns].reshape(len(rows), *shape)

    def joined(self, probe: Probe) -> np.ndarray:
        """All of a probe's samples. Its array grows by half, so frequent reads are cheap."""
        end = self._count + sum(map(len, self.blocks))
        for each, old in self._older.items() if self.blocks else ():
            if end > len(old):
                shape = max(end, len(old) * 3 // 2), *old.shape[1:]
                self._older[each] = np.zeros(shape, self.dtype)
                self._older[each][: self._count] = old[: self._count]
            parts = [self.of(each, block) for block in self.blocks]
            np.concatenate(parts, out=self._older[each][self._count : end])
        self._count, self.blocks = end, []
        return self._older[probe][:end]

    def are_due(self, first: int, count: int) -> np.ndarray:
        """Which of some steps are sampled."""
        due: np.ndarray = np.arange(first, first + count) % self.period < 1
        return due


class Probes:
    """Copies probed signals to a row of a buffer at each step, and downloads the rows in bulk."""

    def __init__(self, model: Model, memory: Memory):
        self._memory = memory
        self._signals: dict[Probe, Signal] = {p: model.sig[p]["in"] for p in model.probes}
        alike: dict[tuple[float, np.dtype], dict[Probe, Any]] = defaultdict(dict)
        self._rare: list[Samples] = []
        """Large signals that are seldom sampled have no buffer, nor have sparse matrices."""
        for probe, signal in self._signals.items():
            period = 1 if probe.sample_every is None else probe.sample_every / model.dt
            if signal.sparse:
                self._rare.append(Samples({probe: memory.batch}, period, np.dtype(object)))
                continue
            array = memory[signal]
            if (period - 1) * array.nbytes > _MOST_WASTED_BYTES:
                self._rare.append(Samples({probe: array.shape}, period, array.dtype))
            else:
                alike[period, array.dtype][probe] = array.shape
        buffered = [Samples(shapes, *kind) for kind, shapes in alike.items()]
        self._rows = rows_for(sum(each.width * each.dtype.itemsize for each in buffered))
        self._buffers: dict[Samples, Array] = {
            each: dualk.empty((self._rows, each.width), each.dtype, device=memory.device)
            for each in buffered
        }
        self.samples = [*buffered, *self._rare]
        self._row = dualk.zeros((), "int32", device=memory.device)
        self._downloaded = self._filled = self._last_step = 0

    def record_start(self) -> None:
        """Move on to the next row. At a step's start, nothing waits for that."""
        if self._buffers:
            ops.reset(self._row, 1, inc=True)

    def record_end(self) -> None:
        for samples, buffer in self._buffers.items():
            for probe in samples.places:
                signal = self._memory[self._signals[probe]]
                ops.copy(signal, samples.of(probe, buffer), dst_index=self._row)

    def longest_block(self, first: int, steps: int) -> int:
        """How many of some steps can run at once."""
        steps = min(steps, self._rows)
        for samples in self._rare:
            if (due := samples.are_due(first, steps)).any():
                steps = int(due.argmax()) + 1
        return steps

    def make_room(self, steps: int) -> None:
        if self._filled + steps > self._rows:
            self.download()
            self.rewind()

    def count(self, steps: int, last: int) -> None:
        """Take note of steps that have been replayed, up to step number `last`."""
        self._filled += steps
        self._last_step = last
        for samples in self._rare:
            if samples.are_due(last, 1):
                (probe,) = samples.places
                samples.blocks.append(self._sample(self._signals[probe]).reshape(1, -1))

    def download(self) -> None:
        if not (steps := self._filled - self._downloaded):
            return
        blocks = {}
        for samples, buffer in self._buffers.items():
            due = samples.are_due(self._last_step - steps + 1, steps)
            if due.any():
                rows = buffer[self._downloaded : self._filled].numpy()
                blocks[samples] = rows if due.all() else rows[due]
        self._downloaded = self._filled
        for samples, block in blocks.items():
            samples.blocks.append(block)

    def rewind(self) -> None:
        """Start again at the first row, and forget those that were not downloaded."""
        self._downloaded = self._filled = 0
        ops.reset(self._row, -1)

    def _sample(self, signal: Signal) -> np.ndarray:
        if not signal.sparse:
            return self._memory[signal].numpy()
        matrix, sample = self._memory.sparse[signal], np.empty(self._memory.items, object)
        sample.fill(matrix.scipy() if isinstance(matrix, dualk.Sparse) else matrix.numpy())
        return sample


class Data(SimulationData):
    """`Simulator.data`: what was built for each object, and each probe's samples."""

    def __init__(self, built: dict[Any, Any], probes: Probes, is_batched: bool):
        super().__init__(built)
        self.samples = probes.samples
        self.probes: Probes | None = probes
        """While the simulator is open, these may have more samples on the device."""
        self._is_batched = is_batched
        self._samples_of = {probe: each for each in self.samples for probe in each.places}

    def __getitem__(self, key: Any) -> Any:
        if key not in self._samples_of:
            return super().__getitem__(key)
        if self.probes:
            self.probes.download()
        values = self._samples_of[key].joined(key)
        values.flags.writeable = False
        return np.moveaxis(values, -1, 0) if self._is_batched else values

    def clear(self) -> None:
        """Forget all samples."""
        if self.probes:
            self.probes.download()
        for samples in self.samples:
            samples.clear()
