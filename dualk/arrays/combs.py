"""Combs: a few intervals for each of many views, which meet wherever the views share a byte.

Bounds alone would have all the columns of a matrix meet, and listing every run costs too much. So a
view is taken for a comb: teeth of one width, a pitch apart. Combs whose bounds meet form a
union, and are given one pitch. Two of them that overlap at all then do so within a pitch of the
later one's start, so only the teeth near some view's start are listed. Intervals may also meet
where the views do not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualk.arrays.groups import expand

_FEW_TEETH = 16
_MOST_TEETH = 500_000
"""The most teeth that are listed in all. A comb that needs more than its share counts as solid."""


class Combs(NamedTuple):
    """A comb that covers each of many views. All four columns count bytes."""

    starts: np.ndarray
    ends: np.ndarray
    widths: np.ndarray
    pitches: np.ndarray
    """0 for a view that is solid."""

    @classmethod
    def of(
        cls, addresses: np.ndarray, shapes: np.ndarray, strides: np.ndarray, itemsizes: np.ndarray
    ) -> Combs:
        """The sparsest comb that covers each view. No view may be empty."""
        starts = addresses + np.minimum((shapes - 1) * strides, 0).sum(axis=1)
        strides = np.abs(strides) * (shapes > 1)
        order = np.argsort(strides, axis=1)
        strides = np.take_along_axis(strides, order, axis=1)
        reach = (np.take_along_axis(shapes, order, axis=1) - 1) * strides
        # For each axis: a tooth covers the axes inside it, and the others step from tooth to tooth.
        widths = itemsizes[:, None] + np.cumsum(reach, axis=1) - reach
        pitches = np.gcd.accumulate(strides[:, ::-1], axis=1)[:, ::-1]
        best = np.arange(len(starts)), (pitches / widths).argmax(axis=1)
        widths, pitches = widths[best], pitches[best]
        ends = starts + itemsizes + reach.sum(axis=1)
        return cls(starts, ends, widths, pitches * (pitches > widths))

    def take(self, views: np.ndarray) -> Combs:
        return Combs(*(column[views] for column in self))

    def intervals(self, uses: np.ndarray | int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each interval's view, start and end. The more `uses` views have, the fewer are listed."""
        sparse = np.flatnonzero(self.pitches)
        total = np.broadcast_to(uses, self.starts.shape)[sparse].sum()
        owners = starts = sparse
        if len(sparse):
            most = max(_FEW_TEETH, _MOST_TEETH // total)
            owners, starts = self.take(sparse)._teeth(self.starts, most)
            owners = sparse[owners]
        solid = np.flatnonzero(np.bincount(owners, minlength=len(self.starts)) == 0)
        return (
            np.concatenate([solid, owners]),
            np.concatenate([self.starts[solid], starts]),
            np.concatenate([self.ends[solid], starts + self.widths[owners]]),
        )

    def _teeth(self, marks: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The comb and the start of each tooth near a mark. A comb with none counts as solid."""
        labels, lows, highs = unions(self.starts, self.ends)
        # The median suits most of a union's combs, whatever a few others do.
        sizes = np.bincount(labels)
        union_pitches = self.pitches[np.lexsort((self.pitches, labels))][
            np.cumsum(sizes) - 1 - sizes // 2
        ]
        near = np.searchsorted(lows, marks, side="right") - 1
        inside = (near >= 0) & (marks < highs[near])
        near, marks = near[inside], marks[inside]
        rows = marks - (marks - lows[near]) % union_pitches[near]
        rows = rows + np.array([[-1], [0], [1]]) * union_pitches[near]
        rows = np.unique(rows[(rows >= lows[near]) & (rows < highs[near])])

        pitches = union_pitches[labels]
        offsets = (self.starts - lows[labels]) % pitches
        first = np.searchsorted(rows, self.starts - offsets)
        counts = np.searchsorted(rows, self.ends - self.widths - offsets, side="right") - first
        fits = (self.pitches % pitches == 0) & (self.widths < pitches) & (counts <= most)
        owners, positions = expand(counts * fits)
        return owners, rows[first[owners] + positions] + offsets[owners]


def unions(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join intervals that overlap: each one's union, and the unions' ascending starts and ends."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(ends[order])
    opens = np.ones(len(order), bool)
    opens[1:] = starts[order][1:] >= reached[:-1]
    labels = np.empty_like(order)
    labels[order] = np.cumsum(opens) - 1
    return labels, starts[order][opens], reached[np.roll(opens, -1)]


def touched(
    starts: np.ndarray, ends: np.ndarray, other_starts: np.ndarray, other_ends: np.ndarray
) -> np.ndarray:
    """Which intervals meet one of the others."""
    return meetings(starts, ends, other_starts, other_ends) > 0


def meetings(
    starts: np.ndarray, ends: np.ndarray, other_starts: np.ndarray, other_ends: np.ndarray
) -> np.ndarray:
    """How many of the other intervals each interval meets."""
    begun = np.searchsorted(np.sort(other_starts), ends)
    return np.asarray(begun - np.searchsorted(np.sort(other_ends), starts, side="right"))
