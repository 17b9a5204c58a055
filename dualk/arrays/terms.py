"""The table that says which products of `multi_gemv` add up to which output."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays.array import Named
from dualk.arrays.layout import Frozen


class Terms(Frozen, Named):
    """Rows of (output, matrix, vector). Make one with `dualk.terms`."""

    def __init__(self, table: np.ndarray):
        Frozen.__init__(self, table)
        Named.__init__(self)
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"<Terms: {len(self)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.table, dtype, copy=copy)

    def __reduce__(self) -> Any:
        # A token means nothing in another process.
        return terms, (self.table,)


def terms(rows: Any) -> Terms:
    """An immutable copy of a (T, 3) integer table, which repeated calls recognise at no cost."""
    if isinstance(rows, Terms):
        return rows
    try:
        table = np.asarray(rows)
    except ValueError:
        raise ValueError("terms must have three columns: output, matrix and vector") from None
    if table.shape in ((0,), (0, 3)):
        return Terms(np.empty((0, 3), np.int64))
    if table.dtype.kind not in "iu":
        raise TypeError(f"terms must be integers, not {table.dtype}")
    if table.ndim != 2 or table.shape[1] != 3:
        raise ValueError(f"terms must have shape (T, 3), not {table.shape}")
    table = table.astype(np.int64, order="C")
    if (negative := np.flatnonzero((table < 0).any(axis=1))).size:
        raise IndexError(f"terms[{negative[0]}] is {table[negative[0]].tolist()}: out of range")
    return Terms(table)
