"""Sums: the products of each output, in bundles that are short enough for one team of threads.

Length is counted in *steps*, in each of which a team loads a block of columns. Bounding it keeps
the slowest team from delaying a launch, and also bounds the rounding error of a sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualk.arrays.groups import expand, starts_of_runs
from dualk.ops.gemv.planning.products import PARTIAL, Outputs, Products, take
from dualk.ops.sizes import ceil_div

MOST_STEPS = 32
"""The length of the longest sum that is not split. Waiting for it costs less than a launch."""
STEPS_OF_A_PIECE = 8
"""The length of the pieces that a longer sum is split into."""
_LARGE_PRODUCT = 1 << 14
"""From this many elements, a product is read its own way even if that takes a partial sum."""
_PARTIAL_ALIGNMENT = 8

StepWidth = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From rows, batch and `down`: the most columns that one team takes in a step."""


class Sums(NamedTuple):
    """A table of sums, with the products that they add up and the outputs that they write."""

    products: Products
    first: np.ndarray
    """Each sum's products are a run, which starts here."""
    down: np.ndarray
    """Whether its matrices are best read down their columns."""
    targets: Outputs

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.first, append=len(self.products.output))

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.first)

    def all(self, holds: np.ndarray) -> np.ndarray:
        return np.logical_and.reduceat(holds, self.first)

    def take(self, sums: np.ndarray) -> Sums:
        if len(sums) == len(self.first):
            return self
        owners, positions = expand(self.counts[sums])
        products = take(self.products, self.first[sums][owners] + positions)
        return Sums(
            products, np.flatnonzero(positions == 0), self.down[sums], take(self.targets, sums)
        )


def bundle(outputs: Outputs, products: Products, step_width: StepWidth) -> Sums:
    """The sums of some products. Those of one sum share their buffers and their direction."""
    down = _directions(outputs, products)
    keys = [products.output, products.a_buffer, products.x_buffer, down]
    if not (np.diff(products.output) > 0).all():
        order = np.lexsort(keys[::-1])
        products, down = take(products, order), down[order]
    width = step_width(outputs.rows[products.output], outputs.batch[products.output], down)
    long = products.columns > MOST_STEPS * width
    if long.any():
        limits = np.where(long, STEPS_OF_A_PIECE * width, MOST_STEPS * width)
        products, origins = _cut_columns(products, limits)
        down, width = down[origins], width[origins]
    starts = starts_of_runs(products.output, products.a_buffer, products.x_buffer, down)
    first = np.flatnonzero(starts | _cut_runs(starts, ceil_div(products.columns, width)))
    return Sums(products, first, down[first], take(outputs, products.output[first]))


def divert(sums: Sums, outputs: Outputs, always: bool) -> tuple[Sums, Products, int]:
    """Send the sums of outputs that have several to scratch space.

    Returns the sums, the products that add those partial sums up, and the size of the space.
    Adding up is itself a product: of a matrix with a partial sum in each column, and ones.
    """
    owners = sums.products.output[sums.first]
    counts = np.bincount(owners, minlength=len(outputs.number))
    gathered = counts > (0 if always else 1)
    sizes = ceil_div(outputs.rows * outputs.batch, _PARTIAL_ALIGNMENT) * _PARTIAL_ALIGNMENT
    room = sizes * counts * gathered
    offsets = np.cumsum(room) - room
    diverted, targets = gathered[owners], sums.targets
    positions = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    batch_stride = np.minimum(targets.batch - 1, 1)
    targets = targets._replace(
        number=np.where(diverted, PARTIAL, targets.number),
        y=np.where(diverted, offsets[owners] + positions * sizes[owners], targets.y),
        y_row=np.where(diverted, targets.batch, targets.y_row),
        y_batch=np.where(diverted, batch_stride, targets.y_batch),
    )
    i = np.flatnonzero(gathered)
    zeros = np.zeros_like(i)
    strides = outputs.batch[i], sizes[i], np.minimum(outputs.batch[i] - 1, 1)
    gathering = Products(i, counts[i], offsets[i], *strides, zeros, zeros, zeros, zeros, zeros)
    return sums._replace(targets=targets), gathering, int(room.sum())


def _directions(outputs: Outputs, products: Products) -> np.ndarray:
    """Which products are read down their columns. Small ones follow most of their output's."""
    rows = outputs.rows[products.output]
    own = (rows > 1) & ((products.columns <= 1) | (abs(products.a_row) < abs(products.a_column)))
    votes = np.bincount(products.output, np.where(own, products.columns, -products.columns))
    is_large = (rows * products.columns >= _LARGE_PRODUCT) & (products.columns > 1)
    down: np.ndarray = np.where(is_large, own, votes[products.output] > 0)
    return down


def _cut_columns(products: Products, limits: np.ndarray) -> tuple[Products, np.ndarray]:
    origins, positions = expand(np.maximum(ceil_div(products.columns, limits), 1))
    pieces, skipped = take(products, origins), positions * limits[origins]
    pieces = pieces._replace(
        columns=np.minimum(pieces.columns - skipped, limits[origins]),
        a=pieces.a + skipped * pieces.a_column,
        x=pieces.x + skipped * pieces.x_column,
    )
    return pieces, origins


def _cut_runs(starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Where to cut the runs of products that take too many steps."""
    first, run = np.flatnonzero(starts), np.cumsum(starts) - 1
    before = np.cumsum(steps) - steps
    is_long = np.add.reduceat(steps, first) > MOST_STEPS
    pieces = (before - before[first][run]) // STEPS_OF_A_PIECE
    return np.asarray(is_long[run] & starts_of_runs(pieces))
