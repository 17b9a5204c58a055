"""Random expressions, as functions that NumPy can run too."""

import operator
import warnings

import numpy as np

from dualk.arrays import dtypes
from dualk.expressions.accuracy import ULPS
from tests.expressions.edges import UFUNCS

_OPERATORS = "add sub mul truediv floordiv mod lshift rshift and_ or_ xor lt le eq ne gt ge".split()  # noqa: SIM905
_CONSTANTS = 0, 1, -1, 2, 7, 100, 0.5, -0.0, 1e-3, np.inf, True, np.float32(1.5), np.int16(-3)
_LEFT_TO_THE_PROCESSOR = "fmax", "fmin", "maximum", "minimum", "copysign", "signbit"
"""Which zero is the larger, and the sign of a NaN."""
_FUNCTIONS = [
    *[(2, getattr(operator, name)) for name in 2 * _OPERATORS],
    *[(1, operator.neg), (1, abs), (1, operator.invert), (1, lambda x: x**2)],
    *[(3, np.where)] * 6,
    *[
        (ufunc.nin, ufunc)
        for ufunc in UFUNCS
        if ufunc.nout == 1 and ufunc.__name__ not in (*ULPS, *_LEFT_TO_THE_PROCESSOR)
    ],
]


def random_tree(rng, examples, depth, kinds=dtypes.ALL):
    """A function of operands like `examples`, whose bits are the same on every machine.

    It computes only in `kinds`, and its result depends on the first operand, which is an array.
    """

    def leaf():
        if rng.random() < 0.3:
            constant = _CONSTANTS[rng.integers(len(_CONSTANTS))]
            return lambda *operands: constant
        position = rng.integers(len(examples))
        return lambda *operands: operands[position]

    def grow(depth, is_spine):
        if not depth:
            return (lambda *operands: operands[0]) if is_spine else leaf()
        while True:
            arity, function = _FUNCTIONS[rng.integers(len(_FUNCTIONS))]
            if rng.random() < 0.1:
                arity, function = 1, _cast_to(kinds[rng.integers(len(kinds))])
            spine = rng.integers(arity)
            branches = [
                grow(depth - 1, True) if place == spine else grow(rng.integers(depth), False)
                for place in range(arity)
            ]
            if _is_defined(tree := _joined(function, branches), examples, kinds):
                return tree

    return grow(depth, True)


def _joined(function, branches):
    return lambda *operands: function(*[branch(*operands) for branch in branches])


def _cast_to(dtype):
    def cast(x):
        if dtypes.kind(x.dtype) == "f" and dtype.kind in "iu":
            raise TypeError("most edge values would be past the range")
        return x.astype(dtype)

    return cast


def _is_defined(tree, examples, kinds):
    try:
        with warnings.catch_warnings(action="ignore"):
            return tree(*examples).dtype in kinds
    except (TypeError, OverflowError):
        return False
