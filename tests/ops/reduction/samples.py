"""Calls that reduce must get right, and calls that it must refuse.

Each pair of a reduction and a dtype compiles its own kernels. So a few pairs meet every layout, and
the others each meet one; tests/ops/reduction/test_reduce.py has more pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.arrays.dtypes import float_limits
from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal, Sample

Maker = Callable[[Sampler], np.ndarray]


def _sample(
    name: str, op: str, dtype: str, x: Maker, axis: Any = None, *, large: bool = False
) -> Sample:
    def arguments(s: Sampler) -> dict[str, Any]:
        return {"x": x(s), "op": op, "axis": axis}

    return Sample(f"{op} of {name}", arguments, large, [np.dtype(dtype)])


def _coarse(s: Sampler, *shape: int, offset: int = 0) -> np.ndarray:
    """Few distinct values, so that extremes tie."""
    x = s.random(*shape, offset=offset)
    x[...] = np.clip(np.round(x), -2, 2)
    return x


def _sprinkled(s: Sampler, x: np.ndarray, *values: float) -> np.ndarray:
    x.flat[s.rng.choice(x.size, len(values), replace=False)] = values
    return x


def _spread(s: Sampler, rows: int, length: int) -> np.ndarray:
    """Rows at sizes from the least float to nearly the greatest, each over a wide range."""
    limits = float_limits(s.dtype)
    exponents = np.linspace(limits.minexp - 4, limits.maxexp - 6, rows).astype(int)[:, None]
    x = s.random(rows, length)
    x[...] = np.ldexp(x, exponents - s.rng.integers(0, 6, x.shape))
    return x


def _near_one(s: Sampler, *shape: int) -> np.ndarray:
    x = s.random(*shape)
    x[...] = np.sign(x) + x / 64
    return x


_LAYOUTS: list[tuple[str, Maker, Any]] = [
    ("a long misaligned vector", lambda s: _coarse(s, 4203, offset=1), None),
    ("rows of odd length", lambda s: _coarse(s, 11, 75), 1),
    ("short rows", lambda s: _coarse(s, 45, 7), -1),
    ("short even rows", lambda s: _coarse(s, 37, 12, offset=3), 1),
    ("a short middle axis", lambda s: _coarse(s, 43, 5, 3), 1),
    ("aligned columns", lambda s: _coarse(s, 70, 24), 0),
    ("a few long columns", lambda s: _coarse(s, 900, 3), 0),
    ("the middle axis", lambda s: _coarse(s, 3, 21, 19), 1),
    ("a reversed strided view", lambda s: _coarse(s, 6, 90)[::-1, ::-2], 1),
    ("a transposed block", lambda s: _coarse(s, 9, 40)[1:, 2:37].T, None),
    ("a tall narrow block", lambda s: _coarse(s, 130, 8)[:, 1:4], None),
    ("axes that do not merge", lambda s: _coarse(s, 5, 4, 4, 3)[::2, 1:, ::-1, :2], None),
    ("a broadcast view", lambda s: np.broadcast_to(_coarse(s, 5, 1, 9), (5, 40, 9)), 1),
    ("one element", lambda s: s.random(), None),
]
_LARGE_LAYOUTS: list[tuple[str, Maker, Any]] = [
    ("a vector that is merged twice", lambda s: _coarse(s, 1_500_001, offset=2), None),
    ("many rows", lambda s: _coarse(s, 1031, 517), 1),
    ("many short rows", lambda s: _coarse(s, 70_001, 5), 1),
    ("many short slabs", lambda s: _coarse(s, 9001, 3, 7, offset=1), 1),
    ("long aligned columns", lambda s: _coarse(s, 2050, 520), 0),
    ("many columns", lambda s: _coarse(s, 7, 301, 403), 1),
]

SAMPLES = [
    *(
        _sample(name, op, "f4", x, axis, large=large)
        for op in ("sum", "argmax")
        for large, layouts in ((False, _LAYOUTS), (True, _LARGE_LAYOUTS))
        for name, x, axis in layouts
    ),
    _sample("short odd columns", "sum", "f4", lambda s: s.random(3, 301), 0),
    _sample("short aligned columns", "sum", "f4", lambda s: s.random(3, 40), 0),
    _sample("a vector with ties", "argmax", "f4", lambda s: _coarse(s, 500)[::-1]),
    _sample("a vector at random", "sum", "f4", lambda s: s.random(1000)),
    _sample("channels", "sum", "f4", lambda s: s.random(5, 3, 9, 9), (0, 2, 3)),
    _sample("channels of small images", "sum", "f4", lambda s: s.random(70, 3, 2, 3), (0, 2, 3)),
    _sample("alternate axes", "sum", "f4", lambda s: s.random(66, 2, 3, 2, 3), (0, 2)),
    _sample("no axes", "sum", "f4", lambda s: s.random(3, 5).T, ()),
    _sample("32 axes", "sum", "f4", lambda s: s.random(*(2, 1, 1, 1) * 8), tuple(range(0, 32, 8))),
    _sample("nothing", "sum", "f4", lambda s: s.random(3, 0, 2), 1),
    _sample("no outputs", "max", "f4", lambda s: s.random(0, 3), 1),
    _sample(
        "infinities", "sum", "f4", lambda s: _sprinkled(s, s.random(3, 40), np.inf, -np.inf), 1
    ),
    _sample("NaNs", "argmax", "f4", lambda s: _sprinkled(s, s.random(4, 99), *[np.nan] * 6), 1),
    _sample("the least value", "argmax", "f4", lambda s: s.exactly(np.full((3, 70), -np.inf)).T),
    _sample("short rows", "max", "f2", lambda s: s.random(301, 31), 1),
    _sample("rows", "mean", "f2", lambda s: s.random(3, 70, offset=3), 1),
    _sample("rows of every size", "norm", "f8", lambda s: _spread(s, 13, 40), 1),
    _sample("rows of every size", "norm", "bfloat16", lambda s: _spread(s, 13, 40), 1),
    _sample("aligned columns", "min", "f2", lambda s: _sprinkled(s, s.random(9, 8), np.nan), 0),
    _sample("a strided vector", "prod", "f8", lambda s: _near_one(s, 50)[::2]),
    _sample("a vector", "sum", "i1", lambda s: s.random(150, offset=5)),
    _sample("a strided vector", "argmin", "u8", lambda s: s.random(50)[::-2]),
    _sample("short rows", "any", "?", lambda s: s.random(40, 2), 1),
    Sample(
        "into a strided out",
        lambda s: {"x": s.random(4, 33, 5), "axis": 1, "out": s.poisoned(5, 8)[::-1, ::2].T},
        dtypes=[np.dtype("f4")],
    ),
    Sample(
        "with keepdims",
        lambda s: {
            "x": s.random(9, 3),
            "axis": 1,
            "keepdims": True,
            "out": s.poisoned(9, 3)[:, 1:2],
        },
        dtypes=[np.dtype("f4")],
    ),
    Sample(
        "into its own input",
        lambda s: {"x": (x := s.random(12, 12)), "axis": 1, "out": x[3]},
        dtypes=[np.dtype("f4")],
    ),
    Sample(
        "between the rows of its input",
        lambda s: {"x": (x := s.random(6, 22))[:, 1:], "axis": 1, "out": x[:, 0]},
        dtypes=[np.dtype("f4")],
    ),
]


def _of_items(name: str, op: str, dtype: str, make: Callable[[Sampler], dict[str, Any]]) -> Sample:
    return Sample(
        f"{op} of items, {name}", lambda s: {"op": op, **make(s)}, dtypes=[np.dtype(dtype)]
    )


SAMPLES += [
    _of_items(
        "any shapes",
        "sum",
        "f4",
        lambda s: {"x": [s.random(*shape) for shape in [(), (0,), (5,), (3, 41), (1300,)]]},
    ),
    _of_items(
        "down columns",
        "sum",
        "f4",
        lambda s: {
            "x": [s.random(300, 3), s.random(4, 40)[::-1], s.new_buffer().random(2, 0)],
            "axis": 0,
            "out": [s.poisoned(3), s.poisoned(80)[::-2], s.poisoned(0)],
        },
    ),
    _of_items(
        "a stack out",
        "argmax",
        "f4",
        lambda s: {
            "x": [_coarse(s, 1500)[::-1], _coarse(s, 70, 4)[:, 1:], _coarse(s, 6, 5).T],
            "out": s.poisoned(3, dtype="i8"),
        },
    ),
    _of_items(
        "over their own ends",
        "sum",
        "f4",
        lambda s: {
            "x": [a := s.random(3, 4, 5), b := s.random(2, 9)],
            "axis": -1,
            "keepdims": True,
            "out": [a[..., :1], b[..., 8:]],
        },
    ),
]


def _refusal(name: str, error: type[Exception], message: str, **arguments: Any) -> Refusal:
    """A call on an x of shape (2, 3), where a function stands for an array that it makes."""

    def make(s: Sampler) -> dict[str, Any]:
        made = {key: value(s) if callable(value) else value for key, value in arguments.items()}
        return {"x": s.random(2, 3)} | made

    return Refusal(name, make, error, message)


REFUSALS = [
    _refusal("unknown op", ValueError, "op 'median' is not one of sum, prod", op="median"),
    _refusal("op is no name", TypeError, "op must be the name of a reduction", op=0),
    _refusal("axis too high", IndexError, r"axis 2 is out of bounds for x \(2, 3\)", axis=2),
    _refusal("axis too low", ValueError, r"axis \(0, -3\) is out of bounds", axis=(0, -3)),
    _refusal("axis repeats", ValueError, r"axis \(1, -1\) names an axis .* twice", axis=(1, -1)),
    _refusal("axis is a float", TypeError, "axis must be an integer", axis=1.0),
    _refusal("axis is a bool", TypeError, "axis must be an integer", axis=True),
    _refusal("axes of argmax", TypeError, "an integer or None for argmax", op="argmax", axis=(0,)),
    _refusal("keepdims is text", TypeError, "keepdims must be True or False", keepdims="no"),
    _refusal("complex x", TypeError, "x has dtype complex", x=np.ones(3, complex)),
    _refusal(
        "an empty item",
        ValueError,
        "item 1 is empty along axis None, so it has no min",
        op="min",
        x=lambda s: [s.random(2), s.random(0)],
    ),
    _refusal(
        "an item without the axis",
        IndexError,
        r"axis 1 is out of bounds for x \(2,\)",
        axis=1,
        x=lambda s: [s.random(2, 2), s.random(2)],
    ),
    _refusal(
        "too few outputs",
        ValueError,
        "out has 1 items, and there are 2 results",
        x=lambda s: [s.random(2)] * 2,
        out=lambda s: s.random(1),
    ),
    _refusal(
        "an output of another shape",
        ValueError,
        r"out\[1\] has shape \(1,\), but the result has shape \(\)",
        x=lambda s: [s.random(2)] * 2,
        out=lambda s: [s.random(), s.random(1)],
    ),
    _refusal("max of nothing", ValueError, r"x \(0,\) is empty", op="max", x=lambda s: s.random(0)),
    _refusal(
        "argmin of empty rows",
        ValueError,
        r"x \(2, 0\) is empty along axis 1, so it has no argmin",
        op="argmin",
        axis=1,
        x=lambda s: s.random(2, 0),
    ),
    _refusal(
        "out of another shape",
        ValueError,
        r"out has shape \(3,\), but the sum of float32 x \(2, 3\) has shape \(2,\)",
        axis=1,
        out=lambda s: s.random(3),
    ),
    _refusal(
        "out of another dtype",
        TypeError,
        "out is float32, but the argmax of float32 x is int64",
        op="argmax",
        out=lambda s: s.random(),
    ),
    _refusal(
        "out overlaps itself",
        ValueError,
        "out is an output, and overlaps itself",
        axis=1,
        out=lambda s: np.lib.stride_tricks.as_strided(s.random(1), (2,), (0,)),
    ),
    _refusal("out is a list", TypeError, "out is an output, so it must be an array", out=[0.0]),
]
