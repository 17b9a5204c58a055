"""Calls of apply that must work, and calls that must fail. Few functions, so few kernels."""

import math

import numpy as np

import dualk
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
)


@dualk.elementwise
def lif(J, v, rest, dt):
    span = np.clip(dt - rest, 0, dt)
    v = v - (J - v) * np.expm1(-span / 0.02)
    fired = v > 1
    return fired / dt, np.where(fired, 0, v), np.where(fired, 0.002, rest - dt)


@dualk.elementwise
def axpy(a, x, y):
    return a * x + y


@dualk.elementwise
def swap(x, y):
    return y, x


def call(function, *operands, **options):
    return {"function": function, "operands": operands, **options}


def _neurons(make):
    J, v, rest, spikes = make(), make(), make(), make()
    return call(lif, J, v, rest, 0.5, out=(spikes, v, rest))


def _in_two_buffers(s):
    xs = [s.random(9), s.new_buffer().random(40), s.random(3)]
    return call(axpy, 2, xs, xs, out=[s.poisoned(9), s.poisoned(40), s.poisoned(3)])


def _shared_outputs(s):
    a, b, c = s.random(9), s.random(9), s.random(9)
    return call(
        swap, [s.random(9), a, s.random(9)], [1, 2, 3], out=([a, b, a], [c, c, c]), inc=True
    )


def _many_axes(s):
    """Its nest does not fit among a kernel's arguments."""
    xs = [s.random(*[2] * 15).transpose(s.rng.permutation(15)) for _ in range(12)]
    return call(dualk.elementwise(lambda *xs: sum(xs)), *xs)


SAMPLES = [
    Sample("neurons", lambda s: _neurons(lambda: s.random(1031)), dtypes=[F32, dtypes.BFLOAT16]),
    Sample("many neurons", lambda s: _neurons(lambda: each(s.random))),
    Sample(
        "dense",
        lambda s: call(axpy, s.dtype.type(3), s.random(3, 67), s.random(3, 67)),
        dtypes=[BOOL, I8, F16, F32, F64],
    ),
    Sample("no axes", lambda s: call(axpy, 2, s.random(), s.random())),
    Sample("empty", lambda s: call(axpy, 2, s.random(3, 0), s.random(1))),
    Sample("only scalars", lambda s: call(axpy, 2, 3.5, 1, out=s.poisoned(37))),
    Sample("misaligned input", lambda s: call(axpy, 2, s.random(70, offset=1), s.random(70))),
    Sample(
        "misaligned output",
        lambda s: call(axpy, 2, s.random(70), s.random(70), out=s.poisoned(70, offset=3)),
    ),
    Sample("row and column", lambda s: call(axpy, s.random(5, 1), s.random(36), s.random(5, 36))),
    Sample("short lines", lambda s: call(axpy, 2, s.random(37, 3), s.random(3))),
    Sample("transposed", lambda s: call(axpy, 2, s.random(35, 44), s.random(44, 35).T)),
    Sample(
        "scattered",
        lambda s: call(
            axpy,
            s.random(2, 1),
            s.random(4, 5, 3)[::-1, 1:, ::2].transpose(0, 2, 1),
            s.random(4)[::-1],
            out=s.random(4, 5, 4)[:, ::-3].T.transpose(2, 1, 0)[..., ::-1],
        ),
    ),
    Sample("rank 32", lambda s: call(axpy, 2, x := of_rank_32(s.random(128)[::2]), x)),
    Sample("many axes", _many_axes, large=True),
    Sample("host operand", lambda s: call(axpy, 2, np.ones(9, F32), s.random(9))),
    Sample("shifted", lambda s: call(axpy, 2, (x := s.random(74))[4:], x[:-4], out=x[:-4])),
    Sample("swapped", lambda s: call(swap, x := s.random(70), y := s.random(70), out=(x, y))),
    Sample(
        "casts and sums",
        lambda s: call(
            swap,
            s.random(70, dtype=F64),
            s.random(70, dtype=I8),
            out=(s.random(70, dtype=np.int64), s.random(70, dtype=F16)),
            inc=True,
        ),
    ),
    Sample("scalars by item", lambda s: call(axpy, [*range(len(SHAPES))], each(s.random), 1.5)),
    Sample("many views", lambda s: call(axpy, 2, x := awkward(s.random), s.random(), out=x)),
    Sample("two buffers", _in_two_buffers),
    Sample("shared outputs", _shared_outputs),
    Sample("no items", lambda s: call(axpy, 2, [], 1)),
    Sample("large", lambda s: _neurons(lambda: s.random(2100, 500)), large=True),
    Sample(
        "large items",
        lambda s: _neurons(lambda: each(s.random, [(700, 1001), (5,), (40_000,)])),
        large=True,
    ),
]


def _with(function):
    return lambda s: call(function, x := s.random(3), out=x)


REFUSALS = [
    Refusal(
        "shapes differ",
        lambda s: call(axpy, 2, s.random(2, 3), s.random(2)),
        ValueError,
        r"do not broadcast together: x \(2, 3\), y \(2,\)",
    ),
    Refusal(
        "a small output",
        lambda s: call(axpy, 2, s.random(2, 3), 1, out=s.random(3)),
        ValueError,
        r"out has shape \(3,\), and the results have \(2, 3\)",
    ),
    Refusal(
        "an item differs",
        lambda s: call(axpy, 2, [s.random(3), s.random(4)], s.random(3)),
        ValueError,
        r"x\[1\] \(4,\), y \(3,\)",
    ),
    Refusal(
        "an output item differs",
        lambda s: call(axpy, 2, [s.random(3), s.random(1, 4)], 1, out=[s.random(3), s.random(4)]),
        ValueError,
        r"out\[1\] has shape \(4,\)",
    ),
    Refusal(
        "too few scalars",
        lambda s: call(axpy, [1.5], [s.random(3), s.random(3)], 1),
        ValueError,
        "a has 1 items, and x has 2",
    ),
    Refusal(
        "one output for many",
        lambda s: call(axpy, 2, [s.random(3)], 1, out=s.random(3)),
        TypeError,
        "out must be a list",
    ),
    Refusal(
        "too few outputs",
        lambda s: call(swap, s.random(3), 1, out=s.random(3)),
        ValueError,
        "each of the function's 2 results",
    ),
    Refusal(
        "outputs overlap",
        lambda s: call(swap, 1, 2, out=((x := s.random(4))[1:], x[:-1])),
        ValueError,
        r"out\[1\] overlaps out\[0\]",
    ),
    Refusal(
        "an output repeats",
        lambda s: call(axpy, 1, 2, 3, out=[x := s.random(4), x]),
        ValueError,
        r"out\[1\] overlaps out\[0\]",
    ),
    Refusal(
        "floats into integers",
        lambda s: call(swap, s.random(3), 1, out=(s.random(3), s.random(3, dtype=I8))),
        TypeError,
        r"out\[1\] is int8, and cannot take a result of float32",
    ),
    Refusal("inc alone", lambda s: call(swap, s.random(3), 1, inc=True), ValueError, "out must"),
    Refusal("text", lambda s: call(axpy, "2", s.random(3), 1), TypeError, "a must hold real"),
    Refusal("complex", lambda s: call(axpy, 2j, s.random(3), 1), TypeError, "a must hold real"),
    Refusal(
        "an integer past the range",
        lambda s: call(axpy, 300, x := s.random(3, dtype=I8), 1, out=x),
        OverflowError,
        "300 out of bounds for int8",
    ),
    Refusal("a branch", _with(lambda x: x if x > 0 else 0), TypeError, "np.where"),
    Refusal("math", _with(lambda x: math.exp(x)), TypeError, r"np\.exp, not math\.exp"),
    Refusal("no result", _with(lambda x: None), TypeError, "must return a value"),
    Refusal(
        "too many arrays",
        lambda s: call(lambda x: (x,) * 60, s.random(3)),
        ValueError,
        "at most 60 arrays and scalars, and this needs 61",
    ),
]
