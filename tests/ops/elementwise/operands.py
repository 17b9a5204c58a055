"""Operands that the samples of reset, copy, elementwise_inc and apply use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.testing.sampler import Sampler

BOOL, I8, F16, F32, F64 = map(np.dtype, ("?", "i1", "f2", "f4", "f8"))
SHAPES = [(1,), (100,), (2, 3), (0, 4), (), (5, 7, 3), (17, 130)]
"""From less than one thread's share to more than one group's."""


def each(make: Callable[..., np.ndarray], shapes: Any = SHAPES, **options: Any) -> list[np.ndarray]:
    return [make(*shape, **options) for shape in shapes]


def awkward(make: Callable[..., np.ndarray]) -> list[np.ndarray]:
    """Views of AWKWARD_SHAPES whose axes cannot be merged."""
    return [
        make(5, 4).T,
        make(4, 3, 5)[::-1, :, 1::2].transpose(1, 2, 0),
        make(14)[::-2],
        make(8, 11, offset=1)[1:7, 2:],
    ]


AWKWARD_SHAPES = [(4, 5), (3, 2, 4), (7,), (6, 9)]


def of_rank_32(array: np.ndarray) -> np.ndarray:
    """64 elements, with the axes of length 2 far apart and in reverse order."""
    return array.reshape((2, 1, 1, 1, 1) * 6 + (1, 1)).T


def in_two_buffers(sampler: Sampler, count: int, *shape: int) -> list[np.ndarray]:
    """Random arrays whose buffers alternate."""
    first = each(sampler.random, [shape] * count)
    second = each(sampler.new_buffer().random, [shape] * count)
    return [(first, second)[index % 2][index] for index in range(count)]


def special(sampler: Sampler) -> np.ndarray:
    """Floats that arithmetic would change: -0.0, a subnormal, and NaNs of several payloads."""
    values = sampler.exactly([-0.0, 0, np.inf, np.inf, -np.inf])
    values.view(f"u{values.itemsize}")[1:] += np.array([1, 0, 1, 77], "u1")
    return values
