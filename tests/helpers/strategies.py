"""Hypothesis strategies for strided views."""

import math
from typing import NamedTuple

from hypothesis import strategies as st


class Cut(NamedTuple):
    """A way to get a view of some shape out of a larger dense array."""

    whole: tuple[int, ...]
    order: tuple[int, ...]
    slices: tuple[slice, ...]

    @property
    def size(self):
        return math.prod(self.whole)

    def of(self, flat):
        """The view, in the first `size` elements of a NumPy or dualk array."""
        return flat[: self.size].reshape(self.whole).transpose(self.order)[(*self.slices, ...)]


def shapes(max_rank=3, longest=5):
    lengths = st.sampled_from([*range(1, longest + 1)] * 3 + [0])
    return st.lists(lengths, max_size=max_rank).map(tuple)


@st.composite
def cuts(draw, shape):
    """With any order of axes, steps of either sign, and margins."""
    order = tuple(draw(st.permutations(range(len(shape)))))
    whole, slices = [0] * len(shape), []
    for axis, length in zip(order, shape, strict=True):
        step, margin = draw(st.sampled_from([1, 1, -1, 2, -2])), draw(st.integers(0, 1))
        whole[axis] = margin + length * abs(step)
        slices.append(slice(margin if step > 0 else -1 - margin, None, step))
    return Cut(tuple(whole), order, tuple(slices))


@st.composite
def broadcastable(draw, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[draw(st.sampled_from([0, 0, *range(len(shape) + 1)])) :]
    return tuple(draw(st.sampled_from([length, length, 1])) for length in kept)
