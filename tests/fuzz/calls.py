"""For each op, a function that draws the arguments of a valid call. `DRAWERS` lists them."""

import math
from functools import cache

import numpy as np
import scipy.sparse

import dualk
from dualk.arrays import dtypes
from dualk.ops.convolution.layer import (
    ACTIVATIONS,
    CHANNELS_FIRST,
    CHANNELS_LAST,
    PRECISIONS,
    checked_layer,
    checked_transposed_layer,
)
from dualk.ops.reduction.problem import EXTREMES, OPS, POSITIONS, result_dtype
from tests.expressions.trees import random_tree
from tests.helpers.suites import SUITES

F32 = np.dtype(np.float32)


def _float(draw):
    return draw.compiled("float", F32, F32, *dtypes.FLOATS)


def _any_dtype(draw):
    return _float(draw) if draw.exact else draw.compiled("dtype", F32, *dtypes.FLOATS, *dtypes.ALL)


def _inc(draw):
    return draw.chance(0.5) if draw.exact else draw.compiled("inc", False, True)


def _shape(draw, least_rank=0, budget=None):
    shape = draw.earlier_shape()
    if shape is None or len(shape) < least_rank:
        rank = draw.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4, draw.between(5, 9))
        return draw.shape(max(rank, least_rank), budget)
    return shape


def _count(draw):
    return draw.between(5, 40) if draw.chance(0.08) else draw.between(1, 4)


def _move(draw, dtype, draw_item, *, is_read, may_repeat, least_rank=0, values="extreme"):
    """The arguments for one output, or lists of them. `draw_item(output)` gives one's own."""
    count = _count(draw) if draw.chance(0.4) else None
    outputs = []
    for _ in range(count or 1):
        if outputs and may_repeat and draw.chance(0.3):
            outputs.append(draw.pick(*outputs))
        else:
            shape = _shape(draw, least_rank, draw.budget / (count or 1))
            outputs.append(draw.output(shape, dtype, values=values if is_read else None))
    items = list(map(draw_item, outputs))
    return {name: [item[name] for item in items] for name in items[0]} if count else items[0]


def reset(draw):
    dtype, inc = _any_dtype(draw), _inc(draw)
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
    dtype, inc = _any_dtype(draw), _inc(draw)
    castable = [each for each in dtypes.ALL if np.can_cast(each, dtype, "same_kind")]
    src_dtype = dtype if draw.exact else draw.compiled("src", *[dtype] * len(castable), *castable)
    options = {"inc": inc}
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
    dtype = _float(draw)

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
        return _sample("apply", draw)
    kinds = _any_dtype(draw), F32 if draw.exact else draw.compiled("second", F32, *dtypes.ALL)
    scalar, inc = draw.compiled("scalar", float, int, np.float32), _inc(draw)
    function, results = _fused_function(draw.family, draw.exact, kinds, scalar)
    count = _count(draw) if draw.chance(0.4) else None
    items = []
    for _ in range(count or 1):
        shape = _shape(draw, budget=draw.budget / (count or 1))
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


def _reduction(draw, dtype, op, draw_inputs):
    """The inputs and the options, for one item or lists of them. `draw_inputs(shape)` is a list."""
    count = _count(draw) if draw.chance(0.25) else None
    first = _shape(draw, budget=draw.budget / (count or 1))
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
    dtype = _any_dtype(draw)
    op = draw.compiled("op", "sum", *(("min", "max") if draw.exact else OPS))
    # A partial sum or product may overflow where the whole does not.
    values = {"sum": "any", "mean": "any", "prod": "near one"}.get(op, "extreme")
    (x,), options = _reduction(
        draw, dtype, op, lambda shape: [draw.input(shape, dtype, values=values)]
    )
    return {"x": x, **options}


def apply_reduce(draw):
    dtype = _any_dtype(draw)
    op = draw.compiled("op", "sum", *(("min", "max") if draw.exact else OPS))
    values = "near one" if op == "prod" else "any"

    def inputs(shape):
        shapes = draw.shuffled([shape, draw.broadcastable(shape)])
        return [draw.input(each, dtype, values=values) for each in shapes]

    operands, options = _reduction(draw, dtype, op, inputs)
    return {"function": np.multiply, "operands": operands, **options}


def random(draw):
    out = draw.output(_shape(draw), _float(draw))
    distribution = draw.compiled("law", "uniform", "normal")
    dtype = draw.compiled("counter", np.dtype(np.int32), *dtypes.INTEGERS)
    counter = draw.input((), dtype) if draw.chance(0.4) else draw.between(-(2**63), 2**64 - 1)
    seed = draw.pick(0, 1, draw.between(0, 2**64 - 1))
    return {"out": out, "distribution": distribution, "seed": seed, "counter": counter}


def multi_gemv(draw):
    dtype = _float(draw)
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
    count = _count(draw)
    rows, columns = draw.shape(2, budget / count)
    A, x = draw.input((count, rows, columns), dtype), draw.input((count, columns, *batch), dtype)
    return {"A": A, "x": x}, [(rows, *batch)] * count


def _list_of_products(draw, dtype, batch, budget):
    """Outputs with any number of terms, some of which share a matrix or a vector."""
    count = _count(draw)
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
    dtype = _float(draw)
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


def _convolution(draw):
    """The options of a layer, and the shapes of its x, w and y."""
    taps = draw.compiled("taps", (3, 3), (3, 3), (1, 1), (2, 2), (5, 5), (7, 7), (1, 4), (3, 2))
    stride = draw.compiled("stride", (1, 1), (1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
    dilation = draw.compiled("dilation", *[(1, 1)] * 6, (2, 2), (1, 3))
    if draw.chance(0.4) or draw.is_plain:
        # These variants are compiled for each geometry.
        draw.avoided |= {"depthwise", "strips"}
        taps = draw.between(1, 7), draw.between(1, 7)
        stride, dilation = (tuple(draw.pick(1, 1, 1, 2, 3, 4) for _ in "hw") for _ in "sd")
    if draw.special:
        draw.avoided |= {"diagonal", "fft"}
    padding = draw.pick(0, "same", tuple((draw.between(0, 4), draw.between(0, 4)) for _ in "hw"))
    groups = draw.pick(1, 1, 1, 2, 3, draw.length(40) or 1)
    most = 3 if groups > 3 else min(draw.budget**0.55 / groups, 200)
    channels, filters = draw.length(most), draw.length(most)
    if draw.compiled("is depthwise", False, False, False, True):
        groups, channels, filters = draw.length(40) or 1, 1, 1
    pixels = min(8 * draw.budget, 200_000) / (groups * max(channels, filters, 1))
    batch = draw.length(min(pixels**0.4, 20))
    image = [
        extra + (length - 1) * step + (padding == 0 or extra == 0)
        for extra, length, step in zip(
            draw.shape(2, pixels / max(batch, 1)), taps, dilation, strict=True
        )
    ]
    x = batch, groups * channels, *(n + draw.chance(0.9) for n in image)
    w = groups * filters, channels, *taps
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    activations = (None, "relu") if draw.exact else ACTIVATIONS
    options = {
        "activation": draw.compiled("activation", None, None, *activations),
        "precision": draw.compiled("precision", *PRECISIONS),
    }
    return geometry | options, x, w, checked_layer(x, w, **geometry).y_shape


def conv2d_transpose(draw):
    return conv2d(draw, is_transposed=True)


def conv2d(draw, is_transposed=False):
    dtype, order = _float(draw), draw.pick(CHANNELS_FIRST, CHANNELS_LAST)
    arguments, x, w, y = _convolution(draw)
    if is_transposed:
        # What a stride leaves over, and more, so that padding never takes the whole result.
        arguments["output_padding"] = [step + draw.between(0, 1) for step in arguments["stride"]]
        x = *y[:2], *(max(length, 1) for length in y[2:])
        geometry = (arguments[name] for name in ("stride", "padding", "output_padding", "dilation"))
        y = checked_transposed_layer(x, w, *geometry, arguments["groups"]).result_shape
    # A weight that is not finite may or may not meet the padding's zeros.
    arguments["x"] = draw.input(x, dtype, order=order)
    arguments["w"] = draw.input(w, dtype, order=order, values="finite")
    if draw.chance(0.6):
        arguments["bias"] = draw.input(y[1:2], dtype)
    if draw.chance(0.7):
        arguments["out"] = draw.output(y, dtype, order=order)
    return arguments


def conv2d_backward(draw):
    dtype, order = _float(draw), draw.pick(CHANNELS_FIRST, CHANNELS_LAST)
    arguments, x, w, y = _convolution(draw)
    wrt = draw.pick(("x",), ("w",), ("x", "w", "bias"), ("w", "bias"), ("bias", "x"))
    arguments |= {
        "grad_y": draw.input(y, dtype, order=order, values="finite" if "w" in wrt else "any"),
        "x": draw.input(x, dtype, order=order) if "w" in wrt else x,
        "w": draw.input(w, dtype, order=order, values="finite") if "x" in wrt else w,
        "wrt": wrt,
        "alpha": draw.coefficient(dtype),
    }
    if arguments["activation"]:
        arguments["y"] = draw.input(y, dtype, order=order, values="finite")
    if draw.chance(0.7):
        beta = arguments["beta"] = draw.coefficient(dtype, usual=0)
        values = None if np.isscalar(beta) and beta == 0 else "any"
        outputs = {"x": (x, order), "w": (w, order), "bias": (w[:1], None)}
        arguments["out"] = tuple(
            draw.output(shape, dtype, values=values, order=axes) if name in wrt else None
            for name, (shape, axes) in outputs.items()
        )
    return arguments


DRAWERS = {
    drawer.__name__: drawer
    for drawer in (
        reset,
        copy,
        elementwise_inc,
        apply,
        apply_reduce,
        reduce,
        random,
        multi_gemv,
        matmul,
        conv2d,
        conv2d_backward,
        conv2d_transpose,
    )
}


def arguments_for(op, draw):
    """An op that has no function here gets one of its samples, with new values."""
    return DRAWERS[op](draw) if op in DRAWERS else _sample(op, draw)


def _sample(op, draw):
    spec = SUITES[op]
    sample = draw.pick(*(sample for sample in spec.samples if not sample.large))
    draw.sampler.dtype = np.dtype(draw.pick(*(sample.dtypes or spec.dtypes)))
    return sample.arguments(draw.sampler)
