"""Calls of random that every variant must get right, and calls that must fail."""

import numpy as np

from dualk.testing import Refusal, Sample

_FLOAT32 = [np.dtype(np.float32)]
_WIDE = [np.dtype(np.float32), np.dtype(np.float64)]
SEED, COUNTER = 0x299F31D0_A4093822, 0x03707344_13198A2E


def call(out, **options):
    return {"out": out, "seed": SEED, "counter": COUNTER} | options


def _counter_in_the_output(s):
    out = s.random(300)
    return call(out, counter=out.view(np.int32)[1, ...])


SAMPLES = [
    Sample("uniform", lambda s: call(s.poisoned(3, 201))),
    Sample("normal", lambda s: call(s.poisoned(3, 67), distribution="normal"), dtypes=_WIDE),
    Sample("misaligned", lambda s: call(s.poisoned(70, offset=1), counter=-1), dtypes=_FLOAT32),
    Sample("no axes", lambda s: {"out": s.poisoned()}, dtypes=_FLOAT32),
    Sample("empty", lambda s: call(s.poisoned(0, 3)), dtypes=_FLOAT32),
    Sample("strided", lambda s: call(s.poisoned(5, 6, 7)[::-2, 1:].transpose(2, 0, 1))),
    Sample(
        "counter on the device",
        lambda s: call(s.poisoned(9), counter=s.exactly(-3, np.int32)),
        dtypes=_FLOAT32,
    ),
    Sample("counter in the output", _counter_in_the_output, dtypes=_FLOAT32),
    Sample("large", lambda s: call(s.poisoned(1_200_003)), large=True, dtypes=_FLOAT32),
]

REFUSALS = [
    Refusal("distribution", lambda s: call(s.random(3), distribution="beta"), ValueError, "beta"),
    Refusal("integers", lambda s: call(s.random(3, dtype="i4")), TypeError, "out is int32"),
    Refusal("list", lambda s: call([s.random(3)]), TypeError, "one array"),
    Refusal(
        "repeats", lambda s: call(np.broadcast_to(s.random(1), 3)), ValueError, "overlaps|read-only"
    ),
    Refusal("float seed", lambda s: call(s.random(3), seed=1.0), TypeError, "seed must be an int"),
    Refusal("negative seed", lambda s: call(s.random(3), seed=-1), ValueError, "seed is -1"),
    Refusal("long counter", lambda s: call(s.random(3), counter=2**64), ValueError, "2\\^64"),
    Refusal("float counter", lambda s: call(s.random(3), counter=s.random()), TypeError, "integer"),
    Refusal(
        "many counters",
        lambda s: call(s.random(3), counter=s.random(2, dtype="i4")),
        TypeError,
        "integer",
    ),
]
