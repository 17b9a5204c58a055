"""multi_gemv: `y[i] = gamma_i + beta_i * y_in[i] + alpha_i * sum(A[a] @ x[j] for i, a, j)`."""

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import Shape
from dualk.arrays.terms import Terms
from dualk.dispatch.op import Cost, Spec
from dualk.ops.gemv.merging import MERGING
from dualk.ops.gemv.problem import Problem, prepare
from dualk.ops.gemv.shapes import columns_of

Items = list[np.ndarray]

SUM_ERROR = {np.dtype(np.float32): 2e-6, np.dtype(np.float64): 1e-14}
"""For each accumulator, as a share of the sum of the terms' magnitudes."""


def reference(y: Items, y_shape: Shape | None, **arguments: Any) -> None:
    for output, values in zip(y, _evaluate(**arguments), strict=True):
        output[...] = values


def tolerance(y: Items, y_shape: Shape | None, terms: Terms, **arguments: Any) -> Items:
    """`y_shape` is given where the result is one array, which may be a stack of the items."""
    magnitudes = {
        name: [abs(item) for item in value] if isinstance(value, list) else abs(value)
        for name, value in arguments.items()
    }
    allowed = []
    for output, exact, magnitude in zip(
        y, _evaluate(terms=terms, **arguments), _evaluate(terms=terms, **magnitudes), strict=True
    ):
        rounding = np.spacing(abs(exact).astype(output.dtype))
        allowed.append(SUM_ERROR[dtypes.accumulator(output.dtype)] * magnitude + rounding)
    return allowed if y_shape is None else [np.reshape(allowed, y_shape)]


def cost(problem: Problem) -> Cost:
    """With beta other than 0."""
    i, a, j = problem.terms.table.T
    A, x, y = problem.A, problem.x, problem.y
    elements = A.sizes[np.unique(a)].sum() + x.sizes[np.unique(j)].sum() + 2 * y.sizes.sum()
    columns = columns_of(x, x.shapes, 1, absent=1)[0]
    return Cost(int(elements) * problem.dtype.itemsize, 2 * int((y.sizes[i] * columns[j]).sum()))


def _evaluate(
    A: Items, x: Items, y_in: Items, terms: Terms, alpha: Any, beta: Any, gamma: Any
) -> Items:
    sums = [np.zeros(item.shape) for item in y_in]
    for i, a, j in terms.table.tolist():
        matrix, vector = np.asarray(A[a], np.float64), np.asarray(x[j], np.float64)
        sums[i] += np.einsum("mnb,nb->mb", matrix, vector) if matrix.ndim == 3 else matrix @ vector
    alpha, beta, gamma = (np.full(len(sums), each, np.float64) for each in (alpha, beta, gamma))
    return [
        gamma[i] + (beta[i] * y_in[i] if beta[i] else 0) + alpha[i] * sums[i]
        for i in range(len(sums))
    ]


SPEC = Spec(prepare, reference, tolerance, cost, MERGING)
