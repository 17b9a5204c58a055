"""Calls of reset that must work, and calls that must fail."""

from dualk.arrays import dtypes
from dualk.testing.samples import Refusal, Sample
from tests.ops.elementwise.operands import (
    BOOL,
    F16,
    F32,
    F64,
    I8,
    SHAPES,
    awkward,
    each,
    of_rank_32,
    special,
)

SAMPLES = [
    Sample("dense", lambda s: {"x": s.poisoned(3, 67, offset=1), "value": 3}, dtypes=dtypes.ALL),
    Sample("several groups", lambda s: {"x": s.poisoned(5000)}),
    Sample("no axes", lambda s: {"x": s.poisoned(), "value": 2.5}),
    Sample("empty", lambda s: {"x": s.poisoned(3, 0)}),
    Sample("block", lambda s: {"x": s.random(7, 83)[1:, 3:-2], "value": -2}, dtypes=[F16, F32, I8]),
    Sample("narrow", lambda s: {"x": s.random(40, 32)[:, 3:22], "value": 7}),
    Sample("scattered", lambda s: {"x": s.random(4, 5, 6, 7)[::-2, 1:, ::3, ::-2].T, "value": 1}),
    Sample("rank 32", lambda s: {"x": of_rank_32(s.random(128)[::2]), "value": 1}),
    Sample("minus zero", lambda s: {"x": s.poisoned(9), "value": -0.0}, dtypes=dtypes.FLOATS),
    Sample("nan", lambda s: {"x": s.random(9), "value": special(s)[-1]}, dtypes=dtypes.FLOATS),
    Sample(
        "inc",
        lambda s: {"x": s.random(3, 80)[:, 1:], "value": 100, "inc": True},
        dtypes=[BOOL, I8, F16, F32],
    ),
    Sample("row", lambda s: {"x": s.poisoned(5, 36), "value": s.random(36)}),
    Sample("host column", lambda s: {"x": s.poisoned(2, 36), "value": [[1], [2.5]]}),
    Sample("transposed", lambda s: {"x": s.poisoned(5, 36), "value": s.random(36, 5).T}),
    Sample(
        "scalar on the device",
        lambda s: {"x": s.poisoned(37), "value": s.exactly(-2.75, F32)},
        dtypes=[BOOL, I8, F32],
    ),
    Sample("own element", lambda s: {"x": (x := s.random(70)), "value": x[3, ...], "inc": True}),
    Sample("many", lambda s: {"x": each(s.poisoned), "value": 5}, dtypes=[F32, F64]),
    Sample("many views", lambda s: {"x": awkward(s.random), "value": -1}),
    Sample("many values", lambda s: {"x": each(s.poisoned), "value": list(range(len(SHAPES)))}),
    Sample("many arrays", lambda s: {"x": each(s.poisoned, [(2, 3), (3,)]), "value": s.random(3)}),
    Sample("shared", lambda s: {"x": [x := s.random(9), s.random(2), x], "value": 1, "inc": True}),
    Sample("no items", lambda s: {"x": []}),
    Sample("large", lambda s: {"x": s.poisoned(2100, 2100)[1:, 3:], "value": 1.5}, large=True),
]

REFUSALS = [
    Refusal(
        "shapes differ",
        lambda s: {"x": s.random(2, 3), "value": s.random(2)},
        ValueError,
        r"value \(2,\) does not broadcast to x \(2, 3\)",
    ),
    Refusal(
        "an item differs",
        lambda s: {"x": [s.random(3), s.random(4)], "value": s.random(3)},
        ValueError,
        r"value \(3,\) does not broadcast to x\[1\] \(4,\)",
    ),
    Refusal(
        "too few values",
        lambda s: {"x": [s.random(3), s.random(3)], "value": [1]},
        ValueError,
        "value has 1 items, and the output has 2",
    ),
    Refusal(
        "complex", lambda s: {"x": s.random(3), "value": 1j}, TypeError, "value must hold real"
    ),
    Refusal("none", lambda s: {"x": s.random(3), "value": None}, TypeError, "value must hold real"),
    Refusal(
        "out of range",
        lambda s: {"x": s.random(3, dtype=I8), "value": 300},
        ValueError,
        "value cannot become int8",
    ),
    Refusal("no array", lambda s: {"x": [1.0, 2.0]}, TypeError, "x is an output"),
    Refusal("inc is text", lambda s: {"x": s.random(3), "inc": "no"}, TypeError, "inc must be"),
    Refusal("same twice", lambda s: {"x": [x := s.random(3), x]}, ValueError, r"x\[1\] overlaps"),
    Refusal(
        "overlapping items",
        lambda s: {"x": [(x := s.random(5))[:3], x[2:]], "inc": True},
        ValueError,
        r"x\[1\] overlaps",
    ),
]
