"""Calls of apply_reduce that must work, and calls that must fail."""

import numpy as np

from dualk.testing import Refusal, Sample


def scaled_distance(a, b, scale):
    return (a - b) ** 2 * scale


def is_near(a, b):
    return abs(a - b) < 1


def distance(a, b, scale=0.5, **options):
    return {"function": scaled_distance, "operands": [a, b, scale], **options}


SAMPLES = [
    Sample("whole", lambda s: distance(s.random(1500, offset=1), s.random(1500)[::-1])),
    Sample("pairs", lambda s: distance(s.random(5, 1, 37), s.random(6, 37), axis=-1)),
    Sample(
        "columns",
        lambda s: distance(s.random(150, 19), s.random(19), axis=0, out=s.poisoned(19)[::-1]),
    ),
    Sample(
        "two axes",
        lambda s: distance(s.random(3, 4, 5), s.random(5, 4, 3).T, axis=(0, 2), keepdims=True),
    ),
    Sample("no terms", lambda s: distance(s.random(3, 0), s.random(0), axis=1)),
    Sample("into an input", lambda s: distance(a := s.random(4, 4), a[0], axis=1, out=a[0])),
    Sample(
        "items",
        lambda s: distance([s.random(3, 7), s.new_buffer().random(7)], s.random(7), 3.0, axis=-1),
    ),
    Sample(
        "nearest",
        lambda s: distance(s.random(3, 1), s.random(1300), [[1], [-1], [0]], op="argmin", axis=1),
    ),
    Sample(
        "any",
        lambda s: {"function": is_near, "operands": [s.random(9, 2), 1], "op": "any", "axis": 1},
        dtypes=[np.dtype(np.float16)],
    ),
    Sample(
        "dot",
        lambda s: {"function": np.multiply, "operands": [s.random(5_000_001), s.random(5_000_001)]},
        large=True,
    ),
]

REFUSALS = [
    Refusal("shapes differ", lambda s: distance(s.random(2), s.random(3)), ValueError, r"b \(3,\)"),
    Refusal(
        "unknown op", lambda s: distance(s.random(2), 1, op="median"), ValueError, "not one of"
    ),
    Refusal(
        "no such axis", lambda s: distance(s.random(2), 1, axis=1), IndexError, "out of bounds"
    ),
    Refusal("max of nothing", lambda s: distance(s.random(0), 1, op="max"), ValueError, "is empty"),
    Refusal(
        "two results",
        lambda s: {"function": np.modf, "operands": [s.random(2)]},
        TypeError,
        "a function of one result",
    ),
    Refusal(
        "out of another dtype",
        lambda s: distance(s.random(2), 1, out=s.random(dtype="f2")),
        TypeError,
        "out is float16, but the result is float32",
    ),
]
