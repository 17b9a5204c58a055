"""Where a model's signals lie on the device."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
from nengo.builder import Signal
from numpy.typing import DTypeLike

import dualk
from dualk import Array, Device, Sparse, ops

_ALIGNMENT = 16
_MOST_THIN_COLUMNS = 32
"""A tall matrix of up to this many columns is stored by columns, so that threads read in step."""


class _Section(NamedTuple):
    """Like signals, which lie side by side and are set in one call."""

    array: Array
    """It has a column for each item of the minibatch, or one that they share."""
    starts: dict[Signal, int]
    is_constant: bool


class Memory:
    """The signals on the device, cut from few allocations. A minibatch is their last axis.

    The bases that are `varying` have a value for each item. The items share the others.
    """

    def __init__(
        self,
        device: Device,
        dtype: np.dtype,
        minibatch_size: int | None,
        signals: Collection[Signal],
        varying: Collection[Signal],
    ):
        self.device = device
        self.dtype = dtype
        self.batch = () if minibatch_size is None else (minibatch_size,)
        self.items = minibatch_size or 1
        self.varying = varying
        self.sparse: dict[Signal, Sparse | Array] = {}
        self.hidden: dict[Hashable, Array] = {}
        """The state that device forms keep beside Nengo's signals."""
        self._viewed = {signal.base for signal in signals if signal.is_view}
        self._sections: list[_Section] = []
        self._places: dict[Signal, tuple[Array, int]] = {}
        self._views: dict[Signal, Array] = {}
        bases = [base for base in dict.fromkeys(s.base for s in signals) if not base.sparse]
        for group in self._allocations(sorted(bases, key=self._kind)):
            self._allocate(group)
        for section in self._sections:
            if section.is_constant:
                self._fill(section)

    def __contains__(self, base: Signal) -> bool:
        return base in self._places or base in self.sparse

    def __getitem__(self, signal: Signal) -> Array:
        """A signal's array, with the minibatch's axis if there is one."""
        array = self.stored(signal)
        if not self.batch or signal.base in self.varying:
            return array
        return array.restrided(array.shape + self.batch, (*array.strides, 0))

    def stored(self, signal: Signal) -> Array:
        """A signal's array, with the minibatch's axis only if its items differ."""
        if signal not in self._views:
            self._views[signal] = self._view(signal)
        return self._views[signal]

    def flat(self, signal: Signal) -> Array:
        """A signal's array as a vector, or a minibatch of them."""
        return self[signal] if signal.ndim == 1 else self[signal].reshape(signal.size, *self.batch)

    def scratch(self, shape: Sequence[int]) -> Array:
        """A new array of floats, with the minibatch's axis after `shape`."""
        return dualk.zeros((*shape, *self.batch), self.dtype, device=self.device)

    def state(self, key: Hashable, shape: Sequence[int], dtype: DTypeLike | None = None) -> Array:
        """An array that lasts from step to step, starts as zeros, and is pickled."""
        if key not in self.hidden:
            self.hidden[key] = dualk.zeros(shape, dtype or self.dtype, device=self.device)
        return self.hidden[key]

    def constant(self, values: Any) -> Array:
        """Floats from the host, which broadcast over the minibatch."""
        array = dualk.asarray(np.ascontiguousarray(values, self.dtype), device=self.device)
        return array[..., None] if self.batch else array

    def set_sparse(self, base: Signal, matrix: Any) -> None:
        """Upload a sparse signal's matrix, which Nengo makes dense where it lacks SciPy."""
        upload: Any = dualk.asarray if isinstance(matrix, np.ndarray) else dualk.sparse
        self.sparse[base] = upload(matrix, self.dtype, device=self.device)

    def dtype_of(self, signal: Signal) -> np.dtype:
        return self.dtype if signal.dtype.kind == "f" else signal.dtype

    def is_constant(self, base: Signal) -> bool:
        return base.readonly and base not in self.varying

    def read(self, base: Signal) -> np.ndarray:
        """A signal's values. If a minibatch's items differ, they are the first axis."""
        values = self.stored(base).numpy()
        return np.moveaxis(values, -1, 0) if self.batch and base in self.varying else values

    def write(self, base: Signal, values: np.ndarray) -> None:
        """The reverse of `read`."""
        is_batched = self.batch and base in self.varying
        ops.copy(np.moveaxis(values, 0, -1) if is_batched else values, self.stored(base))

    def reset(self) -> None:
        """Give all but the constants their initial values."""
        for section in self._sections:
            if not section.is_constant:
                self._fill(section)
        for array in self.hidden.values():
            ops.reset(array)

    def _kind(self, base: Signal) -> tuple[str, bool, bool]:
        return self.dtype_of(base).str, self.is_constant(base), base in self.varying

    def _columns(self, base: Signal) -> int:
        return self.items if base in self.varying else 1

    def _rows(self, base: Signal) -> int:
        """Its size, and the padding that aligns the next signal."""
        return int(base.size + -base.size % (_ALIGNMENT // self.dtype_of(base).itemsize))

    def _allocations(self, bases: list[Signal]) -> Iterator[list[Signal]]:
        """The bases, in as few groups of one dtype as the device can allocate."""
        for dtype, alike in groupby(bases, self.dtype_of):
            group: list[Signal] = []
            total = 0
            for base in alike:
                nbytes = self._rows(base) * self._columns(base) * dtype.itemsize
                if group and total + nbytes > self.device.max_allocation:
                    yield group
                    group, total = [], 0
                group.append(base)
                total += nbytes
            yield group

    def _allocate(self, bases: list[Signal]) -> None:
        size = sum(self._rows(base) * self._columns(base) for base in bases)
        rest = dualk.empty(size, self.dtype_of(bases[0]), device=self.device)
        for (_, is_constant, _), group in groupby(bases, self._kind):
            alike = [*group]
            *starts, rows = accumulate(map(self._rows, alike), initial=0)
            columns = self._columns(alike[0])
            array, rest = rest[: rows * columns].reshape(rows, columns), rest[rows * columns :]
            section = _Section(array, dict(zip(alike, starts, strict=True)), is_constant)
            self._sections.append(section)
            self._places |= {base: (array, start) for base, start in section.starts.items()}

    def _fill(self, section: _Section) -> None:
        image = np.zeros(len(section.array), section.array.dtype)
        for base, start in section.starts.items():
            values = base.initial_value.T if self._is_by_columns(base) else base.initial_value
            image[start : start + base.size] = values.ravel()
        ops.copy(image[:, None], section.array)

    def _is_by_columns(self, base: Signal) -> bool:
        if base.ndim != 2 or base in self.varying or base in self._viewed:
            return False
        return bool(base.shape[1] < base.shape[0] and base.shape[1] <= _MOST_THIN_COLUMNS)

    def _view(self, signal: Signal) -> Array:
        base = signal.base
        array, start = self._places[base]
        itemsize = array.dtype.itemsize
        element = array.shape[1] * itemsize
        steps = (1, base.shape[0]) if self._is_by_columns(base) else signal.elemstrides
        shape, strides = signal.shape, [step * element for step in steps]
        if self.batch and base in self.varying:
            shape, strides = shape + self.batch, [*strides, itemsize]
        return array.restrided(shape, strides, (start + signal.elemoffset) * element)
