"""Calls of multi_gemv with sparse matrices that every variant must get right, or must refuse."""

import numpy as np
import scipy.sparse

import dualk
from dualk.testing import Refusal, Sample

_FLOAT32 = [np.dtype(np.float32)]
_EACH_SIZE = [np.dtype(name) for name in ("f2", "f4", "f8")]
"""Each dtype compiles kernels of its own, so a thorough test takes the other combinations."""


def with_lengths(rng, lengths, columns):
    """A SciPy matrix of normal values, whose rows have so many entries in random columns."""
    indices = [np.sort(rng.choice(columns, length, replace=False)) for length in lengths]
    starts = np.append(0, np.cumsum(lengths, dtype=int))
    arrays = rng.standard_normal(starts[-1]), np.concatenate([starts[:0], *indices]), starts
    return scipy.sparse.csr_array(arrays, shape=(len(lengths), columns))


def matrix(s, lengths, columns):
    return dualk.sparse(with_lengths(s.rng, lengths, columns), s.dtype, device="numpy")


def product(s, lengths, columns, *batch, **options):
    make_y = s.random if "beta" in options else s.poisoned
    A, x = matrix(s, lengths, columns), s.random(columns, *batch)
    return {"A": A, "x": x, "y": make_y(len(lengths), *batch), **options}


def _spikes(s, lengths, columns):
    """The zeros of x hide infinities of the matrix, and one NaN of x meets no entry."""
    host = with_lengths(s.rng, lengths, columns)
    x = s.random(columns)
    x[s.rng.random(columns) > 0.2] = -0.0
    host.data[x[host.indices] == 0] = np.inf
    x[np.setdiff1d(np.arange(columns), host.indices)[0]] = np.nan
    return {"A": dualk.sparse(host, s.dtype, device="numpy"), "x": x}


def _infinity_before_padding(s):
    x = s.random(9)
    x[0] = np.inf
    host = scipy.sparse.csr_array(np.float32([[2] + [0] * 8, [0] * 9, [0] + [1] * 8]))
    return {"A": dualk.sparse(host, s.dtype, device="numpy"), "x": x}


def _among_dense(s):
    shared = matrix(s, [3, 0, 5, 1], 6)
    return {
        "A": [shared, s.random(4, 6), matrix(s, [2] * 7, 6), s.random(3, 6), matrix(s, [0, 0], 0)],
        "x": [s.random(6), s.new_buffer().random(12)[::-2], s.random(0)],
        "y": [s.random(4), s.random(14)[::2], s.random(3), s.random(2), s.random(4)],
        "terms": [(0, 0, 0), (0, 1, 1), (1, 2, 1), (0, 0, 1), (2, 3, 0), (3, 4, 2), (4, 0, 0)],
        "alpha": s.random(5),
        "beta": [1, 2, 0, -1, 0.5],
        "gamma": 3,
    }


def _in_place(s):
    state = s.random(20)
    return {"A": matrix(s, [4] * 20, 20), "x": state, "y": state, "beta": 1}


def _strided_minibatch(s):
    A, x = matrix(s, [1, 12, 0], 30), s.random(3, 30).T
    return {"A": A, "x": x, "y": s.poisoned(3, 3).T[::-1], "y_in": s.random(3), "beta": 2}


def _uneven(s):
    lengths = np.minimum(s.rng.pareto(1, 3000) * 3, 30_000).astype(int)
    return product(s, [*lengths, 30_000], 90_000, alpha=-1)


SAMPLES = [
    Sample(
        "sparse",
        lambda s: product(s, [*range(12), 40, 70], 300, alpha=2, beta=0.5, gamma=1),
        dtypes=_EACH_SIZE,
    ),
    Sample("sparse and wide", lambda s: product(s, [2, 2, 3, 9], 200_000, 1), dtypes=_FLOAT32),
    Sample("sparse spikes", lambda s: _spikes(s, [7] * 40, 500), dtypes=_FLOAT32),
    Sample("sparse padding", _infinity_before_padding, dtypes=_FLOAT32),
    Sample("sparse and empty", lambda s: product(s, [0] * 3, 4, gamma=1), dtypes=_FLOAT32),
    Sample("sparse pieces", lambda s: product(s, [4100, 3], 4200, beta=1), dtypes=_FLOAT32),
    Sample("sparse among dense", _among_dense, dtypes=_FLOAT32),
    Sample("sparse in place", _in_place, dtypes=_FLOAT32),
    Sample("sparse minibatch", lambda s: product(s, [5, 0, 20], 40, 12, beta=-1), dtypes=_FLOAT32),
    Sample("sparse strided minibatch", _strided_minibatch, dtypes=_FLOAT32),
    Sample(
        "sparse spikes and wide",
        lambda s: _spikes(s, [2, 1, 3, 900], 300_000),
        large=True,
        dtypes=_FLOAT32,
    ),
    Sample("sparse uneven", _uneven, large=True, dtypes=_FLOAT32),
    Sample(
        "sparse pieces of a minibatch",
        lambda s: product(s, [9000, 1, 5000] + [30] * 300, 9000, 48),
        large=True,
        dtypes=_FLOAT32,
    ),
]


def _refused(s, **changes):
    """With one of SciPy's matrices, which is on no device."""
    A = with_lengths(s.rng, [1, 2], 3).astype(np.float32)
    return {"A": A, "x": s.random(3), "y": s.random(2)} | changes


REFUSALS = [
    Refusal("sparse shapes", lambda s: _refused(s, x=s.random(4)), ValueError, r"A\[0\] \(2, 3\)"),
    Refusal("sparse output", lambda s: _refused(s, y=s.random(3)), ValueError, "does not fit"),
    Refusal("sparse dtype", lambda s: _refused(s, x=s.random(3, dtype="f2")), TypeError, "float16"),
    Refusal(
        "sparse and complex",
        lambda s: _refused(s, A=scipy.sparse.eye_array(2, 3) * 1j),
        TypeError,
        "must be real",
    ),
]
