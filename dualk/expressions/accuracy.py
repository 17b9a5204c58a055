"""How far a device's results may lie from NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.expressions.evaluation import evaluate
from dualk.expressions.program import Node, Program

_BY_ULPS = {
    2: "cbrt log1p",
    3: "exp exp2 expm1 log log10 log2",
    4: "arccos arccosh arcsin arcsinh cos cosh hypot sin sinh",
    5: "arctan arctanh tan tanh",
    6: "arctan2",
    8: "logaddexp logaddexp2",
    16: "float_power power",
}
ULPS = {name: ulps for ulps, names in _BY_ULPS.items() for name in names.split()}
"""The most that each function is off in float32 and float64, by OpenCL's spec or by CUDA's.

Every other operation gives NumPy's bits, but for those below.
"""
_SOME_DEVICES_ULPS = {"divide": 3, "reciprocal": 3, "sqrt": 3}
"""OpenCL lets a device go without correct rounding for these."""
_ALL_ULPS = ULPS | _SOME_DEVICES_ULPS
_NUMPY_ULPS = 4
"""NumPy's own functions are off by as much."""


def allowed_errors(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """For each output, the sum of what it moves by when each function is as wrong as it may be."""
    exact = [np.asarray(each, np.float64) for each in evaluate(program, inputs)]
    allowed = [np.zeros_like(each) for each in exact]
    with np.errstate(all="ignore"):
        for position, node in enumerate(program.nodes):
            if node.op in _ALL_ULPS and dtypes.kind(node.dtype) == "f":
                up, down = (
                    evaluate(program, inputs, partial(_disturbed, node, position, sign))
                    for sign in (1, -1)
                )
                for total, right, *moved in zip(allowed, exact, up, down, strict=True):
                    distances = [abs(np.asarray(each, np.float64) - right) for each in moved]
                    total += np.fmax(np.fmax(*distances), 0)
    return allowed


def _disturbed(node: Node, wanted: int, sign: int, position: int, value: Any) -> Any:
    if position != wanted:
        return value
    limits, wide = dtypes.float_limits(node.dtype), np.asarray(value, np.float64)
    # A narrow float's function is a float32's, rounded. A logarithm of a sum can cancel to 0.
    ulps = 1 if node.dtype in dtypes.NARROW_FLOATS else _ALL_ULPS[node.op] + _NUMPY_ULPS
    least = 1 if node.op.startswith("logaddexp") else float(limits.smallest_normal)
    error = ulps * float(limits.eps) * np.maximum(abs(wide), least)
    moved = np.clip(wide + sign * error, -float(limits.max), float(limits.max))
    return np.where(np.isfinite(wide), moved, wide).astype(node.dtype)[()]
