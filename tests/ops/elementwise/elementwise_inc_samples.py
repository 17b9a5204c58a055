"""Calls of elementwise_inc that must work, and calls that must fail."""

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal, Sample
from tests.ops.elementwise.operands import (
    AWKWARD_SHAPES,
    F16,
    F32,
    F64,
    SHAPES,
    awkward,
    each,
    in_two_buffers,
    of_rank_32,
)


def call(a: Any, x: Any, y: Any, **options: Any) -> dict[str, Any]:
    return {"a": a, "x": x, "y": y, **options}


def _learning_rule(s: Sampler) -> dict[str, Any]:
    shapes = [(3, 5), (40, 1), (1, 9), (33, 70)]
    columns = each(s.random, [(rows, 1) for rows, _ in shapes])
    rows = each(s.random, [shape[1:] for shape in shapes])
    return call(columns, rows, each(s.random, shapes), alpha=np.array([0.5, -2, 0, 1e-2]))


SAMPLES = [
    Sample(
        "dense", lambda s: call(*each(s.random, [(3, 67)] * 3), alpha=0.3), dtypes=dtypes.FLOATS
    ),
    Sample("misaligned", lambda s: call(*(s.random(2100, offset=n) for n in (1, 2, 3)))),
    Sample("outer", lambda s: call(s.random(5, 1), s.random(41), s.random(5, 41), alpha=-2)),
    Sample("outer in F order", lambda s: call(s.random(40, 1), s.random(5), s.random(5, 40).T)),
    Sample("x in F order", lambda s: call(s.random(9, 7), s.random(7, 9).T, s.random(9, 7))),
    Sample("y in F order", lambda s: call(s.random(9, 7), s.random(9, 7), s.random(7, 9).T)),
    Sample(
        "scattered",
        lambda s: call(s.random(4, 1), s.random(6)[::-2], s.random(2, 8, 9)[:, ::2, ::-3]),
    ),
    Sample("rank 32", lambda s: call(s.random(), *(of_rank_32(s.random(64)) for _ in "xy"))),
    Sample("empty", lambda s: call(s.random(1), s.random(0), s.random(2, 0))),
    Sample("a is a scalar", lambda s: call(3, s.random(37), s.random(37), alpha=0.5)),
    Sample("x is a scalar", lambda s: call(s.random(37), np.float64(0.1), s.random(37))),
    Sample("two scalars", lambda s: call(3, -0.5, s.random(37))),
    Sample("squared in place", lambda s: call(y := s.random(37), y, y)),
    Sample("shifted", lambda s: call((y := s.random(39))[2:], y[:-2], y[1:-1])),
    Sample(
        "alpha on the device",
        lambda s: call(*each(s.random, [(37,)] * 3), alpha=s.random(dtype=F64)),
    ),
    Sample(
        "alpha in y", lambda s: call(s.random(37), s.random(37), y := s.random(37), alpha=y[0, ...])
    ),
    Sample(
        "many", lambda s: call(*(each(s.random) for _ in "axy"), alpha=s.random(len(SHAPES))[::-1])
    ),
    Sample(
        "many views",
        lambda s: call(awkward(s.random), each(s.random, AWKWARD_SHAPES), awkward(s.random)),
    ),
    Sample("learning rule", _learning_rule, dtypes=[F32, F64]),
    Sample(
        "shared",
        lambda s: call(
            each(s.random, [(3, 1), (3, 5)] * 9),
            s.random(5),
            [s.random(3, 5)] * 18,
            alpha=range(18),
        ),
        dtypes=[F16, F32],
    ),
    Sample(
        "shared across buffers",
        lambda s: call(in_two_buffers(s, 3, 9), in_two_buffers(s, 3, 1), [s.random(9)] * 3),
    ),
    Sample(
        "large outer", lambda s: call(s.random(700, 1), s.random(901), s.random(700, 901)), True
    ),
]

REFUSALS = [
    Refusal(
        "shapes differ",
        lambda s: call(s.random(3), s.random(2), s.random(2, 3)),
        ValueError,
        r"x \(2,\) does not broadcast to y \(2, 3\)",
    ),
    Refusal(
        "y would have to grow",
        lambda s: call([s.random(1, 3)], s.random(3), [s.random(3)]),
        ValueError,
        r"a\[0\] \(1, 3\) does not broadcast to y\[0\] \(3,\)",
    ),
    Refusal(
        "mixed dtypes",
        lambda s: call(s.random(3, dtype=F64), s.random(3), s.random(3)),
        TypeError,
        "a is float64, and y is float32",
    ),
    Refusal("integers", lambda s: call(1, 1, s.random(3, dtype="i4")), TypeError, "y is int32"),
    Refusal(
        "too many alphas",
        lambda s: call(1, s.random(3), [s.random(3)], alpha=[1, 2]),
        ValueError,
        r"alpha must be a scalar or have one value for each of 1 outputs",
    ),
    Refusal(
        "overlapping outputs",
        lambda s: call(1, 1, [(y := s.random(5))[:3], y[2:]]),
        ValueError,
        r"y\[1\] overlaps",
    ),
]
