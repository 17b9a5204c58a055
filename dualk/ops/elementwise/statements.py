"""A reset, a copy or an elementwise_inc as a statement, which can fuse."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.expressions.traceable import Traceable
from dualk.fusion.statements import Form, Given, Picked, Statement, map_of

_add_product = Traceable(lambda total, *factors: total + reduce(operator.mul, factors))
_identity = Traceable(lambda value: value)


def move_statement(dst: Array | Picked, factors: Sequence[Given], inc: bool) -> Statement | None:
    """For `dst = value`, or `dst += product of the factors`; None if there can be none."""
    dtype = dst.dtype
    is_uniform = all(each.dtype == dtype for each in factors)
    if is_uniform and len(factors) <= 2 and dtype.kind in "iuf" and dtype.itemsize >= 4:
        term = factors if len(factors) == 2 else (None, *factors)
        return map_of(Form.SUM, (None, dst, *term) if inc else term, [dst])
    if not inc:
        if not np.can_cast(factors[0].dtype, dtype, "same_kind"):
            return None
        return _traced(_identity, factors, dst)
    # A scale is as wide as the sum, and no other cast is sure to round as the op's own does.
    if all(each.dtype in (dtype, dtypes.accumulator(dtype)) for each in factors):
        is_scaled = isinstance(factors[0], np.generic) and len(factors) > 1
        if is_uniform or is_scaled:
            return _traced(_add_product, [dst, *factors], dst)
    return None


def _traced(function: Traceable, operands: Sequence[Any], dst: Array | Picked) -> Statement | None:
    traced, inputs = function.traced(operands, (dst.dtype,))
    return map_of(traced.program, inputs, [dst])
