"""Along which axes a product's operands can be moved as vectors. Its tables tell."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.ops.convolution.planning.correlation import Correlation, Tensor
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores.design import Axis, Source

OFFSET, CODE, OUT = range(3)
RIGHT = 2
"""A term has its offset in the right operand where the others have theirs in the output."""


def reads(job: Correlation, products: Sequence[Product], axis: Axis, width: int) -> bool:
    def fits(each: Product) -> bool:
        along, across = (each.rows, each.terms) if axis == "rows" else (each.terms, each.rows)
        # A vector must be in the padding as a whole, or not at all.
        is_whole = _steps_by(along[:, CODE], 0, width)
        return is_whole and _are_vectors(along[:, OFFSET], across[:, OFFSET], width)

    return _is_aligned(job, job.image, width) and all(map(fits, products))


def writes(job: Correlation, products: Sequence[Product], axis: Axis, width: int) -> bool:
    def fits(each: Product) -> bool:
        along, across = (each.rows, each.columns) if axis == "rows" else (each.columns, each.rows)
        return _are_vectors(along[:, OUT], across[:, OUT], width)

    return _is_aligned(job, job.out, width) and all(map(fits, products))


def copies(job: Correlation, product: Product) -> tuple[Axis | None, Source]:
    """How to copy the right operand from where it lies, if it can be."""
    columns, terms = product.columns[:, OFFSET], product.terms[:, RIGHT]
    width = VECTOR_BYTES // job.dtype.itemsize
    if min(len(columns), len(terms)) < width or not _is_aligned(job, job.weights, width):
        return None, Source()
    k, step = np.arange(len(terms)), terms[1]
    run = int(np.argmax(terms != k * step)) or len(terms)
    gap = terms[run] - run * step if run < len(terms) else 0
    source = Source(len(columns), len(terms), columns[1], step, run, gap)
    if np.array_equal(terms, k * step + k // run * gap):
        if _are_vectors(terms, columns, width):
            return "terms", source
        # Tensor cores transpose only 16-bit elements.
        if job.dtype.itemsize == 2 and not gap and _are_vectors(columns, terms, width):
            return "columns", source
    return None, Source()


def _is_aligned(job: Correlation, tensor: Tensor, width: int) -> bool:
    return tensor.start % width == 0 and (job.groups == 1 or tensor.strides[0] % width == 0)


def _are_vectors(along: np.ndarray, across: np.ndarray, width: int) -> bool:
    """Whether the offsets `along[i] + across[j]` make aligned vectors along i."""
    if not _steps_by(along, 1, width):
        return False
    return not (along[::width] % width).any() and not (across % width).any()


def _steps_by(values: np.ndarray, step: int, width: int) -> bool:
    """Whether each run of `width` values rises by `step` from one to the next."""
    return len(values) % width == 0 and bool((np.diff(values.reshape(-1, width)) == step).all())
