"""`Simulator.signals`: NumPy arrays that follow the device's state, and change it."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from nengo.builder import Signal
from nengo.builder.signal import SignalDict


class _HostCopy:
    """The host's copy of a base signal, which a user may hold and write to."""

    def __init__(self, values: np.ndarray):
        self.values = np.array(values, order="C")
        self._agreed = self.values.tobytes()
        self._lent: Callable[[], np.ndarray | None] = lambda: None

    @property
    def is_held(self) -> bool:
        return self._lent() is not None

    def lend(self) -> np.ndarray:
        """A vector that all views of it keep alive: they cannot see past its memoryview."""
        if (lent := self._lent()) is None:
            lent = np.frombuffer(self.values.reshape(-1).data, self.values.dtype)
            self._lent = weakref.ref(lent)
        return lent

    def settle(self) -> bool:
        """Take the values to be the device's too, and say whether they had changed."""
        agreed, self._agreed = self._agreed, self.values.tobytes()
        return agreed != self._agreed


class Signals(Mapping[Signal, Any]):
    """Each signal's values, as in Nengo's `SignalDict`.

    What is written to an array reaches the device before the next step, and an array that is still
    held after a step gets the new values.
    """

    def __init__(
        self,
        initial: SignalDict,
        read: Callable[[Signal], np.ndarray],
        write: Callable[[Signal, np.ndarray], None],
    ):
        self._initial = initial
        self._read = read
        self._write = write
        self._copies: dict[Signal, _HostCopy] = {}

    def __iter__(self) -> Iterator[Signal]:
        yield from self._initial

    def __len__(self) -> int:
        return len(self._initial)

    def __contains__(self, signal: object) -> bool:
        return signal in self._initial

    def __getitem__(self, signal: Signal) -> Any:
        if not isinstance(signal, Signal) or signal.base not in self._initial:
            raise KeyError(signal)
        base = signal.base
        if base not in self._copies:
            self._copies[base] = _HostCopy(self._read(base))
        values, lent = self._copies[base].values, self._copies[base].lend()
        if base.sparse:
            entries, matrix = lent.reshape(values.shape), self._initial[base]
            entries.flags.writeable = False
            if isinstance(matrix, np.ndarray):
                return entries
            matrix = copy.copy(matrix)
            matrix.data = entries
            return matrix
        items = values.ndim - base.ndim
        shape = values.shape[:items] + signal.shape
        strides = values.strides[:items] + tuple(n * lent.itemsize for n in signal.elemstrides)
        view = np.ndarray(shape, lent.dtype, lent, signal.elemoffset * lent.itemsize, strides)
        view.flags.writeable = not signal.readonly
        return view

    def __setitem__(self, signal: Signal, values: Any) -> None:
        self[signal][...] = values

    def reset(self, signal: Signal) -> None:
        """Give a signal its initial value, unless it is read-only."""
        if not signal.readonly:
            self[signal] = signal.initial_value

    def upload(self) -> None:
        """Pass on what was written, and forget the arrays that nobody holds."""
        for base, host_copy in [*self._copies.items()]:
            if host_copy.settle():
                self._write(base, host_copy.values)
            if not host_copy.is_held:
                del self._copies[base]

    def download(self) -> None:
        """Bring the arrays that are still held up to date."""
        for base, host_copy in self._copies.items():
            if not base.readonly:
                host_copy.values[...] = self._read(base)
                host_copy.settle()
