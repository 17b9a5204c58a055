"""copy: `dst[...] = src`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualk import dtypes
from dualk.arrays.layout import View
from dualk.planning.overlap import identical, overlaps
from dualk.specs.base import Call, Cost, Refusal, Sample, Spec
from dualk.staging import Stage


class Problem(NamedTuple):
    src: View
    dst: View


def prepare(stage: Stage, src: Any, dst: Any, **options: Any) -> Call:
    if any(option not in (None, 0) for option in options.values()):
        raise NotImplementedError("copy takes no options yet")
    target = stage.output("dst", dst, is_read=False)
    source = stage.input("src", src)
    if not np.can_cast(source.dtype, target.dtype, "same_kind"):
        raise TypeError(f"src is {source.dtype}, which does not cast to dst's {target.dtype}")
    try:
        source = source.broadcast_to(target.shape)
    except ValueError:
        raise ValueError(f"src {source.shape} does not broadcast to dst {target.shape}") from None
    if overlaps(source, target) and not identical(source, target):
        source = stage.snapshot(source)
    problem = Problem(source.layout, target.layout) if target.size else None
    return Call(problem, {"src": source, "dst": target}, target)


def reference(src: np.ndarray, dst: np.ndarray) -> None:
    np.copyto(dst, src)


def cost(problem: Problem) -> Cost:
    return Cost(problem.dst.size * (problem.src.dtype.itemsize + problem.dst.dtype.itemsize), 0)


SAMPLES = [
    Sample("transposed", lambda s: {"src": s.random(5, 7).T, "dst": s.poisoned(7, 5)}),
    Sample("widened", lambda s: {"src": s.random(9)[::-1], "dst": s.poisoned(2, 9, dtype="f8")}),
    Sample("shifted", lambda s: {"src": (a := s.random(6))[:-1], "dst": a[1:]}),
]

REFUSALS = [
    Refusal(
        "shapes differ",
        lambda s: {"src": s.random(6), "dst": s.random(2, 3)},
        ValueError,
        r"src \(6,\) does not broadcast to dst \(2, 3\)",
    ),
]

SPEC = Spec(prepare, reference, None, cost, dtypes.FLOATS, SAMPLES, REFUSALS)
