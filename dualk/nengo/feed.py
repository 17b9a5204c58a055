"""Values that the host works out for many steps ahead, and uploads in blocks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from nengo.exceptions import SimulationError
from nengo.utils.functions import function_name

import dualk
from dualk import Array, ops
from dualk.nengo.memory import Memory

_MOST_ROWS = 4096
_MOST_BYTES = 1 << 25
Draw = Callable[[Any], Any]
"""Gives a row for each of the next steps, from their times. A user's takes one time instead."""


class _Filling(NamedTuple):
    draw: Draw
    rows: np.ndarray
    is_checked: bool


def rows_for(row_bytes: int) -> int:
    """How many steps a buffer on the device holds."""
    return max(min(_MOST_ROWS, _MOST_BYTES // max(row_bytes, 1)), 1)


class Source(NamedTuple):
    """Values that do not depend on the model's state."""

    shape: tuple[int, ...]
    start: Callable[[Any, float], Draw] | None = None
    """Takes a random generator and dt, at each reset. An array that a user feeds has none."""
    is_shared: bool = True
    """Whether all items of a minibatch get the same values."""
    is_users: bool = False
    """Whether it runs a user's code, which may have effects of its own."""
    is_checked: bool = False
    """Whether its values must be finite, as those of a node's function."""
    is_index: bool = False
    """Whether its values are row numbers, which are integers and have no minibatch."""


class Feed:
    """A table on the device with a row for each step of a block, and columns for each source."""

    def __init__(self, sources: Mapping[Hashable, Source], memory: Memory):
        self._sources = sources
        self._memory = memory
        self._places: dict[Hashable, tuple[np.dtype, slice, tuple[int, ...]]] = {}
        widths: Counter[np.dtype] = Counter()
        for key, source in sources.items():
            dtype = np.dtype(np.int32) if source.is_index else memory.dtype
            shape = (*source.shape, 1 if source.is_shared else memory.items)
            start = widths[dtype]
            widths[dtype] += math.prod(shape)
            self._places[key] = dtype, slice(start, widths[dtype]), shape
        self.rows = rows_for(sum(dtype.itemsize * width for dtype, width in widths.items()))
        self._tables = {
            dtype: dualk.zeros((self.rows, width), dtype, device=memory.device)
            for dtype, width in widths.items()
        }
        self._row = dualk.zeros((), "int32", device=memory.device)

    def record_read(self, key: Hashable, into: Array, inc: bool = False) -> None:
        """Copy this step's values of a source."""
        columns = self._columns(key, self._tables)
        has_items = self._memory.batch and not self._sources[key].is_index
        ops.copy(columns if has_items else columns[..., 0], into, inc=inc, src_index=self._row)

    def record_end(self) -> None:
        """Move on to the next row. At a step's end, nothing waits for that."""
        if self._sources:
            ops.reset(self._row, 1, inc=True)

    def load(
        self, draws: Mapping[Hashable, Sequence[Draw]], times: np.ndarray
    ) -> tuple[int, Exception | None]:
        """Draw and upload a block. Gives its steps, and the error that cut it short, if one did."""
        if not self._sources:
            return len(times), None
        blocks = {d: np.empty((len(times), t.shape[1]), d) for d, t in self._tables.items()}
        users: list[_Filling] = []
        others: list[_Filling] = []
        for key in filter(self._sources.__contains__, draws):
            source, columns = self._sources[key], self._columns(key, blocks)
            for item, draw in enumerate(draws[key]):
                entry = _Filling(draw, columns[..., item], source.is_checked)
                (users if source.is_users else others).append(entry)
        steps, error = _call_in_turn(users, times.tolist())
        if steps:
            for draw, rows, _ in others:
                rows[:steps] = draw(times[:steps])
            for dtype, block in blocks.items():
                # A copy on the device repeats with no checks, and one from the host would not.
                uploaded = dualk.asarray(block[:steps], device=self._memory.device)
                ops.copy(uploaded, self._tables[dtype][:steps])
            ops.reset(self._row)
        return steps, error

    def _columns(self, key: Hashable, tables: Mapping[np.dtype, Any]) -> Any:
        dtype, columns, shape = self._places[key]
        return tables[dtype][:, columns].reshape(len(tables[dtype]), *shape)


def _call_in_turn(
    functions: Sequence[_Filling], times: list[float]
) -> tuple[int, Exception | None]:
    """Fill each function's rows. They take turns as in Nengo, since they may share state."""
    steps, error = len(times), None
    try:
        for step, time in enumerate(times if functions else ()):
            for function, rows, _ in functions:
                value = function(time)
                try:
                    rows[step] = value
                except (TypeError, ValueError) as cause:
                    wrong = f"a value {value!r} of invalid type {type(value)!r}"
                    raise _returned(function, wrong) from cause
    except Exception as raised:
        steps, error = step, raised
    for function, rows, is_checked in functions:
        if is_checked and not (is_finite := np.isfinite(rows[:steps])).all():
            steps, error = (
                int(np.argwhere(~is_finite)[0, 0]),
                _returned(function, "non-finite value"),
            )
    return steps, error


def _returned(function: Draw, what: str) -> Exception:
    """The error, in the words that Nengo's users know."""
    error: Exception = SimulationError(f"Function '{function_name(function)}' returned {what}")
    return error
