"""Normal random data that repeats with a prime period.

A device makes gigabytes of it from one small upload, and the host knows any element of it.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from .common import Absent

PERIOD = 1_000_003


def dtype_named(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Absent(str(error)) from None
    return np.dtype(ml_dtypes.bfloat16)


@cache
def period(dtype: str, seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).standard_normal(PERIOD, np.float32)
    # With a mean of zero, long sums stay within the range of float16.
    return (noise - noise.mean()).astype(dtype_named(dtype))


def normal(*shape: int, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """On the host. `Library.normal` gives the same values on a device."""
    return np.resize(period(dtype, seed)[: math.prod(shape)], shape)


def part_of_normal(
    shape: Sequence[int], part: Sequence[slice], dtype: str, seed: int
) -> np.ndarray:
    """`normal(*shape)[part]` in float64, without making the rest."""
    indices = np.ix_(*(np.arange(length)[each] for length, each in zip(shape, part, strict=True)))
    positions = sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))
    return period(dtype, seed).take(positions, mode="wrap").astype(np.float64)
