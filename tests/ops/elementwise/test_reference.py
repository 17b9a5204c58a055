"""The reference of the elementwise ops against plain NumPy, on views that may overlap in any way.

All operands are cut from one array of small integers, so every sum and product is exact. The
fuzzer then compares the kernels with the reference.
"""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import dualk
from dualk import ops
from tests.helpers.strategies import Cut, broadcastable, cuts, shapes

ROOM = 4096
"""Elements in each region of the memory: enough for any one view."""
MEMORY = np.random.default_rng(0).integers(-4, 5, 5 * ROOM).astype(np.float32)


def inputs(shape):
    """A start and a cut, which may overlap an output."""
    return st.tuples(st.integers(0, 4).map(lambda n: n * (ROOM - 1)), cuts(shape))


@st.composite
def outputs(draw, may_repeat, shape_strategy=None):
    """Up to three disjoint outputs, some of them perhaps several times."""
    drawn = draw(
        st.lists(shapes() if shape_strategy is None else shape_strategy, min_size=1, max_size=3)
    )
    distinct = [(shape, (n * (ROOM - 1), draw(cuts(shape)))) for n, shape in enumerate(drawn)]
    return (
        draw(st.lists(st.sampled_from(distinct), min_size=1, max_size=4))
        if may_repeat
        else distinct
    )


def view(memory, operand):
    is_view = isinstance(operand, tuple) and isinstance(operand[1], Cut)
    return operand[1].of(memory[operand[0] :]) if is_view else operand


def check(op, items, expected, **options):
    """`items` holds the arguments that differ from item to item. One item is passed alone."""

    def arguments(memory):
        lists = {name: [view(memory, item[name]) for item in items] for name in items[0]}
        return {name: each if len(items) > 1 else each[0] for name, each in lists.items()} | options

    memory = dualk.asarray(MEMORY, device="numpy")
    getattr(ops, op)(**arguments(memory))
    np.testing.assert_array_equal(memory.numpy(), expected)


@given(st.booleans(), st.booleans(), st.data())
def test_reset(inc, is_scalar, data):
    items, expected = [], MEMORY.copy()
    for shape, x in data.draw(outputs(may_repeat=inc)):
        value = data.draw(st.integers(-3, 3) if is_scalar else broadcastable(shape).flatmap(inputs))
        items.append({"x": x, "value": value})
        view(expected, x)[...] = view(MEMORY, value) + inc * view(expected, x)
    check("reset", items, expected, inc=inc)


@given(st.sampled_from(["lower", "upper"]), st.integers(-5, 5), st.data())
def test_triangles(triangle, k, data):
    items, expected = [], MEMORY.copy()
    for shape, dst in data.draw(outputs(False, shapes().filter(lambda shape: len(shape) > 1))):
        src = data.draw(broadcastable(shape).filter(lambda shape: len(shape) > 1).flatmap(inputs))
        items.append({"src": src, "dst": dst})
        view(expected, dst)[...] = (np.tril if triangle == "lower" else np.triu)(
            view(MEMORY, src), k
        )
    check("copy", items, expected, triangle=triangle, k=k)


def dst_indices(length, inc):
    masks = st.lists(st.booleans(), min_size=length, max_size=length)
    positions = st.lists(
        st.integers(-length, length - 1),
        max_size=5,
        unique_by=None if inc else lambda n: n % length,
    )
    return st.none() | masks | positions


@settings(max_examples=100)
@given(st.booleans(), st.data())
def test_indices(inc, data):
    items, expected = [], MEMORY.copy()
    for shape, dst in data.draw(outputs(inc, shapes().filter(lambda shape: shape and shape[0]))):
        dst_index = data.draw(dst_indices(shape[0], inc))
        where = np.arange(shape[0]) if dst_index is None else dst_index
        src_shape, src_index = data.draw(broadcastable(view(MEMORY, dst)[where].shape)), None
        if src_shape and data.draw(st.booleans()):
            count, src_shape = src_shape[0], (3, *src_shape[1:])
            src_index = data.draw(st.lists(st.integers(-3, 2), min_size=count, max_size=count))
        src = data.draw(inputs(src_shape))
        items.append({"src": src, "dst": dst, "src_index": src_index, "dst_index": dst_index})
        values = view(MEMORY, src)[... if src_index is None else src_index]
        rows = np.arange(shape[0])[where]
        for row, value in zip(rows, np.broadcast_to(values, (len(rows), *shape[1:])), strict=True):
            view(expected, dst)[row] = value + inc * view(expected, dst)[row]
    check("copy", items, expected, inc=inc)


@settings(max_examples=60)
@given(st.data())
def test_elementwise_inc(data):
    items, expected = [], MEMORY.copy()
    for shape, y in data.draw(outputs(may_repeat=True)):
        a, x = (data.draw(broadcastable(shape).flatmap(inputs)) for _ in "ax")
        items.append({"a": a, "x": x, "y": y, "alpha": data.draw(st.integers(-3, 3))})
        view(expected, y)[...] += items[-1]["alpha"] * view(MEMORY, a) * view(MEMORY, x)
    check("elementwise_inc", items, expected)
