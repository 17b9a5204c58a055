"""The square tiles of the method "fft", and the layout of their spectra.

A tile of the image overlaps the next by a filter, and gives a tile of the output (overlap-save).
For a weight gradient it is the taps that are tiled, and the tiles' products add up like those of
channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import Shape
from dualk.dispatch.plans import Scratch
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor, Window
from dualk.ops.convolution.planning.records import Field, broadcast


class Plane(NamedTuple):
    """One tile of one channel of an operand, which is what one transform takes or gives."""

    offset: Field
    """That of its corner, which may lie outside the operand."""
    top: Field
    bottom: Field
    left: Field
    right: Field
    """The rows and the columns of it that exist, as half-open ranges."""
    bias: Field
    """The offset of its channel's bias."""


class FftConfig(NamedTuple):
    """The constants that the forward and the inverse transform are compiled for."""

    size: int
    """The side of a tile."""
    planes: int
    """The planes of one thread group. Their spectra are neighbours in memory."""

    @property
    def threads(self) -> int:
        """A thread for each row in the upper half of a spectrum, which the lower half mirrors."""
        return self.planes * (self.size // 2 + 1)

    @property
    def frequencies(self) -> int:
        return self.size * (self.size // 2 + 1)

    @property
    def shared_elements(self) -> int:
        return 2 * self.threads * (self.size + 1)


class Tiling(NamedTuple):
    """The tiles of one axis. Each takes `length` outputs or, in a weight gradient, taps."""

    tiles: int
    length: int


class Planes(NamedTuple):
    """The planes of the three operands.

    Each field's axes are (group, outer, tile down, tile across, inner). Images are the outer axis.
    """

    image: Plane
    weights: Plane
    out: Plane


def tiling(window: Window, size: int, is_over_taps: bool) -> Tiling | None:
    """The tiling of one axis, or None if tiles of this size would be mostly overlap."""
    long, short = (window.taps, window.outputs) if is_over_taps else (window.outputs, window.taps)
    # What wraps round the tile does no harm if it is padding that lands on padding.
    wrapped = long + short - 1 - size
    if max(long, short, window.size - window.start) <= size and wrapped <= max(-window.start, 0):
        return Tiling(1, long)
    length = size - short + 1
    return Tiling(-(-long // length), length) if 2 * length > size else None


def product(
    job: Correlation, frequencies: int, tiles: int, spectra: Sequence[Scratch]
) -> Correlation:
    """The complex matrix product at each frequency, as (re, im, -re) correlated with (re, im).

    The weights' spectra are (component, frequency, plane), and the others (frequency, plane,
    component). The result is the conjugate of the output's.
    """
    image, weights, out = spectra
    batch, filters, channels = tiles, job.filters, job.channels
    left, right = (channels, 1), (2 * channels, 2)
    if job.direction == "w":
        batch, channels = job.batch, tiles
        left, right = (1, filters), (2, 2 * batch)
    groups = frequencies * job.groups
    return Correlation(
        "spectra",
        groups,
        filters,
        batch,
        channels,
        Window(1, 1, 1, 1, 1, 0),
        Window(3, 2, 2, 1, 1, 0),
        Tensor(weights, (filters * channels, *left, 0, groups * filters * channels)),
        Tensor(image, (2 * batch * channels, *right, 0, 1)),
        Tensor(out, (2 * batch * filters, 2, 2 * filters, 0, 1)),
        Epilogue(),
        job.precision if job.dtype == np.float32 else "tf32",
        job.max_allocation,
    )


Span = tuple[np.ndarray, int]
"""Where the tiles of an axis start, and the most cells that each takes."""


def planes(job: Correlation, size: int, tilings: Sequence[Tiling]) -> Planes:
    """The planes of a correlation with these tilings."""
    tiled = [(np.arange(each.tiles) * each.length, each.length) for each in tilings]
    read = [(job.down.start + tiled[0][0], size), (job.across.start + tiled[1][0], size)]
    whole = [(np.zeros(1, int), size)] * 2
    if job.direction != "w":
        return Planes(
            _table(job.image, job.image_shape, read),
            _table(job.weights, job.weights_shape, whole),
            _table(job.out, job.out_shape, tiled, job.epilogue.bias_stride),
        )

    def exchanged(shape: Shape) -> Shape:
        return shape[0], shape[2], shape[1], *shape[3:]

    return Planes(
        _table(job.image.exchanged(), exchanged(job.image_shape), read),
        _table(job.weights.exchanged(), exchanged(job.weights_shape), tiled),
        _table(job.out, job.out_shape, whole),
    )


def _table(tensor: Tensor, shape: Shape, spans: Sequence[Span], bias_stride: int = 0) -> Plane:
    """The planes of one operand."""
    counts = *shape[:2], *(len(starts) for starts, _ in spans), shape[2]
    group, outer, row, column, inner = np.indices(counts, sparse=True)
    offset = group * tensor.strides[0] + outer * tensor.strides[1] + inner * tensor.strides[2]
    (tops, height), (lefts, width) = spans
    top, left = tops[row], lefts[column]
    plane = Plane(
        offset=offset + top * tensor.strides[3] + left * tensor.strides[4],
        top=np.clip(-top, 0, height),
        bottom=np.clip(shape[3] - top, 0, height),
        left=np.clip(-left, 0, width),
        right=np.clip(shape[4] - left, 0, width),
        bias=(group * shape[2] + inner) * bias_stride,
    )
    return broadcast(plane)
