"""The awkward values of every dtype, and functions that apply every ufunc to them."""

import warnings

import numpy as np

from dualk.arrays import dtypes

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
    - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        # The last ones lie just past a tie of bfloat16, where rounding twice goes wrong.
        ties = [(1 << top) + (1 << top - 8) + 1 for top in (30, 31, 62, 63)]
        sizes = [0, 1, 2, 3, 6, 7, bits - 1, bits, 100, high // 3, high - 1, high, *ties]
        values = {low, low + 1, *sizes, *(-size for size in sizes)}
        return np.array(sorted(each for each in values if low <= each <= high), dtype)
    limits = dtypes.float_limits(dtype)
    extremes = limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf
    ties = [1 + 2.0**-bit + 2.0**-40 for bit in (8, 11)]
    sizes = np.array(
        [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 20, 100.75, 6e4, *ties, *map(float, extremes)]
    )
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def edge_pairs(first, second):
    """Two vectors with every pair of the dtypes' edge values."""
    return tuple(each.ravel() for each in np.meshgrid(edge_values(first), edge_values(second)))


def natural(x):
    """An exponent that NumPy takes for integers too."""
    return np.maximum(x, 0) if x.dtype.kind == "i" else x


def applications(first, second):
    """By name, each function of two operands of these dtypes that has one result."""
    found = {}
    for ufunc in UFUNCS:
        if ufunc.nin == 1 and first != second:
            continue
        for index in range(ufunc.nout):
            found[ufunc.__name__ + f"[{index}]" * (ufunc.nout > 1)] = _application(ufunc, index)
    found["where"] = lambda x, y: np.where(x, x, y)
    found["clip"] = lambda x, y: np.clip(x, y, 2)
    if first == second:
        found |= {f"astype {to}": lambda x, y, to=to: x.astype(to) for to in dtypes.ALL}
    return {name: each for name, each in found.items() if _is_defined(each, first, second)}


def _application(ufunc, index):
    def apply(x, y):
        result = ufunc(*(x, natural(y) if ufunc is np.power else y)[: ufunc.nin])
        return result[index] if ufunc.nout > 1 else result

    return apply


def _is_defined(function, first, second):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(np.ones(1, first), np.ones(1, second)).dtype in dtypes.ALL
    except TypeError:
        return False
