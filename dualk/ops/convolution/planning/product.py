"""A correlation as matrix products whose operands are gathered through tables.

    out[rows.out[i] + columns.out[j]] = sum over k of
        left[rows.offset[i] + terms.left[k]] * right[columns.offset[j] + terms.right[k]]

Rows are the output's pixels, columns its filters, and terms the channels and taps. A left element
in the padding is zero, which one addition and one test find out: see `_codes`. A 1×1 filter, or one
as large as its image, leaves nothing but a plain matrix product. Nothing here knows how a kernel
multiplies its tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.phases import PhaseSet
from dualk.ops.convolution.planning.records import Field, Record

REAL_TERM = 1 << 30
"""A bit in the code of every term, which those that only fill up the last step lack."""


class Extent(NamedTuple):
    """The size of a product, or its number of tiles and steps."""

    rows: int
    columns: int
    terms: int


class Row(NamedTuple):
    """A row of the product: its offsets in the left operand and the output, and its code."""

    offset: Field
    code: Field
    out: Field


class Column(NamedTuple):
    """A column of the product: its offsets in the right operand, the bias and the output."""

    offset: Field
    bias: Field
    out: Field


class Term(NamedTuple):
    """A term of the product's sums: its offsets in the two operands, and its code."""

    left: Field
    code: Field
    right: Field


class Entry(NamedTuple):
    """What a kernel needs of a term to load from one operand."""

    offset: Field
    code: Field


class Product(NamedTuple):
    """The tables of one matrix product. They hold the offsets of the first group."""

    rows: Row
    columns: Column
    terms: Term
    guard: int
    """The bits that the sum of a row's code and a term's has, unless they meet in the padding."""

    @property
    def extent(self) -> Extent:
        return Extent(len(self.rows.out), len(self.columns.out), len(self.terms.code))


def extent(phases: PhaseSet, transposed: bool = False) -> Extent:
    """The size of a phase set's product, found without making its tables."""
    job = phases.job
    rows = job.batch * job.down.outputs * job.across.outputs
    columns = job.filters * phases.number
    terms = job.channels * job.down.taps * job.across.taps
    return Extent(columns, rows, terms) if transposed else Extent(rows, columns, terms)


def has_codes(job: Correlation) -> bool:
    """Whether the codes fit in 32 bits, as they do up to about 8,000 taps."""
    return 1 << 2 * (_field_bits(job.down) + _field_bits(job.across)) <= REAL_TERM


def is_transposed(job: Correlation, all_phases: Sequence[PhaseSet]) -> bool:
    """Whether to make the weights the left operand, so that the output runs along the rows.

    Only the left operand can have padding, and only columns a bias.
    """
    windows = [window for each in all_phases for window in (each.job.down, each.job.across)]
    if job.direction not in ("x", "w") or job.epilogue.bias or any(map(_field_bits, windows)):
        return False
    phase = all_phases[0].job
    return _least_step(phase, axes=(1, 3, 4)) > _least_step(job, axes=(1, 2, 3, 4))


def _least_step(job: Correlation, axes: Sequence[int]) -> float:
    """The output's shortest stride among these axes."""
    steps = (abs(job.out.strides[axis]) for axis in axes if job.out_shape[axis] > 1)
    return min(steps, default=math.inf)


def product(phases: PhaseSet, transposed: bool = False) -> Product:
    """The product of a phase set. Its rows and terms are in the order of the image's memory."""
    job = phases.job
    rows, columns, terms = rows_of(job), columns_of(phases), terms_of(job)
    if transposed:
        # There is no padding and no bias, so the fields that change their meaning are all 0.
        rows, columns = Row(*columns), Column(*rows)
        terms = terms._replace(left=terms.right, right=terms.left)
    down, across = _field_bits(job.down), _field_bits(job.across)
    return Product(rows, columns, terms, REAL_TERM | _guard(down) | _guard(across) << 2 * down)


def rows_of(job: Correlation) -> Row:
    """A row for each image and output pixel."""
    down, across, image, out = job.down, job.across, job.image.strides, job.out.strides
    (u_codes, _), (v_codes, _) = _codes(down, 0), _codes(across, 2 * _field_bits(down))
    n, u, v = map(np.arange, (job.batch, down.outputs, across.outputs))
    # Of spectra, the image is the one operand that does not hold re and im together.
    order = out if job.direction == "spectra" else image
    return _combinations(
        job.index_type,
        (order[1], Row(n * image[1], 0, n * out[1])),
        (order[3], Row(down.position(u, 0) * image[3], u_codes, u * out[3])),
        (order[4], Row(across.position(v, 0) * image[4], v_codes, v * out[4])),
    )


def columns_of(phases: PhaseSet) -> Column:
    """A column for each filter and phase."""
    job = phases.job
    f, weights, out = np.arange(job.filters), job.weights.strides, job.out.strides
    weights_down, weights_across = phases.weights_starts
    out_down, out_across = phases.out_starts
    return _combinations(
        job.index_type,
        (out[2], Column(f * weights[1], f * job.epilogue.bias_stride, f * out[2])),
        (out[4], Column(weights_down, 0, out_down)),
        (out[4], Column(weights_across, 0, out_across)),
    )


def terms_of(job: Correlation) -> Term:
    """A term for each channel and tap."""
    down, across, image, weights = job.down, job.across, job.image.strides, job.weights.strides
    (_, r_codes), (_, s_codes) = _codes(down, 0), _codes(across, 2 * _field_bits(down))
    c, r, s = map(np.arange, (job.channels, down.taps, across.taps))
    order = weights if job.direction == "spectra" else image
    return _combinations(
        job.index_type,
        (order[2], Term(c * image[2], REAL_TERM, c * weights[2])),
        (order[3], Term(r * down.dilation * image[3], r_codes, r * weights[3])),
        (order[4], Term(s * across.dilation * image[4], s_codes, s * weights[4])),
    )


def _combinations(index: np.dtype, *axes: tuple[int, Record]) -> Record:
    """A record for each place on a grid: the sum of one record from each axis.

    Each axis comes with a stride, and that with the shortest varies fastest.
    """
    ordered = [axes[axis][1] for axis in axis_order(tuple(stride for stride, _ in axes))]
    fields = [np.zeros(1, index)] * len(ordered[0])
    for records in ordered:
        pairs = zip(fields, np.broadcast_arrays(*records), strict=True)
        fields = [np.add.outer(outer, inner.astype(index)).ravel() for outer, inner in pairs]
    return type(ordered[0])(*fields)


def _guard(bits: int) -> int:
    """The guard of one axis: the top bit of each of its two bit fields."""
    return (1 << bits >> 1) * (1 + (1 << bits))


def _field_bits(window: Window) -> int:
    """The width of one bit field in an axis's codes, which is 0 if no tap leaves the image."""
    last = window.position(window.outputs - 1, window.taps - 1)
    if not window.taps or (window.start >= 0 and last < window.size):
        return 0
    return (min(window.outputs, window.taps) - 1).bit_length() + 1


def _codes(window: Window, shift: int) -> tuple[Any, Any]:
    """A code for each output, and one for each tap.

    An output has the taps `low <= tap < high` on the image. The sum of the codes has two bit
    fields, `half + tap - low` and `half + high - 1 - tap`, whose top bits say so. If
    there are fewer outputs than taps, the two change places.
    """
    bits = _field_bits(window)
    if not bits:
        return 0, 0
    if window.outputs < window.taps:
        return _codes(window.exchanged(), shift)[::-1]
    half, tap = 1 << (bits - 1), np.arange(window.taps)
    origins = window.position(np.arange(window.outputs), 0)
    low, high = (
        np.clip(-((origins - edge) // window.dilation), 0, window.taps) for edge in (0, window.size)
    )
    by_output, by_tap = half - low + (high << bits), tap + ((half - 1 - tap) << bits)
    return by_output << shift, by_tap << shift
