"""NumPy's side of a comparison."""

import warnings

import numpy as np

from dualk.arrays import dtypes


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def numpy_reduce(x, op, axis=None, keepdims=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        if op == "norm":
            x = x if x.dtype in dtypes.FLOATS else x.astype(np.float64)
            return np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))
        return getattr(np, op)(x, axis=axis, keepdims=keepdims)
