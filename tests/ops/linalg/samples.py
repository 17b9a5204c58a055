"""Products that every variant must get right, and calls that matmul must refuse."""

import numpy as np

from dualk.testing.samples import Refusal, Sample

SINGLE = (np.dtype(np.float32),)


def product(a, b, **options):
    """The arguments for operands of these shapes, with an output that must not be read."""

    def arguments(s):
        shape = np.matmul(np.zeros(a, bool), np.zeros(b, bool)).shape
        return {"a": s.random(*a), "b": s.random(*b), "out": s.poisoned(*shape), **options}

    return arguments


def scattered(make, *shape):
    """Misaligned, in F order, with gaps, and with its last axis reversed."""
    return make(*(n + 1 for n in shape[::-1]), offset=1).T[(slice(1, None),) * len(shape)][
        ..., ::-1
    ]


def apart(a, b, out):
    """No two axes of any operand can be merged."""
    return lambda s: {
        "a": scattered(s.random, *a),
        "b": scattered(s.random, *b),
        "out": scattered(s.poisoned, *out),
    }


def accumulated(s, alpha, beta, terms=6):
    arguments = product((9, terms), (terms, 4))(s)
    return arguments | {"out": s.random(9, 4), "alpha": alpha, "beta": beta}


def in_place(s):
    a = s.random(4, 4)
    return {"a": a, "b": a.T, "out": a, "beta": 1}


def not_finite(s):
    arguments = product((9, 6), (6, 4))(s)
    arguments["a"][0, 0], arguments["b"][-1, -1] = np.nan, np.inf
    return arguments


def repeated(s):
    a, b = np.broadcast_to(s.random(6), (2, 9, 6)), np.broadcast_to(s.random(2, 1, 4), (2, 6, 4))
    return {"a": a, "b": b}


def heads(s):
    """Attention's scores, whose operands have their heads inside their tokens."""
    q, k = (s.random(2, 72, 3, 64).transpose(0, 2, 1, 3) for _ in "qk")
    return {"a": q, "b": k.mT, "out": s.poisoned(2, 72, 3, 72).transpose(0, 2, 1, 3)}


def deep_stack(s):
    a, b = (s.random(2, 7000, 3, 12).transpose(0, 2, 1, 3) for _ in "ab")
    return {"a": a.mT, "b": b, "out": scattered(s.random, 2, 3, 12, 12), "alpha": 2, "beta": -1}


_FEW = {
    "wide": product((100, 2), (2, 36)),
    "vector by stack": product((6,), (2, 6, 8)),
    "stack on two axes": apart((2, 3, 4, 6), (2, 3, 6, 4), (2, 3, 4, 4)),
    "no terms": product((9, 0), (0, 4)),
    "no terms to add": lambda s: accumulated(s, 2, -0.5, terms=0),
    "no rows": product((0, 6), (6, 4)),
    "empty stack": product((0, 9, 6), (6, 4)),
    "scalars on device": lambda s: accumulated(s, s.exactly(-1.5), s.exactly(0.25)),
}
"""Simulators are slow, and take only these."""
_MORE = {
    "matrix by vector": product((9, 6), (6,)),
    "two vectors": product((9,), (9,)),
    "outer product": product((9, 1), (1, 4)),
    "stacks that cross": product((2, 1, 4, 6), (3, 6, 4)),
    "rows on four axes": apart((2, 2, 3, 4, 6), (6, 4), (2, 2, 3, 4, 4)),
    "accumulated": lambda s: accumulated(s, -1.5, 0.25),
    "in place": in_place,
    "not finite": not_finite,
    "repeated": repeated,
    "many tiles": product((301, 300), (300, 131)),
    "tf32": product((136, 72), (72, 200), precision="tf32"),
    "deep": product((36, 9000), (9000, 32)),
    "heads": heads,
    "deep stack": deep_stack,
    "long dot": product((300_001,), (300_001,)),
    "few rows": product((4, 3000), (3000, 300)),
    "many small": product((5000, 4, 4), (5000, 4, 4)),
    "scattered heads": apart((2, 3, 40, 33), (2, 3, 33, 36), (2, 3, 40, 36)),
}
SAMPLES = [
    Sample("plain", product((9, 6), (6, 4))),
    *(Sample(name, make, dtypes=SINGLE) for name, make in _FEW.items()),
    *(Sample(name, make, large=True, dtypes=SINGLE) for name, make in _MORE.items()),
]


def _refusal(name, error, message, **changes):
    def arguments(s):
        given = {key: make(s) if callable(make) else make for key, make in changes.items()}
        return product((3, 4), (4, 5))(s) | given

    return Refusal(name, arguments, error, message)


REFUSALS = [
    _refusal("scalar", ValueError, "b must be a vector, a matrix or a stack", b=2.0),
    _refusal("terms", ValueError, r"4 columns, but b \(5, 4\) has 5", b=lambda s: s.random(5, 4)),
    _refusal("vector", ValueError, r"a \(3,\) has 3 columns", a=lambda s: s.random(3)),
    _refusal(
        "stacks",
        ValueError,
        "do not broadcast",
        a=lambda s: s.random(2, 3, 4),
        b=lambda s: s.random(3, 4, 5),
    ),
    _refusal(
        "out", ValueError, r"out is \(5, 3\), but .* is \(3, 5\)", out=lambda s: s.random(5, 3)
    ),
    _refusal("mixed", TypeError, "b is float16", b=lambda s: s.random(4, 5, dtype="f2")),
    _refusal("out dtype", TypeError, "out is float16", out=lambda s: s.random(3, 5, dtype="f2")),
    _refusal("integers", TypeError, "a is int32", a=lambda s: s.random(3, 4, dtype="i4")),
    _refusal("list of arrays", TypeError, "a must be one array", a=lambda s: [s.random(4)] * 3),
    _refusal("beta without out", ValueError, "beta must be 0", beta=1, out=None),
    _refusal("many alphas", ValueError, "alpha must be a scalar", alpha=[1, 2, 3]),
    _refusal("precision", ValueError, "precision must be one of", precision="high"),
]
