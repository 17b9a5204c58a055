"""Operands for samples: views into a few guarded arenas, which tests mirror on a device."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dualk.arrays.dtypes import FLOATS
from dualk.runtime.memory import ALIGNMENT

POISON = 0xFF
"""A NaN in every float type."""
_ARENA_BYTES = 256 << 20


class Sampler:
    """Makes the arrays that go to the device. A sample's other ndarrays stay on the host."""

    def __init__(self, dtype: DTypeLike, seed: int = 0):
        self.dtype = np.dtype(dtype)
        self.rng = np.random.default_rng(seed)
        self._arenas: list[np.ndarray] = []
        self._used: list[int] = []
        self.new_buffer()

    @property
    def arenas(self) -> list[np.ndarray]:
        """The bytes of all arrays, with poison before, between and after them."""
        return [arena[:used] for arena, used in zip(self._arenas, self._used, strict=True)]

    def new_buffer(self) -> Sampler:
        """Put the arrays that follow in another buffer."""
        memory = np.empty(_ARENA_BYTES, np.uint8)
        self._arenas.append(memory[-memory.ctypes.data % ALIGNMENT :])
        self._arenas[-1][:ALIGNMENT] = POISON
        self._used.append(ALIGNMENT)
        return self

    def poisoned(self, *shape: int, dtype: DTypeLike | None = None, offset: int = 0) -> np.ndarray:
        """An output that must be written in full and never read; `offset` misaligns it."""
        dtype = np.dtype(self.dtype if dtype is None else dtype)
        arena, used = self._arenas[-1], self._used[-1]
        start = used + offset * dtype.itemsize
        end = start + math.prod(shape) * dtype.itemsize
        if end + 2 * ALIGNMENT > len(arena):
            raise MemoryError(f"a sampler's buffer holds {_ARENA_BYTES >> 20} MiB, and is full")
        self._used[-1] = (end // ALIGNMENT + 2) * ALIGNMENT
        arena[used : self._used[-1]] = POISON
        return np.ndarray(shape, dtype, arena.data, start)

    def random(self, *shape: int, dtype: DTypeLike | None = None, offset: int = 0) -> np.ndarray:
        """Normal floats, or integers and booleans over their whole range."""
        array = self.poisoned(*shape, dtype=dtype, offset=offset)
        if array.dtype in FLOATS:
            array[...] = self.rng.standard_normal(shape)
        elif array.dtype.kind == "b":
            array[...] = self.rng.random(shape) < 0.5
        else:
            limits = np.iinfo(array.dtype)
            array[...] = self.rng.integers(
                limits.min, limits.max, shape, array.dtype, endpoint=True
            )
        return array

    def exactly(self, values: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
        """An array of the given values."""
        array = self.poisoned(*np.shape(values), dtype=dtype)
        array[...] = values
        return array
