"""Calls of multi_gemv that every variant must get right, and calls that must fail."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal, Sample

Arguments = dict[str, Any]
_EACH_SIZE = [np.dtype(name) for name in ("f2", "f4", "f8")]
"""For samples that compile kernels of their own, where bfloat16 would add little."""
_FLOAT32 = [np.dtype(np.float32)]


def products(
    s: Sampler,
    outputs: Sequence[tuple[int, Sequence[int]]],
    batch: tuple[int, ...] = (),
    transposed: bool = False,
    offset: int = 0,
    **options: Any,
) -> Arguments:
    """For each (rows, columns of each term): new operands, and poison in y unless beta is given."""
    shapes = [(i, m, n) for i, (m, lengths) in enumerate(outputs) for n in lengths]
    make_y = s.random if "beta" in options else s.poisoned
    return {
        "A": [
            s.random(n, m, offset=offset).T if transposed else s.random(m, n, offset=offset)
            for _, m, n in shapes
        ],
        "x": [s.random(n, *batch, offset=offset) for _, _, n in shapes],
        "y": [make_y(m, *batch, offset=offset) for m, _ in outputs],
        "terms": [(i, term, term) for term, (i, _, _) in enumerate(shapes)],
        **options,
    }


def _views(s: Sampler) -> Arguments:
    y = s.random(5, 3)
    return {
        "A": [s.random(10, 12)[::-2, ::3], s.random(7, 5).T[:, ::-1], _repeated(s.random(6), 5)],
        "x": [s.random(8)[::2], s.random(7)[::-1], _repeated(s.random(), 6)],
        "y": [y[:, 0], y[::-1, 1], y[:, 2]],
        "beta": -1,
    }


def _repeated(array: np.ndarray, times: int) -> np.ndarray:
    return np.broadcast_to(array, (times, *array.shape))


def _shared_operands(s: Sampler) -> Arguments:
    matrix = s.random(8, 8)
    return {
        "A": [matrix, matrix.T, s.random(8, 1)],
        "x": [s.random(8), s.random(1)],
        "y": [s.random(8), s.random(8), s.random(3), s.random(0)],
        "terms": [(1, 0, 0), (0, 1, 0), (1, 2, 1), (1, 0, 0), (1, 1, 0)],
        "beta": 0.5,
        "gamma": 2,
    }


def _coefficients(s: Sampler) -> Arguments:
    arguments = products(s, [(4, [4]), (1, [9]), (3, [2])])
    return arguments | {
        "y_in": [s.random(4, offset=1), s.poisoned(1), s.random(6)[::-2]],
        "alpha": s.random(6)[::-2],
        "beta": [2, 0, -1],
        "gamma": s.random(),
    }


def _many_buffers(s: Sampler) -> Arguments:
    return {
        "A": [s.new_buffer().random(5, n) for n in (4, 3, 4)],
        "x": [s.new_buffer().random(n) for n in (4, 3)],
        "y": [s.new_buffer().poisoned(5) for _ in range(2)],
        "y_in": [s.new_buffer().random(5) for _ in range(2)],
        "terms": [(0, 0, 0), (0, 1, 1), (1, 2, 0)],
        "beta": 1,
    }


def _swapped(s: Sampler) -> Arguments:
    first, second = s.random(6), s.random(6)
    return {"A": [s.random(6, 6), s.random(6, 6)], "x": [second, first], "y": [first, second]}


def _shifted_addend(s: Sampler) -> Arguments:
    line = s.random(41)
    return {
        "A": s.random(40, 2),
        "x": s.random(2),
        "y": line[1:],
        "y_in": line[:-1],
        "beta": line[3:4],
    }


def _special_values(s: Sampler) -> Arguments:
    arguments = products(s, [(5, [6]), (1, [12]), (8, [1])])
    for matrix in arguments["A"]:
        matrix[-1, -1] = np.inf
    arguments["A"][0][1, 0] = np.nan
    return arguments


def _mixed_minibatches(s: Sampler) -> Arguments:
    return {
        "A": [s.random(5, 4), s.random(3, 6, 2), s.random(2, 3), s.random(4, 8)],
        "x": [s.random(4), s.random(6, 2), s.random(3, 1), s.random(5, 8).T],
    }


def _large_terms_both_ways(s: Sampler) -> Arguments:
    return {
        "A": [s.random(200, 300), s.random(260, 200).T, s.random(200, 1)],
        "x": [s.random(300), s.random(260), s.random(1)],
        "terms": [(0, 0, 0), (0, 1, 1), (0, 2, 2)],
    }


_SMALL = [
    (1, [24]),
    (12, [1]),
    (6, [16]),
    (1, [1]),
    (7, [5, 3]),
    (1, [19]),
    (9, [1]),
    (3, [70, 1, 35]),
]
_MODEL = [(1, [200]), (200, [1]), (800, [16]), (16, [800]), (61, [37, 211, 5]), (50, [1])] * 30
_MODEL += [(512, [1028]), (1, [50]), (3, [])]

SAMPLES = [
    Sample("small items", lambda s: products(s, _SMALL)),
    Sample("misaligned", lambda s: products(s, _SMALL[:3], offset=1, beta=1), dtypes=_FLOAT32),
    Sample("transposed", lambda s: products(s, [(8, [7]), (5, [4])], transposed=True, beta=2)),
    Sample("views", _views, dtypes=_FLOAT32),
    Sample("shared operands", _shared_operands, dtypes=_FLOAT32),
    Sample("coefficients", _coefficients),
    Sample(
        "one y_in",
        lambda s: products(s, _SMALL[:3]) | {"y_in": s.random(1), "beta": 2},
        dtypes=_FLOAT32,
    ),
    Sample(
        "alphas apart",
        lambda s: products(s, _SMALL[:2], alpha=[s.random(), s.random()]),
        dtypes=_FLOAT32,
    ),
    Sample("many buffers", _many_buffers),
    Sample("outputs are inputs", _swapped, dtypes=_FLOAT32),
    Sample("y_in and beta overlap y", _shifted_addend, dtypes=_FLOAT32),
    Sample("special values", _special_values, dtypes=_FLOAT32),
    Sample("no columns", lambda s: products(s, [(3, [0]), (0, [2])], gamma=1), dtypes=_FLOAT32),
    Sample("no rows", lambda s: products(s, [(0, [2])]), dtypes=_FLOAT32),
    Sample("many terms", lambda s: products(s, [(2, [3] * 70)]), dtypes=_FLOAT32),
    Sample(
        "one wide item", lambda s: {"A": s.random(2, 1100), "x": s.random(1100)}, dtypes=_FLOAT32
    ),
    Sample("stack", lambda s: {"A": s.random(3, 4, 5), "x": s.random(3, 5)}, dtypes=_FLOAT32),
    Sample(
        "minibatch",
        lambda s: products(s, [(5, [8]), (1, [3, 1])], batch=(16,), beta=1),
        dtypes=_EACH_SIZE,
    ),
    Sample(
        "minibatch at 16 bytes",
        lambda s: products(s, [(4, [6])], batch=(4,), offset=2, beta=1),
        dtypes=[np.dtype("f8")],
    ),
    Sample("mixed minibatches", _mixed_minibatches, dtypes=_EACH_SIZE),
    Sample("model", lambda s: products(s, _MODEL, beta=1), large=True),
    Sample("transposed model", lambda s: products(s, _MODEL, transposed=True), large=True),
    Sample(
        "model minibatch",
        lambda s: products(s, _MODEL[-9:], batch=(32,), beta=1),
        large=True,
        dtypes=_EACH_SIZE,
    ),
    Sample(
        "odd minibatch",
        lambda s: products(s, _MODEL[-9:], batch=(45,)),
        large=True,
        dtypes=_EACH_SIZE,
    ),
    Sample(
        "wide minibatch",
        lambda s: products(s, [(3, [5])], batch=(2000,)),
        large=True,
        dtypes=_EACH_SIZE,
    ),
    Sample("long rows", lambda s: products(s, [(7, [300007, 1]), (1, [1 << 20])]), large=True),
    Sample("long columns", lambda s: products(s, [(40, [30011])], transposed=True), large=True),
    Sample(
        "long minibatch",
        lambda s: products(s, [(6, [20000])], batch=(8,)),
        large=True,
        dtypes=_EACH_SIZE,
    ),
    Sample("tall", lambda s: products(s, [(300007, [3]), (100000, [1])], beta=1), large=True),
    Sample("large terms both ways", _large_terms_both_ways, large=True),
]


def _refusal(name: str, error: type[Exception], message: str, change: Any) -> Refusal:
    """Two sound products, with the arguments that `change` returns put in."""

    def arguments(s: Sampler) -> Arguments:
        sound = products(s, [(2, [3]), (4, [5])], beta=1)
        return sound | change(s, sound)

    return Refusal(name, arguments, error, message)


REFUSALS = [
    _refusal(
        "x too short",
        ValueError,
        r"term 1, A\[1\] \(4, 5\) @ x\[1\] \(4,\)",
        lambda s, a: {"x": [a["x"][0], s.random(4)]},
    ),
    _refusal(
        "y too long",
        ValueError,
        r"does not fit y\[1\] \(5,\)",
        lambda s, a: {"y": [a["y"][0], s.random(5)]},
    ),
    _refusal(
        "minibatch in x alone",
        ValueError,
        r"does not fit y\[0\] \(2,\)",
        lambda s, a: {"x": [s.random(3, 1), a["x"][1]]},
    ),
    _refusal(
        "minibatch in A alone",
        ValueError,
        "not a product of matching shapes",
        lambda s, a: {"A": [s.random(2, 3, 1), a["A"][1]]},
    ),
    _refusal(
        "a vector for a matrix",
        ValueError,
        r"A\[0\] has shape \(3,\)",
        lambda s, a: {"A": [s.random(3), a["A"][1]]},
    ),
    _refusal(
        "counts differ",
        ValueError,
        "A has 2 items, and x has 1",
        lambda s, a: {"x": a["x"][:1], "terms": None},
    ),
    _refusal(
        "too few outputs",
        ValueError,
        "y has 1 items",
        lambda s, a: {"y": a["y"][:1], "terms": None},
    ),
    _refusal("term past the end", IndexError, r"A\[2\]", lambda s, a: {"terms": [(0, 2, 0)]}),
    _refusal("negative term", IndexError, r"terms\[0\]", lambda s, a: {"terms": [(-1, 1, 1)]}),
    _refusal("float terms", TypeError, "integers", lambda s, a: {"terms": [(0.0, 0, 0)]}),
    _refusal("short terms", ValueError, r"\(T, 3\)", lambda s, a: {"terms": [(0, 0)]}),
    _refusal("beta without y", ValueError, "beta must be 0", lambda s, a: {"y": None}),
    _refusal(
        "new output without a term",
        ValueError,
        r"y\[0\] has no term",
        lambda s, a: {"y": None, "beta": 0, "terms": [(10**12, 0, 0)]},
    ),
    _refusal(
        "y_in of other shapes",
        ValueError,
        r"y_in\[0\] \(4,\) does not fit y\[0\] \(2,\)",
        lambda s, a: {"y_in": a["y"][::-1]},
    ),
    _refusal("three alphas", ValueError, "each of 2 outputs", lambda s, a: {"alpha": [1, 2, 3]}),
    _refusal("complex alpha", TypeError, "alpha must be real", lambda s, a: {"alpha": 1j}),
    _refusal(
        "mixed dtypes",
        TypeError,
        "x is float16, and A is float32",
        lambda s, a: {"x": [s.random(n, dtype="f2") for n in (3, 5)]},
    ),
    _refusal(
        "mixed items",
        TypeError,
        "float16",
        lambda s, a: {"x": [a["x"][0], s.random(5, dtype="f2")]},
    ),
    _refusal(
        "integers",
        TypeError,
        "A is int32",
        lambda s, a: {"A": [s.random(*item.shape, dtype="i4") for item in a["A"]]},
    ),
    _refusal(
        "outputs overlap",
        ValueError,
        r"y\[1\] overlaps",
        lambda s, a: {"y": [a["y"][1][1:3], a["y"][1]]},
    ),
    _refusal(
        "one output twice",
        ValueError,
        r"y\[1\] overlaps y\[0\]",
        lambda s, a: {"y": [a["y"][0]] * 2, "terms": [(0, 0, 0)]},
    ),
]
