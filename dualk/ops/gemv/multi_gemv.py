"""multi_gemv: `y[i] = gamma_i + beta_i * y_in[i] + alpha_i * sum(A[a] @ x[j] for i, a, j)`."""

from typing import Any, TypedDict, Unpack, overload

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.csr import Csr
from dualk.arrays.hints import ArrayLike, ArraysLike, Outputs, SparseLike
from dualk.arrays.layout import Shape
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse
from dualk.arrays.terms import Terms
from dualk.dispatch.calls import Cost
from dualk.dispatch.op import Op
from dualk.dispatch.tuning_keys import by_layout, ignored
from dualk.ops.gemv.matrices import by_matrices
from dualk.ops.gemv.merging import MERGING
from dualk.ops.gemv.problem import COEFFICIENTS, Problem, prepare
from dualk.ops.gemv.shapes import stored_elements
from dualk.ops.reduction.reference import SUM_ERROR
from dualk.runtime.discovery import DeviceLike

Items = list[np.ndarray]


class _Options(TypedDict, total=False):
    alpha: ArrayLike
    beta: ArrayLike
    gamma: ArrayLike
    terms: ArrayLike | None
    y_in: ArraysLike | None
    device: DeviceLike
    variant: str | None


@overload
def multi_gemv(
    A: ArraysLike | SparseLike, x: ArraysLike, y: Outputs, **options: Unpack[_Options]
) -> Outputs: ...
@overload
def multi_gemv(
    A: Array | Sparse, x: Array, y: None = None, **options: Unpack[_Options]
) -> Array: ...
@overload
def multi_gemv(A: Ragged, x: ArraysLike, y: None = None, **options: Unpack[_Options]) -> Ragged: ...
@overload
def multi_gemv(
    A: np.ndarray, x: np.ndarray, y: None = None, **options: Unpack[_Options]
) -> np.ndarray: ...
@overload
def multi_gemv(
    A: ArraysLike | SparseLike, x: ArraysLike, y: None = None, **options: Unpack[_Options]
) -> Array | Ragged | np.ndarray | Items: ...
def multi_gemv(
    A: ArraysLike | SparseLike,
    x: ArraysLike,
    y: ArraysLike | None = None,
    *,
    alpha: ArrayLike = 1,
    beta: ArrayLike = 0,
    gamma: ArrayLike = 0,
    terms: ArrayLike | None = None,
    y_in: ArraysLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """Many matrix-vector products of any shapes, in one launch.

    `y[i] = gamma + beta * y_in[i] + alpha * sum(A[a] @ x[j] for (i, a, j) in terms)`

    Parameters
    ----------
    A : array, Sparse, Ragged or list of arrays and Sparses
        One matrix, a stack of them, or matrices of any shapes.
    x : array, Ragged or list of arrays
        The vectors. A further last axis makes a minibatch.
    y : array, Ragged or list of arrays, optional
        The outputs, which are written in place. By default they are allocated.
    alpha, beta, gamma : scalar or array_like
        One value, or one for each output. With `beta=0`, `y_in` is not read.
    terms : Terms or array_like of int, shape (T, 3), optional
        Which products add up to which output. By default, `(i, i, i)` for each `i`.
    y_in : array, Ragged or list of arrays, optional
        By default, `y`.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Returns
    -------
    y : array, Ragged or list of arrays
        NumPy arrays if all the operands are on the host.

    Examples
    --------
    >>> ops.multi_gemv([np.ones((1, 2)), np.ones((2, 3))], [np.ones(2), np.ones(3)])
    [array([2.]), array([3., 3.])]
    """
    return MULTI_GEMV.run(A, x, y, alpha, beta, gamma, terms, y_in, device, variant)


def reference(y: Items, y_shape: Shape | None, **arguments: Any) -> None:
    arguments = _with_entries(**arguments)
    for output, values in zip(y, _evaluate(**arguments), strict=True):
        output[...] = values


def tolerance(y: Items, y_shape: Shape | None, terms: Terms, **arguments: Any) -> Items:
    """The allowed errors. `y_shape` is given if the result is one array, perhaps a stack."""
    arguments = _with_entries(**arguments)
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
    """The cost with beta other than 0."""
    i, a, j = problem.terms.table.T
    A, x, y = problem.A, problem.x, problem.y
    used = np.flatnonzero(np.bincount(a))
    elements = (
        stored_elements(A.sizes, problem.packings)[used].sum()
        + x.sizes[np.flatnonzero(np.bincount(j))].sum()
        + 2 * y.sizes.sum()
    )
    # A sparse entry also has a column, of two bytes at least.
    indices = 2 * stored_elements(0 * A.sizes, problem.packings)[used].sum()
    matrix_batch = np.where(A.ranks > 2, A.shapes[:, -1], 1).clip(1)
    batch = np.where(y.ranks > 1, y.shapes[:, -1], 1)
    products = stored_elements(A.sizes // matrix_batch, problem.packings)[a] * batch[i]
    return Cost(int(elements * problem.dtype.itemsize + indices), 2 * int(products.sum()))


def _with_entries(A: Items, sparse: tuple[Sparse | None, ...], **others: Any) -> dict[str, Any]:
    """A call's arguments, with the entries of each sparse matrix for its placeholder."""
    pairs = zip(A, sparse or [None] * len(A), strict=True)
    return {"A": [own.entries() if own else item for item, own in pairs], **others}


def _evaluate(
    A: list[Any], x: Items, y_in: Items, terms: Terms, alpha: Any, beta: Any, gamma: Any
) -> Items:
    sums = [np.zeros(item.shape) for item in y_in]
    for i, a, j in terms.table.tolist():
        if isinstance(A[a], Csr):
            sums[i] += A[a] @ x[j]
            continue
        matrix, vector = np.asarray(A[a], np.float64), np.asarray(x[j], np.float64)
        # einsum would take a broadcast factor out of the sum, and so miss inf - inf.
        sums[i] += np.vecdot(matrix.mT, vector.T) if matrix.ndim == 3 else matrix @ vector
    alpha, beta, gamma = (np.full(len(sums), each, np.float64) for each in (alpha, beta, gamma))
    return [
        gamma[i] + (beta[i] * y_in[i] if beta[i] else 0) + alpha[i] * sums[i]
        for i in range(len(sums))
    ]


MULTI_GEMV = Op(
    multi_gemv,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"A": by_matrices, "x": by_layout}
    | dict.fromkeys([*COEFFICIENTS, "terms", "y_in"], ignored),
    merging=MERGING,
)
