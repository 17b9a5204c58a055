"""Sliced ELLPACK: how a sparse matrix lies on a device, so that neighbouring threads read together.

A *lane* is a list of entries for one thread. A row is dealt out, entry by entry, to a *team* of
1 to 32 lanes. A *slice* is 32 lanes, from rows of about the same length. It is stored in *steps*,
each of which holds the next four entries of every lane.

A lane stores its columns as *gaps*, each from the entry before, and a gap of 0 marks padding. Gaps
take 16 bits. A slice that needs more has their upper halves in a second array.

A row that is too long for one team is cut into *pieces*. Adding up their sums is another sparse
product, of a matrix of ones, which is stored as the next *level*.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.csr import Csr
from dualk.arrays.groups import expand, starts_of_runs

LANES = 32
"""In a slice."""
QUAD = 4
"""The entries of a lane in one step."""
STEP = LANES * QUAD
NO_TARGET = -1
"""For a lane that is not the first of a team."""
FIRST_PIECE = -2
"""The target of piece `p` is `FIRST_PIECE - p`."""
NARROW = -1
"""For a slice whose gaps have no upper halves."""

_WINDOW = 8192
"""Rows are sorted by length only among this many neighbours, which tend to share columns."""
_SHORTEST_PIECE = 1024
_ALIGNMENT = 128
_ENTRIES_IN_A_BATCH = 1 << 14
"""Packing makes several arrays of this length, which should stay in the cache."""


class Slice(NamedTuple):
    """The record of a slice, in int32."""

    first_step: Any
    steps: Any
    team: Any
    """The lanes of each of its rows."""
    first_upper_step: Any


class Lane(NamedTuple):
    """The record of a lane, in int32."""

    column: Any
    """The one from which its first gap counts."""
    target: Any
    """The row or piece that its team sums."""


class Level(NamedTuple):
    """The sizes of one level, and the bytes at which its arrays start."""

    slice_count: int
    piece_count: int
    slices: int
    lanes: int
    gaps: int
    upper_gaps: int
    values: int


class Packing(NamedTuple):
    """All that a plan needs to know about a packed matrix."""

    entries: int
    levels: tuple[Level, ...]


def pack(matrix: Csr, lane_length: int) -> tuple[Packing, np.ndarray]:
    """A matrix as bytes. Teams are made large enough for `lane_length` entries in each lane."""
    longest = max(LANES * lane_length, _SHORTEST_PIECE)
    _, starts, columns, values = matrix
    targets = np.arange(matrix.shape[0])
    levels: list[Level] = []
    sections: list[np.ndarray] = []
    while len(targets):
        lengths = np.diff(starts)
        counts = np.maximum(-(-lengths // longest), 1)
        rows, numbers = expand(counts)
        is_piece = counts[rows] > 1
        arrays = _pack_level(
            np.minimum(lengths[rows] - numbers * longest, longest),
            np.where(is_piece, FIRST_PIECE + 1 - np.cumsum(is_piece), targets[rows]),
            columns,
            values,
            lane_length,
        )
        offsets = []
        for array in arrays:
            offsets.append(sum(map(len, sections)))
            sections += array.ravel().view(np.uint8), np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)
        pieces = int(is_piece.sum())
        levels.append(Level(len(arrays[0]), pieces, *offsets))
        targets, starts = targets[counts > 1], np.append(0, np.cumsum(counts[counts > 1]))
        columns, values = np.arange(pieces, dtype=np.int32), np.ones(pieces, values.dtype)
    packed = np.concatenate(sections or [np.zeros(_ALIGNMENT, np.uint8)])
    return Packing(len(matrix.values), tuple(levels)), packed


def _pack_level(
    lengths: np.ndarray,
    targets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    lane_length: int,
) -> list[np.ndarray]:
    """The arrays that a Level names, for rows of which none is too long."""
    team_bits = np.frexp(np.clip(-(-lengths // lane_length), 1, LANES) - 1)[1].astype(np.int64)
    teams = 1 << team_bits
    steps = -(-lengths // (QUAD * teams))
    order = np.lexsort([-steps, np.arange(len(steps)) // _WINDOW, -team_bits])
    first_lanes = np.empty_like(order)
    first_lanes[order] = _first_lanes(teams[order])
    leaders = np.flatnonzero(first_lanes[order] % LANES == 0)
    slice_steps = np.maximum.reduceat(steps[order], leaders)
    first_steps = np.cumsum(slice_steps) - slice_steps

    # A team lies in one slice, so its lanes are neighbours in each step.
    row_places = first_steps[first_lanes // LANES] * STEP + first_lanes % LANES * QUAD
    lanes = Lane(*np.full((2, LANES * len(leaders)), [[0], [NO_TARGET]], np.int32))
    lanes.target[first_lanes] = targets
    all_gaps, all_values = (np.zeros((slice_steps.sum(), STEP), a.dtype) for a in (columns, values))
    starts = np.append(0, np.cumsum(lengths))
    rows, members = expand(np.minimum(teams, lengths))
    lanes.column[first_lanes[rows] + members] = columns[starts[rows] + members] - 1
    in_team = _places_in_a_team(lengths.max())
    origins = team_bits * in_team.shape[1] - starts[:-1]
    for batch in _batches(starts):
        entries, counts = np.arange(starts[batch.start], starts[batch.stop]), lengths[batch]
        own = slice(starts[batch.start], starts[batch.stop])
        places = row_places[batch].repeat(counts)
        places += in_team.take(entries + origins[batch].repeat(counts))
        before = columns.take(entries - teams[batch].repeat(counts), mode="clip")
        all_gaps.ravel()[places], all_values.ravel()[places] = columns[own] - before, values[own]
    all_gaps.ravel()[row_places[rows] + members * QUAD] = 1

    slice_of_step = np.repeat(np.arange(len(leaders)), slice_steps)
    is_wide = np.zeros(len(leaders), bool)
    is_wide[slice_of_step[all_gaps.max(axis=1) > 0xFFFF]] = True
    upper_steps = np.where(is_wide, np.cumsum(slice_steps * is_wide) - slice_steps, NARROW)
    slices = Slice(first_steps, slice_steps, teams[order[leaders]], upper_steps)
    return [
        np.column_stack(slices).astype(np.int32),
        np.column_stack(lanes),
        all_gaps.astype(np.uint16),
        (all_gaps[is_wide[slice_of_step]] >> 16).astype(np.uint16),
        all_values,
    ]


def _places_in_a_team(length: int) -> np.ndarray:
    """Where each entry of a row lies, counted from its first: a line for each size of team."""
    depths, members = np.divmod(np.arange(length), 1 << np.arange(LANES.bit_length())[:, None])
    places: np.ndarray = members * QUAD + depths // QUAD * STEP + depths % QUAD
    return places


def _batches(starts: np.ndarray) -> Iterator[slice]:
    """A few whole rows at a time."""
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], _ENTRIES_IN_A_BATCH))
    return starmap(slice, pairwise([*np.unique(cuts), len(starts) - 1]))


def _first_lanes(teams: np.ndarray) -> np.ndarray:
    """The first lane of each team, where each new size of team starts a slice."""
    changes = np.flatnonzero(starts_of_runs(teams))
    room = teams.copy()
    room[changes[1:] - 1] += (-np.add.reduceat(teams, changes) % LANES)[:-1]
    return np.append(0, np.cumsum(room[:-1]))


def unpack(packing: Packing, packed: np.ndarray, shape: tuple[int, int], dtype: np.dtype) -> Csr:
    """The matrix that `pack` was given."""
    rows = columns = np.empty(0, np.int64)
    values = np.empty(0, dtype)
    for level in reversed(packing.levels):
        # The entries of the level before say to which row each piece belongs.
        row_of_piece = rows[np.argsort(columns)]
        rows, columns, values = _unpack_level(level, packed, dtype)
        is_piece = rows < 0
        rows[is_piece] = row_of_piece[FIRST_PIECE - rows[is_piece]]
    return Csr.of(shape, rows, columns, values)


def _unpack_level(level: Level, packed: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    """The target, column and value of each entry."""

    def section(start: int, kind: Any, *shape: int) -> np.ndarray:
        return np.ndarray(shape, kind, packed.data, start)

    slices = Slice(*section(level.slices, np.int32, level.slice_count, len(Slice._fields)).T)
    lanes = Lane(*section(level.lanes, np.int32, level.slice_count * LANES, len(Lane._fields)).T)
    owners, _ = expand(slices.steps)
    gaps = section(level.gaps, np.uint16, len(owners), LANES, QUAD).astype(np.int64)
    is_wide = slices.first_upper_step[owners] != NARROW
    upper_gaps = section(level.upper_gaps, np.uint16, is_wide.sum(), LANES, QUAD)
    gaps[is_wide] += upper_gaps.astype(np.int64) << 16
    totals = gaps.sum(axis=2)
    before = np.cumsum(totals, axis=0) - totals
    before += lanes.column.reshape(-1, LANES)[owners] - before[slices.first_step[owners]]
    columns = before[:, :, None] + np.cumsum(gaps, axis=2)
    leaders = owners[:, None] * LANES + (np.arange(LANES) & -slices.team[owners, None])
    targets = np.broadcast_to(lanes.target[leaders][:, :, None], gaps.shape)
    values = section(level.values, dtype, *gaps.shape)
    return [each[gaps > 0] for each in (targets, columns, values)]
