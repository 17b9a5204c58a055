"""A multi_gemv problem as two tables: its outputs, and its products.

A column named after an operand, such as `a`, holds offsets. One such as `a_row` holds strides, and
`a_buffer` says which buffer it lies in. Offsets and strides count elements.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import numpy as np

from dualk.arrays.layout import Layout
from dualk.ops.gemv.problem import Problem
from dualk.ops.gemv.shapes import columns_of

PARTIAL = -1
"""The number of an output that is a partial sum in scratch space."""


class Outputs(NamedTuple):
    """A table of outputs, each of `rows` by `batch` elements."""

    number: np.ndarray
    """Picks alpha, beta and gamma."""
    rows: np.ndarray
    batch: np.ndarray
    y: np.ndarray
    y_row: np.ndarray
    y_batch: np.ndarray
    y_buffer: np.ndarray
    y_in: np.ndarray
    y_in_row: np.ndarray
    y_in_batch: np.ndarray
    y_in_buffer: np.ndarray


class Products(NamedTuple):
    """A table of products, each of a matrix with `columns` columns."""

    output: np.ndarray
    """A row of the outputs."""
    columns: np.ndarray
    a: np.ndarray
    a_row: np.ndarray
    a_column: np.ndarray
    a_batch: np.ndarray
    a_buffer: np.ndarray
    x: np.ndarray
    x_column: np.ndarray
    x_batch: np.ndarray
    x_buffer: np.ndarray


Rows = TypeVar("Rows", Outputs, Products)


def take(table: Rows, rows: np.ndarray) -> Rows:
    return type(table)(*(column[rows] for column in table))


def sparse_term(a_buffer: np.ndarray) -> np.ndarray:
    """The term of a sparse product, from the negative number that it has for a buffer; and back."""
    return ~a_buffer


def tabulate_problem(problem: Problem) -> tuple[Outputs, Products]:
    """The outputs that are not empty, each with at least one product."""
    A, x, y = problem.A, problem.x, problem.y
    sizes = columns_of(y, y.shapes, 1, absent=1)
    outputs = Outputs(np.arange(len(y)), *sizes, *_places(y, 1), *_places(problem.y_in, 1))
    i, a, j = problem.terms.table.T
    products = Products._make(
        [
            i,
            columns_of(x, x.shapes, 1, absent=1)[0][j],
            *(column[a] for column in _places(A, 2)),
            *(column[j] for column in _places(x, 1)),
        ]
    )
    if problem.packings:
        # With a buffer of its own and one column, a sparse product becomes one whole sum.
        is_sparse = np.array([each is not None for each in problem.packings])[a]
        products.a_buffer[is_sparse] = sparse_term(np.flatnonzero(is_sparse))
        products.columns[is_sparse & (products.columns > 0)] = 1
    filled = y.sizes > 0
    if not (useful := filled[i] & (products.columns > 0)).all():
        products = take(products, useful)
    # An output with no term still gets its beta and gamma, from a product of no columns.
    if len(bare := np.flatnonzero(filled & (np.bincount(products.output, minlength=len(y)) == 0))):
        padded = (np.pad(column, (0, len(bare))) for column in products[1:])
        products = Products(np.concatenate([products.output, bare]), *padded)
    return outputs, products


def _places(layout: Layout, plain_rank: int) -> list[np.ndarray]:
    """Offsets, strides and buffers. An axis that has one element or is absent has stride 0."""
    strides = columns_of(layout, layout.strides * (layout.shapes > 1), plain_rank, absent=0)
    return [layout.offsets, *strides, layout.buffers]
