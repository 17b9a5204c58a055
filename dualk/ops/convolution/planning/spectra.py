"""How a correlation is cut into square tiles, and where their spectra lie.

A tile of the image overlaps the next by a filter, and gives a tile of the output. For a weight
gradient it is the taps that are cut, and the tiles' products add up like those of channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import Shape
from dualk.dispatch.plans import Scratch
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor, Window

PLANE_FIELDS = ("offset", "top", "bottom", "left", "right", "bias")
"""Where a tile's corner is, and which of its rows and columns exist."""


class Transform(NamedTuple):
    """What the two kernels are compiled for."""

    size: int
    planes: int
    """Tiles for one group of threads. Their spectra are neighbours in memory."""

    @property
    def threads(self) -> int:
        """One for each row of each spectrum: the other rows mirror these."""
        return self.planes * (self.size // 2 + 1)

    @property
    def frequencies(self) -> int:
        return self.size * (self.size // 2 + 1)

    @property
    def shared_elements(self) -> int:
        return 2 * self.threads * (self.size + 1)


class Cut(NamedTuple):
    """Along one axis, tiles take `length` outputs each, or for a weight gradient as many taps."""

    tiles: int
    length: int


class Planes(NamedTuple):
    """PLANE_FIELDS for (group, outer, tile down, tile across, inner). Images are the outer axis."""

    image: np.ndarray
    weights: np.ndarray
    out: np.ndarray


def cut(window: Window, size: int, is_over_taps: bool) -> Cut | None:
    """None if tiles of this size would be mostly overlap."""
    long, short = (window.taps, window.outputs) if is_over_taps else (window.outputs, window.taps)
    # What wraps round the tile does no harm if it is padding that lands on padding.
    wrapped = long + short - 1 - size
    if max(long, short, window.size - window.start) <= size and wrapped <= max(-window.start, 0):
        return Cut(1, long)
    length = size - short + 1
    return Cut(-(-long // length), length) if 2 * length > size else None


def product(
    job: Correlation, frequencies: int, tiles: int, spectra: Sequence[Scratch]
) -> Correlation:
    """The complex matrix product at each frequency, as (re, im, -re) correlated with (re, im).

    The weights' spectra are (part, frequency, plane), and the others (frequency, plane, part). The
    result is the conjugate of the output's.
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


def planes(job: Correlation, size: int, cuts: Sequence[Cut]) -> Planes:
    tiled = [(np.arange(each.tiles) * each.length, each.length) for each in cuts]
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


def _table(tensor: Tensor, shape: Shape, spans: Sequence[Span], bias_stride: int = 0) -> np.ndarray:
    counts = *shape[:2], *(len(starts) for starts, _ in spans), shape[2]
    group, outer, row, column, inner = np.indices(counts, sparse=True)
    offset = group * tensor.strides[0] + outer * tensor.strides[1] + inner * tensor.strides[2]
    bounds = []
    for axis, tile, (starts, cells) in zip((3, 4), (row, column), spans, strict=True):
        offset = offset + starts[tile] * tensor.strides[axis]
        bounds += [np.clip(edge - starts[tile], 0, cells) for edge in (0, shape[axis])]
    bias = (group * shape[2] + inner) * bias_stride
    return np.stack(np.broadcast_arrays(offset, *bounds, bias), axis=-1)
