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
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.phases import Phases

REAL_TERM = 1 << 30
"""Is in the code of every term, and not in those that only fill up the last step."""


class Extent(NamedTuple):
    rows: int
    columns: int
    terms: int


class Product(NamedTuple):
    rows: np.ndarray
    """(offset, code, out) for each."""
    columns: np.ndarray
    """(offset, bias, out)"""
    terms: np.ndarray
    """(left, code, right)"""
    guard: int
    """The bits that the sum of a row's code and a term's has, unless they meet in the padding."""


def extent(phases: Phases, transposed: bool) -> Extent:
    job = phases.job
    rows = job.batch * job.down.outputs * job.across.outputs
    columns = job.filters * len(phases.out_offsets)
    terms = job.channels * job.down.taps * job.across.taps
    return Extent(columns, rows, terms) if transposed else Extent(rows, columns, terms)


def has_codes(job: Correlation) -> bool:
    """Whether the codes fit: they do up to about 8,000 taps."""
    return 1 << 2 * (_field_bits(job.down) + _field_bits(job.across)) <= REAL_TERM


def is_transposed(job: Correlation, all_phases: Sequence[Phases]) -> bool:
    """Whether to make the weights the left operand, so that the output runs along the rows.

    Only the left operand can have padding, and only columns a bias, which gradients lack.
    """
    windows = [window for each in all_phases for window in (each.job.down, each.job.across)]
    if job.direction not in ("x", "w") or any(map(_field_bits, windows)):
        return False
    phase = all_phases[0].job
    return _least_step(phase, axes=(1, 3, 4)) > _least_step(job, axes=(1, 2, 3, 4))


def _least_step(job: Correlation, axes: Sequence[int]) -> float:
    steps = (abs(job.out.strides[axis]) for axis in axes if job.out_shape[axis] > 1)
    return min(steps, default=math.inf)


def product(phases: Phases, transposed: bool) -> Product:
    """For the first group. Rows and terms are in the order of the image's memory."""
    job, down, across = phases.job, phases.job.down, phases.job.across
    image, weights, out = job.image.strides, job.weights.strides, job.out.strides
    u_codes, r_codes, down_guard = _codes(down, shift=0)
    v_codes, s_codes, across_guard = _codes(across, shift=2 * _field_bits(down))
    n, f, c = map(np.arange, (job.batch, job.filters, job.channels))
    u, v, r, s = map(np.arange, (down.outputs, across.outputs, down.taps, across.taps))
    # Of spectra, the image is the one operand that does not hold its parts together.
    row_order, term_order = (out, weights) if job.direction == "spectra" else (image, image)
    rows = _combinations(
        (row_order[1], n * image[1], 0, n * out[1]),
        (row_order[3], down.position(u, 0) * image[3], u_codes, u * out[3]),
        (row_order[4], across.position(v, 0) * image[4], v_codes, v * out[4]),
    )
    columns = _combinations(
        (out[2], f * weights[1], f * job.epilogue.bias_stride, f * out[2]),
        (out[4], phases.weights_offsets, 0, phases.out_offsets),
    )
    terms = _combinations(
        (term_order[2], c * image[2], REAL_TERM, c * weights[2]),
        (term_order[3], r * down.dilation * image[3], r_codes, r * weights[3]),
        (term_order[4], s * across.dilation * image[4], s_codes, s * weights[4]),
    )
    if transposed:
        rows, columns, terms = columns, rows, terms[:, ::-1]
    return Product(rows, columns, terms, REAL_TERM | down_guard | across_guard)


def _combinations(*axes: tuple[int | np.ndarray, ...]) -> np.ndarray:
    """The sums of three fields over all axes. An axis is a stride to sort by, and its fields."""
    table = np.zeros((1, 3), np.int64)
    for axis in axis_order(tuple(int(axis[0]) for axis in axes)):
        fields = np.stack(np.broadcast_arrays(*axes[axis][1:]), axis=1)
        table = (table[:, None] + fields).reshape(-1, 3)
    return table


def _field_bits(window: Window) -> int:
    """0 if no tap ever leaves the image."""
    last = window.position(window.outputs - 1, window.taps - 1)
    if not window.taps or (window.start >= 0 and last < window.size):
        return 0
    return (min(window.outputs, window.taps) - 1).bit_length() + 1


def _codes(window: Window, shift: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A code for each output, one for each tap, and their guard.

    An output has the taps `low <= tap < high` on the image. The sum of the codes has two fields,
    `half + tap - low` and `half + high - 1 - tap`, whose top bits say so. If there are fewer
    outputs than taps, the two change places.
    """
    bits = _field_bits(window)
    if not bits:
        return np.zeros(window.outputs, int), np.zeros(window.taps, int), 0
    if window.outputs < window.taps:
        by_tap, by_output, guard = _codes(window.exchanged(), shift)
        return by_output, by_tap, guard
    half, tap = 1 << (bits - 1), np.arange(window.taps)
    origins = window.position(np.arange(window.outputs), 0)
    low, high = (
        np.clip(-((origins - edge) // window.dilation), 0, window.taps) for edge in (0, window.size)
    )
    by_output, by_tap = half - low + (high << bits), tap + ((half - 1 - tap) << bits)
    return by_output << shift, by_tap << shift, (half | half << bits) << shift
