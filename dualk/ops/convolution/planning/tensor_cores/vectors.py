"""The axes along which a product's operands can be moved as vectors.

The answers come from the product's tables, so they hold for any layout: a vector is a run of
consecutive offsets that starts at a multiple of its length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.ops.convolution.planning.correlation import Correlation, Tensor
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores.arrangements import without_blanks
from dualk.ops.convolution.planning.tensor_cores.config import LINE, Axis, RightLayout, TensorConfig

PACKED: tuple[Axis | None, RightLayout] = None, RightLayout()
"""What `copies` says of a right operand that cannot be copied as it lies."""


def reads(job: Correlation, products: Sequence[Product], axis: Axis, width: int) -> bool:
    """Whether the left operand can be read along `axis` in vectors of `width` elements."""

    def fits(each: Product) -> bool:
        rows, terms = each.rows.offset, each.terms.left
        along, across = (rows, terms) if axis == "rows" else (terms, rows)
        # A vector must be in the padding as a whole, or not at all.
        codes = each.rows.code if axis == "rows" else each.terms.code
        return _steps_by(codes, 0, width) and _are_vectors(along, across, width)

    return _is_aligned(job, job.image, width) and all(map(fits, products))


def writes(job: Correlation, products: Sequence[Product], axis: Axis, width: int) -> bool:
    """Whether the output can be stored along `axis` in vectors of `width` elements."""

    def fits(each: Product) -> bool:
        along, across = (each.rows, each.columns) if axis == "rows" else (each.columns, each.rows)
        return _are_vectors(along.out, across.out, width)

    return _is_aligned(job, job.out, width) and all(map(fits, products))


def with_writes(
    config: TensorConfig, job: Correlation, can_write: Callable[[Axis, int], bool]
) -> TensorConfig:
    """The config with the output's type, and with stores of vectors where they are possible.

    They need a thread's rows to be neighbours, or its columns. Those come in pairs, and can be
    dealt out into longer runs: by packing, or in `piped` by copying or exchanging. `can_write`
    is `writes`, for the job and its products.
    """
    config = config._replace(out=job.out.pointer.dtype, writes=None)
    if without_blanks(job):
        return config._replace(writes="spaced")
    by_rows, by_columns = config._replace(writes="rows"), config._replace(writes="columns")
    if config.row_gap == 1 and can_write("rows", by_rows.row_run):
        return by_rows
    run = by_columns.column_run
    is_dealt = config.copies is None or by_columns.deals_copies or by_columns.exchanges_sums
    can_deal = is_dealt and config.tile.columns % (4 * run) == 0
    if can_deal and can_write("columns", run):
        return by_columns
    return config._replace(writes="pairs") if can_write("columns", 2) else config


def copies(job: Correlation, product: Product) -> tuple[Axis | None, RightLayout]:
    """The axis along which the right operand can be copied as it lies, if any, and its layout."""
    columns, terms = product.columns.offset, product.terms.right
    width = VECTOR_BYTES // job.dtype.itemsize
    if min(len(columns), len(terms)) < width or not _is_aligned(job, job.weights, width):
        return PACKED
    k, step = np.arange(len(terms)), terms[1]
    run = int(np.argmax(terms != k * step)) or len(terms)
    gap = terms[run] - run * step if run < len(terms) else 0
    column_step = columns[1] - columns[0]
    right_layout = RightLayout(len(columns), len(terms), column_step, step, run, gap)
    is_even = np.array_equal(columns, columns[0] + np.arange(len(columns)) * column_step)
    if is_even and np.array_equal(terms, k * step + k // run * gap):
        if _are_vectors(terms, columns, width):
            return "terms", right_layout
        # Tensor cores transpose only 16-bit elements. A gap must fall between two steps.
        is_steady = not gap or (job.direction == "x" and run % (2 * LINE) == 0)
        if job.dtype.itemsize == 2 and is_steady and _are_vectors(columns, terms, width):
            return "columns", right_layout
    return PACKED


def _is_aligned(job: Correlation, tensor: Tensor, width: int) -> bool:
    """Whether every group of a tensor starts at a multiple of `width` elements."""
    steps = tensor.group_strides if job.groups > 1 else ()
    return not any(offset % width for offset in (tensor.misalignment, *steps))


def _are_vectors(along: np.ndarray, across: np.ndarray, width: int) -> bool:
    """Whether the offsets `along[i] + across[j]` make aligned vectors along i."""
    if not _steps_by(along, 1, width):
        return False
    return not (along[::width] % width).any() and not (across % width).any()


def _steps_by(values: np.ndarray, step: int, width: int) -> bool:
    """Whether each run of `width` values rises by `step` from one to the next."""
    return len(values) % width == 0 and bool((np.diff(values.reshape(-1, width)) == step).all())
