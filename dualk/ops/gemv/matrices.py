"""Sparse matrices among the A of multi_gemv."""

from __future__ import annotations

from typing import Any

from dualk.arrays.csr import is_scipy_matrix
from dualk.arrays.sparse import Sparse
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout


def with_placeholders(stage: Stage, A: Any) -> tuple[Any, tuple[Sparse | None, ...]]:
    """A with an Array in place of each sparse matrix; and if it has any, each item's own or None.

    So the checks of shapes and dtypes, and the way of pointers to kernels, are the dense ones.
    """
    if not any(map(_is_sparse, {type(item): item for item in _items(A)}.values())):
        return A, ()
    is_list = isinstance(A, list | tuple)
    matrices = tuple(
        stage.sparse(f"A[{index}]" if is_list else "A", item) if _is_sparse(item) else None
        for index, item in enumerate(_items(A))
    )
    arrays = [
        own.placeholder if own else item for own, item in zip(matrices, _items(A), strict=True)
    ]
    return arrays if is_list else arrays[0], matrices


def by_matrices(A: Any) -> str:
    """How A counts towards a call's tuning key."""
    sparse = [item for item in _items(A) if _is_sparse(item)]
    if not sparse:
        return by_layout(A)
    sizes = len(_items(A)), len(sparse), sum(each.nnz for each in sparse)
    rows, columns = (sum(each.shape[axis] for each in sparse) for axis in (0, 1))
    return f"sparse:{sparse[0].dtype}{by_layout((*sizes, rows, columns))}"


def _items(A: Any) -> Any:
    return A if isinstance(A, list | tuple) else (A,)


def _is_sparse(value: object) -> bool:
    return isinstance(value, Sparse) or is_scipy_matrix(value)
