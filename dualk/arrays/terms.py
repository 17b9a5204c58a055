"""The table that says which products of `multi_gemv` add up to which output."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays.hints import ArrayLike
from dualk.arrays.layout import Frozen


class Terms(Frozen):
    """A table of (output, matrix, vector) for `multi_gemv`. Make one with `dualk.terms`."""

    def __init__(self, table: np.ndarray):
        super().__init__(table)
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"<Terms: {len(self)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.table, dtype, copy=copy)

    def __reduce__(self) -> Any:
        return terms, (self.table,)


def terms(rows: ArrayLike) -> Terms:
    """An immutable table of terms for `ops.multi_gemv`, which repeated calls know at no cost.

    Parameters
    ----------
    rows : array_like of int, shape (T, 3)
        Each row `(i, a, j)` adds `A[a] @ x[j]` to `y[i]`.

    Examples
    --------
    >>> both_into_one = dualk.terms([(0, 0, 0), (0, 1, 1)])
    """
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
