"""The merge rule of multi_gemv. Calls that add to one output become terms of its sum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dualk import operators
from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import ArrayLayout, Layout, as_items
from dualk.arrays.overlap import overlaps
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse
from dualk.arrays.terms import Terms
from dualk.dispatch.calls import Call
from dualk.dispatch.merging import (
    MOST_ITEMS,
    Merging,
    Part,
    gathered,
    is_input,
    is_output,
    plain_scalar,
)
from dualk.dispatch.staging import Stage
from dualk.fusion.statements import ProductInputs, Statement, product_of
from dualk.ops.gemv.problem import COEFFICIENTS, Problem, prepare
from dualk.runtime.device import Device

_MOST_ELEMENTS = 1 << 23
"""A larger matrix takes much longer than a launch."""
_ONE_TERM = Terms(np.zeros((1, 3), np.int64))
_PLAIN_SUM = {
    dtype: (dtype.type(1).tobytes(), dtype.type(0).tobytes())
    for dtype in dtypes.FLOATS
    if dtype not in dtypes.NARROW_FLOATS
}
"""The beta and gamma of a call that only adds. Narrow sums are rounded at each call instead."""


class _Output(NamedTuple):
    y: Array
    y_in: Array | None
    coefficients: tuple[Any, ...]
    """Each is bytes or an Array."""
    products: tuple[tuple[Array | Sparse, Array], ...]


class _Kind(NamedTuple):
    dtype: np.dtype
    has_y_in: bool
    coefficient_types: tuple[type, ...]
    """A merged coefficient is all numbers, or all on the device."""
    has_sparse: bool
    """Sparse products have launches of their own, and would add one to a sum of dense ones."""

    def combine(self, stage: Stage, items: Sequence[_Output]) -> Call:
        if len(items) == 1 and not self.has_sparse and (call := _alone(items[0])):
            return call
        items, addends, sums = _with_safe_sums(stage, items)
        numbers: dict[int, int] = {}
        firsts: list[_Output] = []
        matrices: dict[Any, int] = {}
        vectors: dict[Array, int] = {}
        table = []
        for item in items:
            number = numbers.setdefault(item.y.pointer.address, len(firsts))
            if number == len(firsts):
                firsts.append(item)
            for A, x in item.products:
                a, j = matrices.setdefault(A, len(matrices)), vectors.setdefault(x, len(vectors))
                table.append((number, a, j))
        y, y_in, coefficients, _ = zip(*firsts, strict=True)
        columns = zip(COEFFICIENTS, zip(*coefficients, strict=True), strict=True)
        call = prepare(
            stage,
            A=[*matrices] if self.has_sparse else Ragged.from_views(matrices),
            x=Ragged.from_views(vectors),
            y=Ragged.from_views(y),
            terms=Terms(np.array(table, np.int64)),
            y_in=Ragged.from_views(y_in) if self.has_y_in else None,
            **{name: gathered(values, self.dtype) for name, values in columns},
        )
        add = partial(operators.get().copy, addends, sums, inc=True)
        return call._replace(then=add) if addends else call

    def statements(self, item: _Output) -> list[Statement | None]:
        """One for each term of the output's sum."""
        if self.has_sparse:
            return []
        y, y_in, coefficients, products = item
        one, zero = self.dtype.type(1), self.dtype.type(0)
        alpha, beta, gamma = (
            np.frombuffer(each, self.dtype)[0] if type(each) is bytes else each
            for each in coefficients
        )
        addend = y if y_in is None else y_in
        first = beta, gamma, addend if type(beta) is Array or beta else zero
        return [
            product_of(ProductInputs(A, x, alpha, *((one, zero, y) if term else first)), y)
            for term, (A, x) in enumerate(products)
        ]


def _with_safe_sums(
    stage: Stage, items: Sequence[_Output]
) -> tuple[list[_Output], list[Array], list[Array]]:
    """The items, with new outputs for those that cannot join a sum; and what to add where after.

    An output's terms are summed before they are scaled. So they need one alpha, and a small one
    would let their sum overflow where the calls do not.
    """
    alphas: dict[int, Any] = {}
    safe, apart = [*items], []
    for index, (y, _, (alpha, *_), _) in enumerate(items):
        if y.pointer.address not in alphas:
            alphas[y.pointer.address] = alpha
        elif not (
            type(alpha) is bytes
            and alpha == alphas[y.pointer.address]
            and _is_large(alpha, y.dtype)
        ):
            apart.append(index)
    sums = [items[index].y for index in apart]
    addends = [*stage.temporary(Ragged.from_views(sums))] if sums else []
    for index, addend in zip(apart, addends, strict=True):
        zero = bytes(addend.dtype.itemsize)
        coefficients = items[index].coefficients[0], zero, zero
        safe[index] = items[index]._replace(y=addend, coefficients=coefficients)
    return safe, addends, sums


@lru_cache(maxsize=64)
def _is_large(alpha: bytes, dtype: np.dtype) -> bool:
    return bool(abs(np.frombuffer(alpha, dtype)[0]) >= 1)


def _alone(output: _Output) -> Call | None:
    """The call for one plain product, in a twentieth of `prepare`'s time: a chain has thousands."""
    y, y_in, coefficients, products = output
    if y_in is not None or len(products) > 1 or Array in map(type, coefficients):
        return None
    A: Any
    ((A, x),) = products
    if overlaps(A, y) or overlaps(x, y):
        return None
    matrices, vectors, outputs = map(_as_item, (A, x, y))
    layouts = matrices.layout, vectors.layout, outputs.layout, outputs.layout
    problem = Problem(y.dtype, *layouts, _ONE_TERM, (None, None, None), aliased=False)
    scalars = np.frombuffer(b"".join(coefficients), y.dtype)
    operands = {"A": matrices, "x": vectors, "y": outputs, "y_in": outputs, "terms": _ONE_TERM}
    values = dict(zip(COEFFICIENTS, scalars, strict=True))
    return Call(problem, {**operands, **values, "y_shape": y.shape, "sparse": ()}, y)


def _as_item(array: Array) -> Ragged:
    view = array.layout
    layout, base = _item_layout(view), array.pointer.moved(-view.misalignment * view.dtype.itemsize)
    return Ragged(array.device, view.dtype, layout, (base,), [array.block], layout.buffers)


@lru_cache(maxsize=4096)
def _item_layout(view: ArrayLayout) -> Layout:
    return as_items(view, 1)


def _part(outputs: tuple[_Output, ...]) -> Part | None:
    y, y_in, coefficients, _ = outputs[0]
    reads: list[Array] = []
    has_sparse = False
    adds, plain_sum = y_in is None, _PLAIN_SUM.get(y.dtype)
    for output in outputs:
        adds = adds and output.coefficients[1:] == plain_sum
        for A, x in output.products:
            if (A.nnz if isinstance(A, Sparse) else A.size) > _MOST_ELEMENTS:
                return None
            has_sparse |= isinstance(A, Sparse)
            reads += (x,) if isinstance(A, Sparse) else (A, x)
        reads += [each for each in (output.y_in, *output.coefficients) if type(each) is Array]
    kind = _Kind(y.dtype, y_in is not None, tuple(map(type, coefficients)), has_sparse)
    return Part(kind, outputs, reads, [each.y for each in outputs], adds)


def _describe(call: Call) -> Part | None:
    given = call.arguments
    y, y_in, table, sparse = given["y"], given["y_in"], given["terms"].table, given["sparse"]
    if max(len(y), len(table)) > MOST_ITEMS:
        return None
    products: list[list[tuple[Array | Sparse, Array]]] = [[] for _ in range(len(y))]
    for i, a, j in table.tolist():
        products[i].append(((sparse and sparse[a]) or given["A"][a], given["x"][j]))
    values = [given[name] for name in COEFFICIENTS]
    outputs = tuple(
        _Output(
            y[i],
            None if y_in is y else y_in[i],
            tuple(value[i] if isinstance(value, Array) else value.tobytes() for value in values),
            tuple(products[i]),
        )
        for i in np.flatnonzero(y.layout.sizes).tolist()
    )
    return _part(outputs) if any(output.products for output in outputs) else None


def _recognise(
    device: Device, A: Any, x: Any, y: Any, terms: Any, y_in: Any, **given: Any
) -> Part | None:
    """One matrix, times a vector or a minibatch."""
    if (
        terms is not None
        or type(A) not in (Array, Sparse)
        or (dtype := A.dtype) not in dtypes.FLOATS
    ):
        return None
    if A.device is not device or len(A.shape) != 2 or 0 in A.shape:
        return None
    if not is_input(x, device, dtype):
        return None
    if x.ndim > 2 or x.shape[:1] != A.shape[1:] or 0 in x.shape:
        return None
    shape = A.shape[:1] + x.shape[1:]
    if y_in is not None and not (is_input(y_in, device, dtype) and y_in.shape == shape):
        return None
    coefficients = tuple([plain_scalar(given[name], device, dtype) for name in COEFFICIENTS])
    if None in coefficients:
        return None
    beta = given["beta"]
    if y is None and (y_in is not None or (type(beta) is not Array and beta == 0)):
        y = Array.allocate(device, shape, dtype)
    if not (is_output(y, device) and y.shape == shape and y.dtype == dtype):
        return None
    return _part((_Output(y, None if y_in is y else y_in, coefficients, ((A, x),)),))


MERGING = Merging(_recognise, _describe)
