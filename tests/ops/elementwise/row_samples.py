"""Calls of copy with a row index that every variant must get right, and calls that must fail."""

import numpy as np

from dualk.testing import Refusal, Sample
from tests.ops.elementwise.copy_samples import call


def row(s, number, dtype=np.int32):
    return s.exactly(number, dtype)


def _many(s):
    log = s.random(4, 9)
    return call(
        [s.random(5), s.random(2, 3).T, s.new_buffer().random(), s.random(0), s.random(4)],
        [log[:, :5], s.random(2, 3, 2), s.random(3, 7), s.random(2, 0), log[:, 5:][0]],
        dst_index=[row(s, 6), row(s, -1), row(s, 1), row(s, 0), None],
    )


def _one_output(s):
    src, log = [s.random(5) for _ in range(3)], s.random(3, 5)
    return call(src, [log] * 3, dst_index=[row(s, n) for n in (1, 2, 4)], inc=True)


def _index_in_the_output(s):
    log = s.exactly(np.ones((3, 700)), np.int32)
    return call(s.random(700, dtype=np.int32), log, dst_index=log[1, 0, ...])


def _within(s, make_source):
    log = s.random(4, 150)
    return call(make_source(log), log, src_index=row(s, 1), dst_index=row(s, 5))


SAMPLES = [
    Sample("to a row", lambda s: call(s.random(601), s.random(3, 601), dst_index=row(s, -7))),
    Sample("to an element", lambda s: call(2.5, s.random(5), dst_index=row(s, 2**31 - 1))),
    Sample(
        "from a strided row",
        lambda s: call(
            s.random(5, 3, 4, 6, dtype=np.int8).transpose(1, 3, 2, 0)[::-1, ::2],
            s.poisoned(2, 3, 4, 5, dtype=np.float16)[:, :, ::-1],
            src_index=row(s, 2**64 - 2, np.uint64),
        ),
    ),
    Sample("rows of many", _many),
    Sample("rows of one output", _one_output),
    Sample("row index in the output", _index_in_the_output),
    Sample("row onto itself", lambda s: _within(s, lambda log: log)),
    Sample("row onto its reverse", lambda s: _within(s, lambda log: log[:, ::-1])),
    Sample(
        "large row",
        lambda s: call(s.random(301, 703).T, s.random(2, 703, 301), dst_index=row(s, 1)),
        large=True,
    ),
]


def _refused(name, error, message, src=(2,), dst=(3, 2), **options):
    def arguments(s):
        return call(s.random(*src), s.random(*dst), **{"dst_index": row(s, 0)} | options)

    return Refusal(name, arguments, error, message)


REFUSALS = [
    _refused("row too short", ValueError, r"src \(3,\) .* a row of dst \(2,\)", src=(3,)),
    _refused("no rows", IndexError, r"row of dst, which has shape \(0, 2\)", dst=(0, 2)),
    _refused("row of a scalar", IndexError, r"row of dst, which has shape \(\)", src=(), dst=()),
    _refused("float row", IndexError, "must be an integer", dst_index=np.array(1, "f4")),
    _refused("row and array", IndexError, "src_index must be a 0-d array", src_index=[0, 1]),
    _refused("row and triangle", ValueError, "triangle cannot", src=(2, 2), triangle="lower"),
    Refusal(
        "rows and arrays",
        lambda s: call(1, [s.random(2), s.random(2)], dst_index=[row(s, 0), [1]]),
        IndexError,
        "dst_index must be a 0-d array",
    ),
    Refusal(
        "too few row indices",
        lambda s: call(1, [s.random(2), s.random(2)], dst_index=[row(s, 0)]),
        ValueError,
        "dst_index has 1 items",
    ),
]
