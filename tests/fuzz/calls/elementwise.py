"""Calls of reset, copy, elementwise_inc, apply and random."""

from functools import cache

import numpy as np

import dualk
from dualk.arrays import dtypes
from tests.expressions.trees import random_tree
from tests.fuzz.calls.common import (
    F32,
    any_dtype,
    any_shape,
    float_dtype,
    is_inc,
    item_count,
    sample_arguments,
)


def _move(draw, dtype, draw_item, *, is_read, may_repeat, least_rank=0, values="extreme"):
    """The arguments for one output, or lists of them. `draw_item(output)` gives one's own."""
    count = item_count(draw) if draw.chance(0.4) else None
    outputs = []
    for _ in range(count or 1):
        if outputs and may_repeat and draw.chance(0.3):
            outputs.append(draw.pick(*outputs))
        else:
            shape = any_shape(draw, least_rank, draw.budget / (count or 1))
            outputs.append(draw.output(shape, dtype, values=values if is_read else None))
    items = list(map(draw_item, outputs))
    return {name: [item[name] for item in items] for name in items[0]} if count else items[0]


def reset(draw):
    dtype, inc = any_dtype(draw), is_inc(draw)
    scalars = [0, 1, 7]
    if dtype in dtypes.FLOATS and not draw.exact:
        scalars += [-0.0, 0.1, np.nan, -np.inf, 1e-40]
    kind = draw.pick("one scalar", "one scalar", "scalars", "arrays")

    def item(x):
        if kind == "arrays":
            return {
                "x": x,
                "value": draw.input(draw.broadcastable(x.shape), dtype, values="extreme"),
            }
        return {"x": x, "value": float(draw.pick(*scalars))}

    arguments = _move(draw, dtype, item, is_read=inc, may_repeat=inc) | {"inc": inc}
    return arguments | {"value": draw.pick(*scalars)} if kind == "one scalar" else arguments


def copy(draw):
    dtype, inc = any_dtype(draw), is_inc(draw)
    castable = [each for each in dtypes.ALL if np.can_cast(each, dtype, "same_kind")]
    src_dtype = dtype if draw.exact else draw.compiled("src", *[dtype] * len(castable), *castable)
    options = {"inc": inc}
    # On the host, a 0-d source would be rounded to 16 bits before it is added.
    draw.may_be_on_host = not (inc and dtype in dtypes.NARROW_FLOATS and src_dtype != dtype)
    if draw.chance(0.2):
        return options | _rows(draw, dtype, src_dtype, inc)
    if draw.compiled("triangle", False, False, True) and draw.chance(0.7):
        options |= {
            "triangle": draw.pick("lower", "upper"),
            "k": draw.pick(-1, 1) * draw.length(70),
        }
    is_indexed = draw.chance(0.3)
    least_rank = 2 if "triangle" in options else int(is_indexed)

    def item(dst):
        shape, src_index, dst_index = dst.shape, None, None
        if is_indexed and draw.chance(0.6):
            dst_index = _index(draw, len(dst), may_repeat=inc)
            shape = dst[dst_index].shape
        shape = draw.broadcastable(shape, least_rank)
        if is_indexed and draw.chance(0.6):
            rows = draw.length(2 * shape[0]) or 1
            src_index = draw.sampler.rng.integers(-rows, rows, shape[0])
            shape = (rows, *shape[1:])
        src = draw.input(shape, src_dtype, values="extreme")
        indices = {"src_index": src_index, "dst_index": dst_index} if is_indexed else {}
        return {"src": src, "dst": dst, **indices}

    is_read = inc or is_indexed
    return options | _move(
        draw, dtype, item, is_read=is_read, may_repeat=inc, least_rank=least_rank
    )


def _rows(draw, dtype, src_dtype, inc):
    """The operands of a copy with indices that pick one row."""
    number = draw.compiled("row index", np.dtype(np.int32), *dtypes.INTEGERS)
    picks_dst, picks_src = draw.pick((True, False), (True, False), (False, True), (True, True))

    def item(dst):
        dst_index = draw.input((), number) if picks_dst and len(dst) else None
        shape = draw.broadcastable(dst.shape[dst_index is not None :])
        src_index = draw.input((), number) if picks_src else None
        src = draw.input((draw.between(1, 4),) * picks_src + shape, src_dtype, values="extreme")
        return {"src": src, "dst": dst, "src_index": src_index, "dst_index": dst_index}

    return _move(draw, dtype, item, is_read=True, may_repeat=inc, least_rank=int(picks_dst))


def _index(draw, length, may_repeat):
    rng = draw.sampler.rng
    if not length or draw.chance(0.25):
        return rng.random(length) < 0.5
    count = draw.length(2 * length)
    rows = rng.integers(0, length, count) if may_repeat else rng.permutation(length)[:count]
    return rows - length * (rng.random(len(rows)) < 0.3)


def elementwise_inc(draw):
    dtype = float_dtype(draw)

    def item(y):
        a, x = (draw.input(draw.broadcastable(y.shape), dtype) for _ in "ax")
        return {"a": a, "x": x, "y": y}

    arguments = _move(draw, dtype, item, is_read=True, may_repeat=True, values="any")
    count = len(arguments["y"]) if isinstance(arguments["y"], list) else None
    if draw.chance(0.1):
        arguments[draw.pick("a", "x")] = draw.pick(2, -1)
    return arguments | {"alpha": draw.coefficient(dtype, count)}


def apply(draw):
    """Random expressions of two arrays and a scalar; in a recording, one of whole numbers."""
    if draw.is_plain and not draw.exact:
        return sample_arguments("apply", draw)
    kinds = any_dtype(draw), F32 if draw.exact else draw.compiled("second", F32, *dtypes.ALL)
    scalar, inc = draw.compiled("scalar", float, int, np.float32), is_inc(draw)
    function, results = _fused_function(draw.family, draw.exact, kinds, scalar)
    count = item_count(draw) if draw.chance(0.4) else None
    items = []
    for _ in range(count or 1):
        shape = any_shape(draw, budget=draw.budget / (count or 1))
        inputs = [draw.input(draw.broadcastable(shape), kind, values="extreme") for kind in kinds]
        outputs = [draw.output(shape, kind, values="extreme" if inc else None) for kind in results]
        items.append((*inputs, scalar(draw.pick(0, 1, 2)), *outputs))
    x, y, scalars, *out = map(list, zip(*items, strict=True)) if count else items[0]
    if count and draw.chance(0.5):
        scalars = scalars[0]
    given = {"out": tuple(out), "inc": inc} if inc or draw.chance(0.7) else {}
    return {"function": function, "operands": (x, y, scalars), **given}


@cache
def _fused_function(family, exact, kinds, scalar):
    """A family's function, and the dtypes of its results."""
    examples, rng = (
        [*(np.ones(1, kind) for kind in kinds), scalar(1)],
        np.random.default_rng(family),
    )
    trees = [random_tree(rng, examples, depth) for depth in range(1, 2 + family % 3)]
    if exact:
        trees = [lambda x, y, a: np.clip(a * x - y, -2, 2).astype(x.dtype)]
    function = dualk.elementwise(lambda *operands: tuple(tree(*operands) for tree in trees))
    return function, [tree(*examples).dtype for tree in trees]


def random(draw):
    out = draw.output(any_shape(draw), float_dtype(draw))
    distribution = draw.compiled("law", "uniform", "normal")
    dtype = draw.compiled("counter", np.dtype(np.int32), *dtypes.INTEGERS)
    counter = draw.input((), dtype) if draw.chance(0.4) else draw.between(-(2**63), 2**64 - 1)
    seed = draw.pick(0, 1, draw.between(0, 2**64 - 1))
    return {"out": out, "distribution": distribution, "seed": seed, "counter": counter}
