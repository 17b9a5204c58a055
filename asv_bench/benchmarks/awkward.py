"""Calls whose planning could take far more time or memory than their work does.

`CALLS` maps a name to a function of a library and a scale, which allocates the operands and gives
the call. The work grows in proportion to the scale, so the cost should grow no faster.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import dualk
from dualk import ops

from . import conv2d
from .common import SMALL
from .libraries import Call, Dualk

SCALES = {"x1": 0.002} if SMALL else {"x1": 1, "x10": 10}


def gather(library: Dualk, scale: float) -> Call:
    """4 million values, picked at random."""
    count = round(4_000_000 * scale)
    src, dst = (dualk.zeros(count, device=library.device) for _ in range(2))
    return partial(ops.copy, src, dst, src_index=np.random.default_rng(0).integers(0, count, count))


def diagonals(library: Dualk, scale: float) -> Call:
    """One reset of 12,000 views: the upper diagonals of a matrix, and its rows' pieces below."""
    side, views = round(6000 * min(scale, 1)), []
    for _ in range(math.ceil(scale)):
        matrix = dualk.zeros((side, side), device=library.device)
        views += [matrix.reshape(-1)[k :: side + 1][: side - k] for k in range(side)]
        views += [matrix[row, :row] for row in range(side)]
    # New views, or the check for overlaps would be remembered.
    return lambda: ops.reset([view[...] for view in views], 1)


def prefixes(library: Dualk, scale: float) -> Call:
    """A recording of 1,000 calls, each of which adds to a longer prefix of one vector."""
    x, count = dualk.zeros(10_000, device=library.device), round(1000 * scale)

    def call() -> None:
        with dualk.record(library.device):
            for number in range(1, count + 1):
                ops.reset(x[: number * len(x) // count], 1, inc=True)

    return call


def shifts(library: Dualk, scale: float) -> Call:
    """A recording of 500 copies that each need a temporary of 4 MB."""
    b = dualk.zeros(round(1_000_000 * min(scale, 1)), device=library.device)

    def call() -> None:
        with dualk.record(library.device):
            for _ in range(math.ceil(500 * scale)):
                ops.copy(b[:-1], b[1:])

    return call


def nested_loop(library: Dualk, scale: float) -> Call:
    """A recording that calls another 100,000 times."""
    x = dualk.zeros(100, device=library.device)
    with dualk.record(library.device) as inner:
        ops.reset(x, 1, inc=True)

    def call() -> None:
        with dualk.record(library.device):
            inner(times=round(100_000 * scale))

    return call


def huge_stride(library: Dualk, scale: float) -> Call:
    """The input gradient of a 1×1 filter with a stride of 3,000: 36 MB, nearly all zeros."""
    side = round(3000 * math.sqrt(scale))
    grad_y, w = (dualk.zeros((1, 1, 1, 1), device=library.device) for _ in range(2))
    out = dualk.zeros((1, 1, side, side), device=library.device), None, None
    return partial(ops.conv2d_backward, grad_y, out[0].shape, w, stride=side, wrt="x", out=out)


def one_channel(direction: str, library: Dualk, scale: float) -> Call:
    """A 3×3 filter on one 4000 × 4000 channel."""
    image = 1, 1, *[round(4000 * math.sqrt(scale))] * 2
    arrays = (dualk.zeros(shape, device=library.device) for shape in (image, (1, 1, 3, 3), image))
    return conv2d.dualk_call(direction, conv2d.Operands(*arrays), padding=1)


CALLS: dict[str, Callable[[Dualk, float], Call]] = {
    "gather": gather,
    "diagonals": diagonals,
    "prefixes": prefixes,
    "shifts": shifts,
    "nested_loop": nested_loop,
    "huge_stride": huge_stride,
    **{f"one_channel_{each}": partial(one_channel, each) for each in conv2d.RESULT_OF},
}
