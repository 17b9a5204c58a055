"""Calls of reduce and apply_reduce."""

import numpy as np

from dualk.ops.reduction.problem import EXTREMES, OPS, POSITIONS, result_dtype
from tests.fuzz.calls.common import any_dtype, any_shape, item_count


def _reduction(draw, dtype, op, draw_inputs):
    """The inputs and the options, for one item or lists of them. `draw_inputs(shape)` is a list."""
    count = item_count(draw) if draw.chance(0.25) else None
    first = any_shape(draw, budget=draw.budget / (count or 1))
    rank, keepdims, has_out = len(first), draw.chance(0.3), draw.chance(0.6)
    axes = draw.shuffled(range(rank))[: 1 if op in POSITIONS else draw.pick(0, 1, 1, 1, 2, 3)]
    axis = tuple(each - rank * draw.chance(0.3) for each in axes)
    if draw.chance(0.2) or (op in POSITIONS and not axes):
        axes, axis = range(rank), None
    elif len(axes) == 1:
        (axis,) = axis
    items = []
    for shape in [first, *(draw.shape(rank, draw.budget / count) for _ in range(1, count or 1))]:
        if op in EXTREMES:
            shape = tuple(max(n, int(each in axes)) for each, n in enumerate(shape))
        kept = [1 if each in axes else n for each, n in enumerate(shape)]
        kept = tuple(n for each, n in enumerate(kept) if keepdims or each not in axes)
        inputs = draw_inputs(shape)
        items.append([*inputs, draw.output(kept, result_dtype(op, dtype)) if has_out else None])
    *inputs, out = map(list, zip(*items, strict=True)) if count else items[0]
    return inputs, {"op": op, "axis": axis, "keepdims": keepdims, "out": out if has_out else None}


def reduce(draw):
    dtype = any_dtype(draw)
    op = draw.compiled("op", "sum", *(("min", "max") if draw.exact else OPS))
    # A partial sum or product may overflow where the whole does not.
    values = {"sum": "any", "mean": "any", "prod": "near one"}.get(op, "extreme")
    (x,), options = _reduction(
        draw, dtype, op, lambda shape: [draw.input(shape, dtype, values=values)]
    )
    return {"x": x, **options}


def apply_reduce(draw):
    dtype = any_dtype(draw)
    op = draw.compiled("op", "sum", *(("min", "max") if draw.exact else OPS))
    values = "near one" if op == "prod" else "any"

    def inputs(shape):
        shapes = draw.shuffled([shape, draw.broadcastable(shape)])
        return [draw.input(each, dtype, values=values) for each in shapes]

    operands, options = _reduction(draw, dtype, op, inputs)
    return {"function": np.multiply, "operands": operands, **options}
