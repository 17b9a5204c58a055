"""A stack of matrix products as a correlation with 1×1 filters.

An axis of the stack along which one operand repeats only gives the other more rows, or more
columns. Such axes join the matrices' own, so that many small products become one large one. The
other axes hold the correlation's groups.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from dualk.arrays.layout import ArrayLayout
from dualk.dispatch.plans import Operand
from dualk.ops.axes import simplify
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor, Window
from dualk.ops.linalg.matmul import Problem

_ROW_AXES = 3
"""A correlation's rows lie along its batch, down and across."""


class Axis(NamedTuple):
    """An axis of the output, with each operand's stride along it."""

    length: int = 1
    out: int = 0
    left: int = 0
    right: int = 0


@lru_cache(maxsize=16)
def orientations(problem: Problem, max_allocation: int) -> tuple[Correlation, Correlation]:
    """The correlations of `out = a @ b` and of `out.T = b.T @ a.T`.

    Methods treat their two operands differently, so one of these is often much the faster.
    """
    a, b, out = problem.a, problem.b, problem.out
    turned = problem._replace(a=_transposed(b), b=_transposed(a), out=_transposed(out))
    return _correlation(problem, "ab", max_allocation), _correlation(turned, "ba", max_allocation)


def _transposed(view: ArrayLayout) -> ArrayLayout:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _correlation(problem: Problem, names: str, max_allocation: int) -> Correlation:
    """`names` are those that the problem's left and right operands have in the call."""
    left, right, out = problem.a, problem.b, problem.out
    *left_steps, left_term = left.strides
    *right_steps, right_term, right_column = right.strides
    strides = out.strides, (*left_steps, 0), (*right_steps, 0, right_column)
    *stack, own_row, own_column = map(Axis, out.shape, *strides)

    rows = _merged([own_row, *(axis for axis in stack if not axis.right)])
    rows.sort(key=lambda axis: -axis.length)
    down, batch, across, *spare_rows = rows + [Axis()] * (_ROW_AXES - len(rows))
    *spare_columns, column = _merged(
        [own_column, *(axis for axis in stack if axis.right and not axis.left)]
    )
    groups = _merged(
        [*(axis for axis in stack if axis.left and axis.right), *spare_rows, *spare_columns]
    )

    def tensor(name: str, view: ArrayLayout, role: str, *inner: int) -> Tensor:
        *stack_strides, step = (getattr(axis, role) for axis in groups)
        operand = Operand(name, view.dtype)
        return Tensor(operand, (step, *inner), view.misalignment, tuple(stack_strides))

    return Correlation(
        "matmul",
        math.prod(axis.length for axis in groups),
        batch.length,
        column.length,
        problem.terms,
        Window(down.length, 1, down.length, 1, 1, 0),
        Window(across.length, 1, across.length, 1, 1, 0),
        tensor(names[0], left, "left", batch.left, left_term, down.left, across.left),
        tensor(names[1], right, "right", column.right, right_term, 0, 0),
        tensor("out", out, "out", batch.out, column.out, down.out, across.out),
        Epilogue.scaling(out.dtype, problem.alpha_on_device, problem.beta_on_device),
        problem.precision,
        max_allocation,
        stack=tuple(axis.length for axis in groups[:-1]),
    )


def _merged(axes: list[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements, in the order of the output's memory."""
    ordered = sorted((axis for axis in axes if axis.length > 1), key=lambda axis: -abs(axis.out))
    if not ordered:
        return [Axis()]
    lengths, *strides = zip(*ordered, strict=True)
    merged = simplify(lengths, strides, reorder=False)
    return list(map(Axis, merged.shape, *merged.strides))
