"""Merging axes changes which loops run, and never which elements meet."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dualk.ops.axes import simplify, simplify_items
from tests.helpers.strategies import broadcastable, cuts, shapes


@st.composite
def loops(draw):
    """A shape, and the strides of an output and of an input."""
    shape = draw(shapes(max_rank=4).filter(all))
    memory = np.empty(20_000, np.uint8)
    output, source = draw(cuts(shape)), draw(cuts(draw(broadcastable(shape))))
    views = output.of(memory), np.broadcast_to(source.of(memory), shape)
    return shape, [view.strides for view in views]


def visits(shape, strides, offsets=(0, 0)):
    positions = np.array(list(np.ndindex(*shape)), np.int64)
    return (positions @ np.array(strides, np.int64).T + offsets).tolist()


@settings(max_examples=150)
@given(loops())
def test_simplify_visits_the_same_elements(loop):
    assert visits(*simplify(*loop)) == sorted(visits(*loop))
    assert visits(*simplify(*loop, reorder=False)) == visits(*loop)


def test_simplify_leaves_the_fewest_axes():
    assert simplify((2, 1, 3, 4), [(-1, 7, 2, 6)]) == ((24,), ((1,),), (-1,))
    assert simplify((2, 3, 4), [(12, 4, 1), (0, 0, 1)]) == ((6, 4), ((4, 1), (0, 1)), (0, 0))


@given(st.lists(loops(), min_size=1, max_size=4))
def test_simplify_items_agrees_with_simplify(items):
    lengths, strides = np.ones((len(items), 4), np.int64), np.zeros((2, len(items), 4), np.int64)
    for item, (shape, steps) in enumerate(items):
        lengths[item, 4 - len(shape) :], strides[:, item, 4 - len(shape) :] = shape, steps
    ranks, axes, offsets = simplify_items(lengths, strides)
    for item, loop in enumerate(items):
        shape, *steps = axes[item, : ranks[item]][::-1].T.tolist()
        assert tuple(shape) == simplify(*loop).shape
        assert visits(shape, steps, offsets[:, item]) == visits(*simplify(*loop))
