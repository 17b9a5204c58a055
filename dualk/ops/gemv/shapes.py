"""Whether the items of multi_gemv fit their terms, checked for all of them at once."""

from functools import lru_cache

import numpy as np

from dualk.arrays.layout import Layout
from dualk.arrays.sliced_ell import Packing
from dualk.arrays.terms import Terms

MOST_ELEMENTS = 1 << 40
"""Of all the terms' matrices. Tables grow with this, and broadcast views could reach any size."""


def columns_of(layout: Layout, table: np.ndarray, plain_rank: int, absent: int) -> list[np.ndarray]:
    """From shapes or strides, a column for each axis: the plain ones, then the minibatch's."""
    wide = np.full((len(layout), plain_rank + 1), absent)
    wide[:, max(plain_rank + 1 - table.shape[1], 0) :] = table[:, -plain_rank - 1 :]
    batched = layout.ranks > plain_rank
    plain = [np.where(batched, wide[:, axis], wide[:, axis + 1]) for axis in range(plain_rank)]
    return [*plain, np.where(batched, wide[:, -1], absent)]


def stored_elements(sizes: np.ndarray, packings: tuple[Packing | None, ...]) -> np.ndarray:
    """The sizes of the items of A, with the number of its entries for each sparse one."""
    if not packings:
        return sizes
    entries = np.array([each.entries if each else -1 for each in packings])
    return np.where(entries < 0, sizes, entries)


@lru_cache(maxsize=4)
def check_terms(
    A: Layout,
    x: Layout,
    terms: Terms,
    y: Layout | None,
    itemsize: int,
    packings: tuple[Packing | None, ...],
) -> Layout:
    """The outputs' layout, a new one if `y` is None, once every term is known to fit it."""
    for name, layout, rank in ("A", A, 2), ("x", x, 1), ("y", y, 1):
        if layout and (item := _first(~np.isin(layout.ranks, (rank, rank + 1)))) is not None:
            raise ValueError(
                f"{name}[{item}] has shape {layout.shape(item)}; "
                f"it must have rank {rank}, or {rank + 1} for a minibatch"
            )
    for name, layout, column in zip("yAx", (y, A, x), terms.table.T, strict=True):
        if layout is not None and (term := _first(column >= len(layout))) is not None:
            raise IndexError(
                f"terms[{term}] names {name}[{column[term]}], and {name} has {len(layout)} items"
            )
    i, a, j = terms.table.T
    rows, columns, matrix_batch = (axis[a] for axis in columns_of(A, A.shapes, 2, absent=-1))
    length, batch = (axis[j] for axis in columns_of(x, x.shapes, 1, absent=-1))
    misfit = (columns != length) | ((matrix_batch >= 0) & (matrix_batch != batch))
    if (term := _first(misfit)) is not None:
        raise ValueError(f"{_describe(A, x, terms, term)} is not a product of matching shapes")
    sizes = np.prod(columns_of(A, A.shapes, 2, absent=1)[:2], axis=0, dtype=float)
    if (elements := stored_elements(sizes, packings)[a].sum()) > MOST_ELEMENTS:
        raise ValueError(f"the terms' matrices have {elements:.3g} elements; the limit is 2^40")
    if y is None:
        y = _new_outputs(i, rows, batch, itemsize)
    y_rows, y_batch = (axis[i] for axis in columns_of(y, y.shapes, 1, absent=-1))
    if (term := _first((y_rows != rows) | (y_batch != batch))) is not None:
        target = f"y[{i[term]}] {y.shape(i[term])}"
        raise ValueError(f"{_describe(A, x, terms, term)} does not fit {target}")
    return y


def _new_outputs(outputs: np.ndarray, rows: np.ndarray, batch: np.ndarray, itemsize: int) -> Layout:
    named, first = np.unique(outputs, return_index=True)
    if (missing := _first(named != np.arange(len(named)))) is not None:
        raise ValueError(f"y[{missing}] has no term, so its shape is unknown; give y")
    rows, batch = rows[first], batch[first]
    shapes = np.where(batch >= 0, [rows, batch], [np.ones_like(rows), rows]).T
    return Layout.packed(1 + (batch >= 0), shapes, itemsize)


def broadcasts(source: Layout, target: Layout) -> bool:
    """Whether each item broadcasts to its counterpart."""
    if (source.ranks > target.ranks).any():
        return False
    trailing = target.shapes[:, -source.shapes.shape[1] :]
    return bool(((source.shapes == 1) | (source.shapes == trailing)).all())


def check_addends(y_in: Layout, y: Layout) -> None:
    if len(y_in) != len(y):
        raise ValueError(f"y_in has {len(y_in)} items, and y has {len(y)}")
    given, wanted = (columns_of(layout, layout.shapes, 1, absent=-1) for layout in (y_in, y))
    if (item := _first((y_in.ranks != y.ranks) | np.not_equal(given, wanted).any(0))) is not None:
        raise ValueError(f"y_in[{item}] {y_in.shape(item)} does not fit y[{item}] {y.shape(item)}")


def _describe(A: Layout, x: Layout, terms: Terms, term: int) -> str:
    _, a, j = terms.table[term]
    return f"term {term}, A[{a}] {A.shape(a)} @ x[{j}] {x.shape(j)},"


def _first(wrong: np.ndarray) -> int | None:
    return int(wrong.argmax()) if wrong.any() else None
