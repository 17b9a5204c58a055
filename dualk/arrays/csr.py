"""Sparse matrices on the host, in compressed sparse rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import starts_of_runs

LONGEST_AXIS = 2**31 - 1


class Csr(NamedTuple):
    """A matrix whose entries are sorted by row and then by column, with no repeats."""

    shape: tuple[int, int]
    starts: np.ndarray
    """The first entry of each row, and then the number of entries."""
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(
        cls, shape: tuple[int, int], rows: np.ndarray, columns: np.ndarray, values: np.ndarray
    ) -> Csr:
        """The matrix of some entries in any order. Repeats are added up in float64."""
        if max(shape) > LONGEST_AXIS:
            raise ValueError(f"the matrix has shape {shape}; the limit of an axis is 2^31 - 1")
        if not (rows.ndim == 1 and rows.shape == columns.shape == values.shape):
            raise ValueError("the matrix is malformed: its indices and values differ in number")
        for name, indices, length in ("row", rows, shape[0]), ("column", columns, shape[1]):
            if indices.dtype.kind not in "iu":
                raise ValueError(f"the matrix is malformed: its {name}s are {indices.dtype}")
            if indices.size and not 0 <= indices.min() <= indices.max() < length:
                stray = indices[(indices < 0) | (indices >= length)][0]
                raise ValueError(f"the matrix is malformed: shape {shape} has no {name} {stray}")
        is_along_a_row = (rows[1:] == rows[:-1]) & (columns[1:] > columns[:-1])
        if not (is_along_a_row | (rows[1:] > rows[:-1])).all():
            places = rows.astype(np.int64) * shape[1] + columns.astype(np.int64)
            order = np.argsort(places, kind="stable")
            firsts = np.flatnonzero(starts_of_runs(places[order]))
            values = values[order]
            if len(firsts) < len(order):
                with np.errstate(all="ignore"):
                    values = np.add.reduceat(values.astype(np.float64), firsts)
            rows, columns = rows[order[firsts]], columns[order[firsts]]
        starts = np.searchsorted(
            rows.astype(np.int32, copy=False), np.arange(shape[0], dtype=np.int32)
        )
        return cls(shape, np.append(starts, len(rows)), columns.astype(np.int32), values)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Csr:
        """The entries of a matrix in any of SciPy's formats, which is left as it is."""
        if len(matrix.shape) != 2:
            raise ValueError(f"a sparse matrix has two axes, and this has shape {matrix.shape}")
        if not _has_sound_structure(matrix):
            raise ValueError("the matrix is malformed: its index arrays do not fit together")
        try:
            entries = matrix.tocoo(copy=False)
        except ValueError as error:
            raise ValueError(f"the matrix is malformed: {error}") from None
        rows, columns = map(int, matrix.shape)
        return cls.of((rows, columns), entries.row, entries.col, entries.data)

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.starts))

    def __abs__(self) -> Csr:
        return self._replace(values=abs(self.values))

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        """The product in float64, to which the zeros of `x` add nothing."""
        values = self.values.astype(np.float64)
        product = np.zeros((self.shape[0], *x.shape[1:]))
        filled = np.flatnonzero(np.diff(self.starts))
        for column in np.ndindex(x.shape[1:]):
            factors = x[:, *column][self.columns].astype(np.float64)
            terms = np.multiply(values, factors, out=np.zeros(len(values)), where=factors != 0)
            product[filled, *column] = np.add.reduceat(terms, self.starts[filled])
        return product


def is_scipy_matrix(value: object) -> bool:
    """Whether it is one of SciPy's sparse arrays or matrices. This does not import SciPy."""
    return hasattr(value, "tocoo")


def _has_sound_structure(matrix: Any) -> bool:
    """Whether SciPy can convert it. Its compiled loops trust what is checked here."""
    if matrix.format == "lil":
        lengths = [[*map(len, lists)] for lists in (matrix.rows, matrix.data)]
        return len(matrix.rows) == matrix.shape[0] and lengths[0] == lengths[1]
    if matrix.format == "dia":
        return bool(matrix.data.ndim == 2 and matrix.offsets.shape == matrix.data.shape[:1])
    if matrix.format not in ("csr", "csc", "bsr"):
        return True
    lines = matrix.shape[matrix.format == "csc"] // getattr(matrix, "blocksize", (1,))[0]
    starts = matrix.indptr
    return bool(
        starts.shape == (lines + 1,)
        and starts[0] == 0
        and (starts[1:] >= starts[:-1]).all()
        and starts[-1] == len(matrix.indices) == len(matrix.data)
    )
