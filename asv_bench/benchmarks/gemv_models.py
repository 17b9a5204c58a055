"""The operands of the multi_gemv cases."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import dualk

from .common import WORKLOADS, assert_near, normal

CASES = WORKLOADS["multi_gemv"]
MINIBATCH = "action_selection_x20_batch32"


class Kind(NamedTuple):
    """All the outputs of one shape, stacked; with a stack of matrices and vectors for each term."""

    y: np.ndarray
    A: list[np.ndarray]
    x: list[np.ndarray]


class Model:
    def __init__(self, case: dict[str, Any], batch: tuple[int, ...] = ()):
        self.copies = case["copies"]
        self.kinds = [
            Kind(
                normal(count * self.copies, rows, *batch),
                [normal(count * self.copies, rows, n, seed=n) for n in lengths],
                [normal(count * self.copies, n, *batch, seed=n + 1) for n in lengths],
            )
            for count, rows, lengths in case["outputs"]
        ]

    @property
    def nbytes(self) -> int:
        return sum(stack.nbytes for y, A, x in self.kinds for stack in (y, y, *A, *x))

    def items(self) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray], np.ndarray]:
        """A, x, y and the terms, one copy of the model after another."""
        A, x, y, outputs = [], [], [], []
        for copy in range(self.copies):
            for kind in self.kinds:
                count = len(kind.y) // self.copies
                part = slice(copy * count, (copy + 1) * count)
                for matrices, vectors in zip(kind.A, kind.x, strict=True):
                    A += list(matrices[part])
                    x += list(vectors[part])
                    outputs += range(len(y), len(y) + count)
                y += list(kind.y[part])
        return A, x, y, np.column_stack([outputs, np.arange(len(A)), np.arange(len(A))])

    def on(self, device: dualk.Device) -> dict[str, Any]:
        """The arguments of ops.multi_gemv."""
        *operands, terms = self.items()
        A, x, y = (dualk.ragged(items, device=device) for items in operands)
        return {"A": A, "x": x, "y": y, "terms": dualk.terms(terms), "beta": 1}

    def check(self, y: Any) -> None:
        """After one call: the first and the last output of every kind, against float64."""
        per_copy = [len(kind.y) // self.copies for kind in self.kinds]
        for kind, count, end in zip(self.kinds, per_copy, np.cumsum(per_copy), strict=True):
            for item, output in (0, end - count), (-1, end - 1 - sum(per_copy)):
                terms = zip(kind.A, kind.x, strict=True)
                exact = kind.y[item] + sum(A[item] @ x[item].astype(np.float64) for A, x in terms)
                assert_near(np.asarray(y[int(output)]).reshape(exact.shape), exact, 1e-4)


@lru_cache(maxsize=1)
def model(name: str) -> Model:
    return Model(CASES["action_selection_x20"], (32,)) if name == MINIBATCH else Model(CASES[name])
