"""Calls of multi_gemv and matmul."""

import math

import numpy as np
import scipy.sparse

import dualk
from dualk.ops.convolution.layer import (
    PRECISIONS,
)
from tests.fuzz.calls.common import (
    float_dtype,
    item_count,
)


def multi_gemv(draw):
    dtype = float_dtype(draw)
    batch = draw.compiled("batch", (), (), (), (1,), (3,), (4,), (7,), (16,), (33,))
    budget = 4 * draw.budget / math.prod(batch)
    draw_operands = _stack_of_products if draw.chance(0.2) else _list_of_products
    arguments, shapes = draw_operands(draw, dtype, batch, budget)
    beta = draw.coefficient(dtype, len(shapes), usual=draw.pick(0, 1))
    is_read = not np.isscalar(beta) or beta != 0
    if draw.chance(0.2):
        arguments["y_in"], is_read = [draw.input(shape, dtype) for shape in shapes], False
    if is_read or "terms" in arguments or draw.chance(0.6):
        values = "any" if is_read else None
        if len(set(shapes)) == 1 and draw.chance(0.5):
            arguments["y"] = draw.output((len(shapes), *shapes[0]), dtype, values=values)
        else:
            arguments["y"] = [draw.output(shape, dtype, values=values) for shape in shapes]
    alpha, gamma = (draw.coefficient(dtype, len(shapes), usual) for usual in (1, 0))
    return arguments | {"alpha": alpha, "beta": beta, "gamma": gamma}


def _stack_of_products(draw, dtype, batch, budget):
    count = item_count(draw)
    rows, columns = draw.shape(2, budget / count)
    A, x = draw.input((count, rows, columns), dtype), draw.input((count, columns, *batch), dtype)
    return {"A": A, "x": x}, [(rows, *batch)] * count


def _list_of_products(draw, dtype, batch, budget):
    """Outputs with any number of terms, some of which share a matrix or a vector."""
    count = item_count(draw)
    is_plain = draw.chance(0.4)
    A, x, terms, shapes = [], [], [], []

    def position(items, shape):
        alike = [index for index, item in enumerate(items) if item.shape == shape]
        if alike and not is_plain and draw.chance(0.5):
            return draw.pick(*alike)
        items.append(draw.input(shape, dtype))
        return len(items) - 1

    for output in range(count):
        rows, columns = draw.shape(2, budget / count)
        shapes.append((rows, *batch))
        for _ in range(1 if is_plain else draw.pick(int(not A), 1, 1, 2, 6)):
            matrix = (rows, columns, *batch * draw.chance(0.15))
            terms.append((output, position(A, matrix), position(x, (columns, *batch))))
            columns = draw.pick(columns, draw.length(columns))
    if draw.compiled("sparse", True, True, False) and draw.chance(0.35):
        A = [_sparse(draw, a) if a.ndim == 2 and draw.chance(0.7) else a for a in A]
    table = {} if is_plain else {"terms": np.array(draw.shuffled(terms))}
    return {"A": A, "x": x} | table, shapes


def _sparse(draw, dense):
    """Some of a matrix's elements, in rows that are about equally full or very unequally."""
    rng = draw.sampler.rng
    shares = draw.pick(0.02, 0.3, 1, rng.random((len(dense), 1)) ** 6)
    places = np.nonzero(rng.random(dense.shape) < shares)
    entries = scipy.sparse.coo_array((dense[places].astype(float), places), dense.shape)
    return dualk.sparse(entries, dense.dtype, device="numpy")


def matmul(draw):
    dtype = float_dtype(draw)
    stack = draw.shape(draw.pick(0, 0, 0, 1, 1, 2, 4), draw.budget ** draw.pick(0.3, 0.8))
    room = min(draw.budget, 200_000) / max(math.prod(stack), 1)
    rows, columns = draw.shape(2, room)
    terms = draw.length(room / max(rows, columns, 1) * draw.pick(1, 4))
    if draw.is_plain:
        # This variant is compiled for each small number of columns.
        draw.avoided |= {"strips"}
    a, b = (
        (terms,) if draw.chance(0.12) else draw.broadcastable(stack) + matrix
        for matrix in ((rows, terms), (terms, columns))
    )
    arguments = {
        "a": draw.input(a, dtype),
        "b": draw.input(b, dtype),
        "alpha": draw.coefficient(dtype),
        "precision": draw.compiled("precision", *PRECISIONS),
    }
    if draw.chance(0.7):
        shape = np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[1:][-1:]
        beta = arguments["beta"] = draw.coefficient(dtype, usual=0)
        is_read = not np.isscalar(beta) or beta != 0
        arguments["out"] = draw.output(shape, dtype, values="any" if is_read else None)
    return arguments
