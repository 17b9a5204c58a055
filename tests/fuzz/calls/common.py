"""The choices that several ops' calls make."""

import numpy as np

from dualk.arrays import dtypes
from tests.helpers.suites import SUITES

F32 = np.dtype(np.float32)


def float_dtype(draw):
    return draw.compiled("float", F32, F32, *dtypes.FLOATS)


def any_dtype(draw):
    return (
        float_dtype(draw)
        if draw.exact
        else draw.compiled("dtype", F32, *dtypes.FLOATS, *dtypes.ALL)
    )


def is_inc(draw):
    return draw.chance(0.5) if draw.exact else draw.compiled("inc", False, True)


def any_shape(draw, least_rank=0, budget=None):
    shape = draw.earlier_shape()
    if shape is None or len(shape) < least_rank:
        rank = draw.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4, draw.between(5, 9))
        return draw.shape(max(rank, least_rank), budget)
    return shape


def item_count(draw):
    return draw.between(5, 40) if draw.chance(0.08) else draw.between(1, 4)


def sample_arguments(op, draw):
    spec = SUITES[op]
    sample = draw.pick(*(sample for sample in spec.samples if not sample.large))
    draw.sampler.dtype = np.dtype(draw.pick(*(sample.dtypes or spec.dtypes)))
    return sample.arguments(draw.sampler)
