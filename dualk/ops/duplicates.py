"""Which items of an output are duplicates, and so must be written one after another."""

from functools import lru_cache

import numpy as np

from dualk.arrays.layout import Layout
from dualk.arrays.overlap import Footprint, first_duplicates


@lru_cache(maxsize=32)
def duplicates_of(dst: Layout) -> np.ndarray:
    """For each item, the first that has the same output."""
    places = dst.offsets * (dst.buffers.max(initial=0) + 1) + dst.buffers
    return first_duplicates(Footprint(places, dst.ranks, dst.shapes, dst.strides, 1))


def shares_outputs(dst: Layout) -> bool:
    """Whether two items that are not empty have the same output."""
    return bool(((duplicates_of(dst) != np.arange(len(dst))) & (dst.sizes > 0)).any())
