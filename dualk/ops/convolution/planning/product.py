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
    columns = job.filters * phases.number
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
    job = phases.job
    rows, columns, terms = rows_of(job), columns_of(phases), terms_of(job)
    if transposed:
        rows, columns, terms = columns, rows, terms[:, ::-1]
    down, across = _field_bits(job.down), _field_bits(job.across)
    return Product(rows, columns, terms, REAL_TERM | _guard(down) | _guard(across) << 2 * down)


def rows_of(job: Correlation) -> np.ndarray:
    down, across, image, out = job.down, job.across, job.image.strides, job.out.strides
    (u_codes, _), (v_codes, _) = _codes(down, 0), _codes(across, 2 * _field_bits(down))
    n, u, v = map(np.arange, (job.batch, down.outputs, across.outputs))
    # Of spectra, the image is the one operand that does not hold its parts together.
    order = out if job.direction == "spectra" else image
    return _combinations(
        job.index_type,
        (order[1], n * image[1], 0, n * out[1]),
        (order[3], down.position(u, 0) * image[3], u_codes, u * out[3]),
        (order[4], across.position(v, 0) * image[4], v_codes, v * out[4]),
    )


def columns_of(phases: Phases) -> np.ndarray:
    job = phases.job
    f, weights, out = np.arange(job.filters), job.weights.strides, job.out.strides
    (weights_down, weights_across), (out_down, out_across) = phases[1:]
    return _combinations(
        job.index_type,
        (out[2], f * weights[1], f * job.epilogue.bias_stride, f * out[2]),
        (out[4], weights_down, 0, out_down),
        (out[4], weights_across, 0, out_across),
    )


def terms_of(job: Correlation) -> np.ndarray:
    down, across, image, weights = job.down, job.across, job.image.strides, job.weights.strides
    (_, r_codes), (_, s_codes) = _codes(down, 0), _codes(across, 2 * _field_bits(down))
    c, r, s = map(np.arange, (job.channels, down.taps, across.taps))
    order = weights if job.direction == "spectra" else image
    return _combinations(
        job.index_type,
        (order[2], c * image[2], REAL_TERM, c * weights[2]),
        (order[3], r * down.dilation * image[3], r_codes, r * weights[3]),
        (order[4], s * across.dilation * image[4], s_codes, s * weights[4]),
    )


def _combinations(index: np.dtype, *axes: tuple[int | np.ndarray, ...]) -> np.ndarray:
    """The sums of three fields over all axes. An axis is a stride to sort by, and its fields."""
    table = np.zeros((1, 3), index)
    for axis in axis_order(tuple(int(axis[0]) for axis in axes)):
        fields = np.stack(np.broadcast_arrays(*axes[axis][1:]), axis=1, dtype=index)
        table = (table[:, None] + fields).reshape(-1, 3)
    return table


def _guard(bits: int) -> int:
    """The top bit of each of two fields."""
    return (1 << bits >> 1) * (1 + (1 << bits))


def _field_bits(window: Window) -> int:
    """0 if no tap ever leaves the image."""
    last = window.position(window.outputs - 1, window.taps - 1)
    if not window.taps or (window.start >= 0 and last < window.size):
        return 0
    return (min(window.outputs, window.taps) - 1).bit_length() + 1


def _codes(window: Window, shift: int) -> tuple[Any, Any]:
    """A code for each output, and one for each tap.

    An output has the taps `low <= tap < high` on the image. The sum of the codes has two fields,
    `half + tap - low` and `half + high - 1 - tap`, whose top bits say so. If there are fewer
    outputs than taps, the two change places.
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
