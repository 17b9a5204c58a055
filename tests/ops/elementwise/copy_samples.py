"""Calls of copy that must work, and calls that must fail."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal, Sample
from tests.ops.elementwise.operands import (
    AWKWARD_SHAPES,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    awkward,
    each,
    in_two_buffers,
    of_rank_32,
    special,
)

U8, I64 = map(np.dtype, ("u1", "i8"))


def call(src: Any, dst: Any, **options: Any) -> dict[str, Any]:
    return {"src": src, "dst": dst, **options}


def _near_a_tie(s: Sampler) -> dict[str, Any]:
    """These round to the wrong float16 if they pass through float32."""
    return call(s.exactly([1 + 2**-11 + 2**-30] * 5, F64), s.poisoned(5, dtype=F16))


def _near_a_bfloat16_tie(s: Sampler) -> dict[str, Any]:
    """Likewise for bfloat16; and true ties, which go to even."""
    values = [2**30 + 2**22 + 1, -(2**30) - 3 * 2**22 + 1, 257, 259, 0] * 4
    return call(s.exactly(values), s.poisoned(20, dtype=dtypes.BFLOAT16))


def _shared_rows(s: Sampler) -> dict[str, Any]:
    y = s.random(4, 3)
    sources = [s.random(2, 3), s.random(3, 4).T, s.random(5), s.random(3)]
    indices = {"src_index": [None, None, [4, 0, 4], None], "dst_index": [[3, 3], None, None, [-1]]}
    return call(sources, [y] * 4, inc=True, **indices)


def _rows_of_many_sizes(s: Sampler) -> dict[str, Any]:
    shapes = [(3, 20), (3,), (3, 0), (3, 17), (3, 2, 2), (3,)]
    indices = [[2, 0, 2], [1, 1, 1], [0, 1, 2], [0, 2, 0], [2, 1, 0], [1, 1, 0]]
    return call(each(s.random, shapes), each(s.random, shapes), dst_index=indices, inc=True)


ONE_ARRAY = [
    Sample("dense", lambda s: call(s.random(3, 67), s.poisoned(3, 67)), dtypes=dtypes.ALL),
    Sample("misaligned", lambda s: call(s.random(2500, offset=1), s.poisoned(2500, offset=2))),
    Sample("bits", lambda s: call(special(s), s.poisoned(5)), dtypes=dtypes.FLOATS),
    Sample("no axes", lambda s: call(s.random(), s.poisoned())),
    Sample("empty", lambda s: call(s.random(3), s.poisoned(0, 3))),
    Sample("scalar", lambda s: call(2, s.poisoned(5))),
    Sample("leading ones", lambda s: call(s.random(1, 1, 5), s.poisoned(5))),
    Sample("reversed", lambda s: call(s.random(2, 41)[:, ::-1], s.poisoned(2, 41)[::-1])),
    Sample("broadcast", lambda s: call(s.random(3, 1, 40), s.poisoned(3, 2, 40))),
    Sample(
        "block",
        lambda s: call(s.random(7, 83)[1:, 3:-2], s.new_buffer().random(9, 81)[2:8, 1:79]),
        dtypes=[F16, F32],
    ),
    Sample("interleaved", lambda s: call((a := s.random(9, 4))[:, :2], a[:, 2:])),
    Sample("rank 32", lambda s: call(of_rank_32(s.random(64)), of_rank_32(s.random(64)).T.T[::-1])),
    Sample(
        "transposed",
        lambda s: call(s.random(70, 37).T, s.poisoned(37, 70)),
        dtypes=[F16, F32, F64],
    ),
    Sample(
        "few channels",
        lambda s: call(s.random(2, 3, 5, 9).transpose(0, 2, 3, 1), s.poisoned(2, 5, 9, 3)),
    ),
    Sample("transposed onto itself", lambda s: call((a := s.random(9, 9)).T, a)),
    Sample("shifted", lambda s: call((a := s.random(6))[:-1], a[1:])),
    Sample("doubled", lambda s: call(a := s.random(50), a, inc=True), dtypes=[BOOL, I8, F32]),
    Sample("widened", lambda s: call(s.random(9), s.poisoned(9, dtype=F32)), dtypes=[F16, I64]),
    Sample("sign extended", lambda s: call(s.random(9), s.poisoned(9, dtype=I64)), dtypes=[I8]),
    Sample("narrowed", _near_a_tie),
    Sample("narrowed to bfloat16", _near_a_bfloat16_tie, dtypes=[I64, F64]),
    Sample("lower", lambda s: call(s.random(9, 44), s.poisoned(9, 44), triangle="lower", k=30)),
    Sample("upper", lambda s: call(s.random(9, 7).T, s.poisoned(2, 7, 9), triangle="upper", k=-2)),
    Sample("lower in place", lambda s: call(a := s.random(2, 9, 7)[:, ::-1], a, triangle="lower")),
    Sample("lower of a row", lambda s: call(s.random(5), s.poisoned(5, 5), triangle="lower")),
    Sample(
        "far diagonal", lambda s: call(s.random(3, 4), s.random(3, 4), triangle="upper", k=2**70)
    ),
]

MANY = [
    Sample("many", lambda s: call(each(s.random), each(s.poisoned)), dtypes=[F16, F32]),
    Sample("many views", lambda s: call(awkward(s.random), each(s.poisoned, AWKWARD_SHAPES))),
    Sample("into views", lambda s: call(each(s.random, AWKWARD_SHAPES), awkward(s.random))),
    Sample("many cast", lambda s: call(each(s.random, dtype=F64), each(s.poisoned))),
    Sample("one to many", lambda s: call(s.random(3), each(s.poisoned, [(2, 3), (3,), (4, 1, 3)]))),
    Sample("many buffers", lambda s: call(in_two_buffers(s, 4, 5), in_two_buffers(s, 4, 5)[::-1])),
    Sample("swapped", lambda s: call(pair := [s.random(5), s.random(5)], pair[::-1])),
    Sample(
        "many triangles",
        lambda s: call(
            [s.random(4, 5), s.random(3)], each(s.random, [(4, 5), (3, 3)]), triangle="upper"
        ),
    ),
    Sample(
        "shared",
        lambda s: call(each(s.random, [(3, 5), (5,), (3, 1)] * 9), [s.random(3, 5)] * 27, inc=True),
        dtypes=[F16, F32],
    ),
    Sample("shared with itself", lambda s: call([y := s.random(5), y], [y, y], inc=True)),
    Sample(
        "shared across buffers",
        lambda s: call(in_two_buffers(s, 3, 20), [s.random(20)] * 3, inc=True),
        dtypes=[F16, F32],
    ),
    Sample(
        "shared to and fro", lambda s: call(in_two_buffers(s, 9, 20), [s.random(20)] * 9, inc=True)
    ),
]

INDEXED = [
    Sample("gather", lambda s: call(s.random(5, 19), s.poisoned(4, 19), src_index=[4, -1, 0, 2])),
    Sample(
        "gather a table",
        lambda s: call(s.random(5, 3), s.poisoned(2, 2, 3), src_index=[[4, 1], [0, 1]]),
    ),
    Sample("gather a row", lambda s: call(s.random(5), s.poisoned(2, 3), src_index=[4, 1, 1])),
    Sample(
        "scatter",
        lambda s: call(s.random(3), s.random(9)[::-1], dst_index=s.exactly([8, 0, 3], U8)),
    ),
    Sample("scatter a scalar", lambda s: call(7, s.random(4, 2), dst_index=[1, 3])),
    Sample(
        "masks",
        lambda s: call(
            s.random(3, 2), s.random(2, 2), src_index=[True, False, True], dst_index=[True, True]
        ),
    ),
    Sample("nothing picked", lambda s: call(s.random(3), s.random(4, 3), dst_index=[])),
    Sample("permuted in place", lambda s: call(a := s.random(3, 4), a, src_index=[2, 0, 1])),
    Sample(
        "repeats",
        lambda s: call(s.random(300), s.random(7), dst_index=s.rng.integers(-7, 7, 300), inc=True),
        dtypes=[F16, F32],
    ),
    Sample(
        "rows of a triangle",
        lambda s: call(s.random(4, 5), s.poisoned(2, 5), src_index=[3, 0], triangle="lower", k=1),
    ),
    Sample(
        "one index for many",
        lambda s: call(
            each(s.random, [(4,), (5, 2)]),
            each(s.poisoned, [(2,), (2, 2)]),
            src_index=np.array([3, -1]),
        ),
    ),
    Sample(
        "halves of one output",
        lambda s: call([s.random(2), s.random(1)], [s.random(4)] * 2, dst_index=[[0, 3], [1]]),
    ),
    Sample("shared rows", _shared_rows),
    Sample("rows of many sizes", _rows_of_many_sizes),
    Sample(
        "long rows",
        lambda s: call(s.random(3, 1100), s.random(2, 1100), dst_index=[1, 0, 1], inc=True),
    ),
]

LARGE = [
    Sample(
        "large sums of picks",
        lambda s: call(
            s.random(9000), s.random(3000), dst_index=s.rng.zipf(1.3, 9000) % 3000, inc=True
        ),
        True,
    ),
    Sample(
        "large rows picked",
        lambda s: call(s.random(3, 70001), s.poisoned(4, 70001), src_index=[2, 0, 2, 1]),
        True,
    ),
    Sample(
        "large block", lambda s: call(s.random(2100, 2100)[1:, 3:], s.poisoned(2099, 2097)), True
    ),
    Sample(
        "large transpose",
        lambda s: call(s.random(3, 515, 301).transpose(0, 2, 1), s.poisoned(3, 301, 515)),
        True,
    ),
    Sample(
        "large triangle",
        lambda s: call(s.random(2100, 2100), s.poisoned(2100, 2100), triangle="upper"),
        True,
    ),
    Sample(
        "large items",
        lambda s: call(
            [s.random(700, 501).T, s.random(3)], each(s.poisoned, [(501, 700), (90000, 3)])
        ),
        True,
    ),
]

SAMPLES = [*ONE_ARRAY, *MANY, *INDEXED, *LARGE]


def _refused(name: str, error: type[Exception], message: str, **options: Any) -> Refusal:
    """A copy of (3, 2) to (3, 2), with options that are wrong."""
    return Refusal(name, lambda s: call(s.random(3, 2), s.random(3, 2), **options), error, message)


REFUSALS = [
    Refusal(
        "shapes differ",
        lambda s: call(s.random(6), s.random(2, 3)),
        ValueError,
        r"src \(6,\) does not broadcast to dst \(2, 3\)",
    ),
    Refusal(
        "an item differs",
        lambda s: call([s.random(3), s.random(2)], [s.random(3), s.random(4)]),
        ValueError,
        r"src\[1\] \(2,\) does not broadcast to dst\[1\] \(4,\)",
    ),
    Refusal(
        "too many items",
        lambda s: call([s.random(3), s.random(3)], [s.random(3)]),
        ValueError,
        "src has 2 items, and the output has 1",
    ),
    Refusal(
        "many to one", lambda s: call([s.random(3)], s.random(3)), TypeError, "src must be one"
    ),
    Refusal(
        "float to integer",
        lambda s: call(s.random(3), s.random(3, dtype=I64)),
        TypeError,
        "src is float32, which does not cast to dst's int64",
    ),
    Refusal("scalar to integer", lambda s: call(1.5, s.random(3, dtype=I8)), TypeError, "not cast"),
    Refusal(
        "triangle of a scalar",
        lambda s: call(s.random(), s.random(2, 2), triangle="lower"),
        ValueError,
        "src has no axes",
    ),
    Refusal(
        "index of a scalar", lambda s: call(1, s.random(1), src_index=[0]), IndexError, "no axes"
    ),
    Refusal(
        "one row from two items",
        lambda s: call(s.random(1), [s.random(4)] * 2, dst_index=[[0, 3], [-1]]),
        ValueError,
        r"dst\[1\]\[dst_index\[1\]\] repeats a row",
    ),
    _refused("repeats", ValueError, r"dst\[dst_index\] repeats a row", dst_index=[0, 1, -3]),
    _refused(
        "past the end", IndexError, r"src_index holds 3, .* src \(3, 2\)", src_index=[0, 3, 1]
    ),
    _refused("before the start", IndexError, "dst_index holds -4", dst_index=[0, -4, 1]),
    _refused("huge index", IndexError, "out of range", src_index=np.array([2**64 - 1], "u8")),
    _refused("float index", IndexError, "integers or booleans", src_index=[0.0, 1.0, 2.0]),
    _refused("scalar index", IndexError, "src_index must be an array", src_index=1),
    _refused("short mask", IndexError, r"mask of shape \(2,\)", dst_index=[True, False]),
    _refused("too few rows", ValueError, r"src\[src_index\] \(2, 2\) does not", src_index=[0, 1]),
    _refused("unknown triangle", ValueError, "triangle must be", triangle="left"),
    _refused("k alone", ValueError, "without a triangle", k=1),
    _refused("k is a float", TypeError, "k must be an integer", triangle="lower", k=1.0),
]
