"""The checks of multi_gemv, and the problem that they leave."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import Layout, Shape
from dualk.arrays.overlap import identical, overlaps
from dualk.arrays.ragged import Ragged
from dualk.arrays.sliced_ell import Packing
from dualk.arrays.terms import Terms
from dualk.arrays.terms import terms as to_terms
from dualk.dispatch.arguments import is_many
from dualk.dispatch.calls import Call
from dualk.dispatch.staging import Stage
from dualk.ops.gemv.matrices import with_placeholders
from dualk.ops.gemv.shapes import broadcasts, check_addends, check_terms

COEFFICIENTS = ("alpha", "beta", "gamma")


class Problem(NamedTuple):
    dtype: np.dtype
    A: Layout
    x: Layout
    y: Layout
    y_in: Layout
    terms: Terms
    coefficient_strides: tuple[int | None, ...]
    """None for one that is a scalar argument."""
    aliased: bool
    """Whether y overlaps A or x, so that all products must be done before any is written."""
    packings: tuple[Packing | None, ...] = ()
    """If A has sparse items: each one's packing, and None for the dense ones."""


def prepare(
    stage: Stage, A: Any, x: Any, y: Any, terms: Any, y_in: Any, **coefficients: Any
) -> Call:
    A, sparse = with_placeholders(stage, A)
    packings = tuple(each.packing if each else None for each in sparse)
    matrices, vectors, form = _factors(stage, A, x)
    result, outputs = _outputs(stage, y, form)
    addends = None if y_in is None else _addends(stage, y_in, form)
    dtype = _common_dtype(A=matrices, x=vectors, y=outputs, y_in=addends.items if addends else None)
    table = _terms(stage.read_now(terms), matrices, vectors, outputs, form)
    given = None if outputs is None else outputs.layout
    shapes = check_terms(matrices.layout, vectors.layout, table, given, dtype.itemsize, packings)
    if outputs is None:
        result, outputs = _allocate(stage, shapes, dtype, form)
    values = {
        name: stage.coefficient(name, coefficients[name], dtype, len(outputs))
        for name in COEFFICIENTS
    }
    if y is None and y_in is None and _may_be_nonzero(coefficients["beta"]):
        raise ValueError("beta must be 0 when there is neither y nor y_in")
    previous = outputs if addends is None else _fitted(addends, outputs.layout)
    if not identical(previous, outputs):
        previous = stage.clear_of(previous, outputs)
    values = {name: stage.clear_of(value, outputs) for name, value in values.items()}
    problem = Problem(
        dtype,
        matrices.layout,
        vectors.layout,
        outputs.layout,
        previous.layout,
        table,
        tuple(v.layout.strides[0] if isinstance(v, Array) else None for v in values.values()),
        aliased=overlaps(matrices, outputs) or overlaps(vectors, outputs),
        packings=packings,
    )
    operands = {"A": matrices, "x": vectors, "y": outputs, "y_in": previous, "terms": table}
    y_shape = result.shape if isinstance(result, Array) else None
    arguments = {**operands, **values, "y_shape": y_shape, "sparse": sparse}
    return Call(problem if outputs.layout.sizes.any() else None, arguments, result)


class _Form(NamedTuple):
    """How the operands were given, which decides how plain arrays are read."""

    many: bool
    """A is a Ragged or a list."""
    stacked: bool
    """A is an array of equal items."""
    shared_x: bool
    """x is one array, for every item."""
    item_rank: int
    """Of x: 1, or 2 for a minibatch."""
    product_shape: Shape | None
    """Of every output, where A is an array and the items of x are alike."""


def _factors(stage: Stage, A: Any, x: Any) -> tuple[Ragged, Ragged, _Form]:
    many, stacked, shared_x, rows = is_many(A), False, False, None
    if many:
        matrices = stage.inputs("A", A)
    else:
        array = stage.input("A", A)
        if not 2 <= array.ndim <= 4:
            raise ValueError(f"A must be a matrix or a stack of them, and has shape {array.shape}")
        stacked = array.ndim > 2
        matrices, rows = _items(array, stacked), array.shape[stacked]
    if is_many(x):
        vectors = stage.inputs("x", x)
        x_shape = vectors.layout.common_shape
    else:
        array = stage.input("x", x)
        shared_x = not stacked or array.ndim < 2
        vectors, x_shape = _items(array, not shared_x), array.shape[not shared_x :]
    item_rank = int(vectors.layout.ranks.max(initial=1)) if x_shape is None else len(x_shape)
    product_shape = None if rows is None or x_shape is None else (rows, *x_shape[1:])
    return matrices, vectors, _Form(many, stacked, shared_x, item_rank, product_shape)


def _items(array: Array, is_stack: bool) -> Ragged:
    return Ragged.from_stack(array) if is_stack else Ragged.from_views([array])


def _outputs(stage: Stage, y: Any, form: _Form) -> tuple[Any, Ragged | None]:
    if y is None:
        return None, None
    if is_many(y):
        items = stage.outputs("y", y)
        return items, items
    array = stage.output("y", y)
    return array, _items(array, array.ndim > form.item_rank)


class _Addends(NamedTuple):
    items: Ragged
    is_shared: bool
    """Whether it is one array, which broadcasts to every output."""


def _addends(stage: Stage, y_in: Any, form: _Form) -> _Addends:
    if is_many(y_in):
        return _Addends(stage.inputs("y_in", y_in), is_shared=False)
    array = stage.input("y_in", y_in)
    is_stack = array.ndim > form.item_rank
    return _Addends(_items(array, is_stack), is_shared=not is_stack)


def _fitted(addends: _Addends, y: Layout) -> Ragged:
    items = addends.items
    if addends.is_shared:
        items = items.take(np.zeros(len(y), np.int64))
        if len(y) and broadcasts(items.layout, y):
            items = items.broadcast_to(y.ranks, y.shapes)
    check_addends(items.layout, y)
    return items


def _may_be_nonzero(beta: Any) -> bool:
    values = beta if isinstance(beta, list | tuple) else [beta]
    return any(isinstance(value, Array | Ragged) or np.any(value) for value in values)


def _terms(given: Any, A: Ragged, x: Ragged, y: Ragged | None, form: _Form) -> Terms:
    if given is not None:
        return to_terms(given)
    table = _default_terms(len(A), len(x), form)
    if y is not None and len(y) != len(table):
        raise ValueError(f"y has {len(y)} items, and A has {len(table)}")
    return table


def _allocate(stage: Stage, layout: Layout, dtype: np.dtype, form: _Form) -> tuple[Any, Ragged]:
    if form.product_shape is None:
        items = stage.empty_items(layout, dtype)
        return items, items
    is_stack = form.stacked or len(layout) != 1
    array = stage.empty((len(layout),) * is_stack + form.product_shape, dtype)
    return array, _items(array, is_stack)


def _common_dtype(**operands: Ragged | None) -> np.dtype:
    # An empty list has no dtype of its own.
    filled = {name: items for name, items in operands.items() if items}
    return dtypes.common_float(filled or {"A": operands["A"]})


@lru_cache(maxsize=4)
def _default_terms(matrices: int, vectors: int, form: _Form) -> Terms:
    shared_a = not (form.many or form.stacked)
    if matrices != vectors and not shared_a and not form.shared_x:
        raise ValueError(f"A has {matrices} items, and x has {vectors}")
    positions = np.arange(vectors if shared_a else matrices)
    return Terms(positions[:, None] * np.array([1, not shared_a, not form.shared_x]))
