"""Plans for any elementwise op, which cut it into pieces and share those among groups of threads.

A *piece* is a range of the elements of one output, with all the terms that are added to it. Its
terms are added in order by one team of threads, so nothing needs atomics. The kernels follow
four tables:

    Group or Chunk → Piece → Term → the item's loop nest (see `Items.nests`)

With indices, each picked row is a term, and tables of them would be as long as the index. So the
call's `Pick` records take the place of the pieces, and a `PickedItem` for each item that of the
terms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import expand, group_by, starts_of_runs
from dualk.dispatch.plans import Argument, Operand, Plan
from dualk.ops.elementwise.planning.config import KernelConfig, KernelFor, leading_arguments
from dualk.ops.elementwise.planning.items import Items
from dualk.ops.elementwise.planning.picks import PickedItem, batches_of, pick_width
from dualk.ops.elementwise.problem import Problem
from dualk.ops.sharing import form_chunks, form_groups, group_size, largest_piece
from dualk.ops.sizes import ceil_div, ceil_log2
from dualk.runtime.device import Device

THREADS = 128
DEPTH = 8
CHUNK = 1 << 16
"""Elements for a work-item on a CPU."""
_TERM_COST = 64
"""On a CPU, starting a term takes about as long as copying this many elements."""
_STREAMED_BYTES = 16 << 20
"""An output this large would not stay in a CPU's cache, so its stores may pass the cache by."""


class Group(NamedTuple):
    """The record of a group on a GPU. Its teams take one piece each, from `first` up to `end`."""

    first: Any
    end: Any
    team_shift: Any
    """The logarithm of the number of threads in a team."""
    start: Any = None
    stop: Any = None
    """Only with indices: the elements that it does of each of its rows."""


class Chunk(NamedTuple):
    """The record of a work-item on a CPU, which does the pieces from `first` up to `end`."""

    first: Any
    end: Any
    streamed: Any
    """Whether its stores may pass the cache by."""
    start: Any = None
    stop: Any = None
    """As in a Group."""


class Piece(NamedTuple):
    """The record of a piece: a range of terms, and a range of their elements."""

    first_term: Any
    end_term: Any
    start: Any
    stop: Any


class Term(NamedTuple):
    """The record of a term: its item, and where it starts in each operand."""

    item: Any
    dst: Any
    a: Any
    x: Any


def group_width(config: KernelConfig) -> int:
    """How many fields a Group or a Chunk has."""
    return len(Group._fields) if config.pick_width else Group._fields.index("start")


def is_streamed(elements: int, config: KernelConfig) -> bool:
    """Whether a CPU's stores of this many elements may pass its cache by."""
    return elements * config.dst.itemsize >= _STREAMED_BYTES


def plan_teams(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for a GPU: each piece gets a team of 1, 2, 4 or more threads, up to a whole group."""
    items, threads = Items.of(problem), group_size(device, THREADS)
    config = KernelConfig.of(problem, items.index_type, threads)
    depth = 1 if problem.selection is not None and items.sizes.max() == 1 else DEPTH
    config = config._replace(depth=depth)
    piece_size = largest_piece(items.elements, threads * DEPTH, device)

    def team_shifts(sizes: np.ndarray) -> np.ndarray:
        return ceil_log2(np.minimum(ceil_div(sizes, DEPTH), threads))

    def share_pieces(pieces: Piece) -> tuple[Piece, Group]:
        order, groups = form_groups(team_shifts(pieces.stop - pieces.start), threads)
        return Piece(*(column[order] for column in pieces)), Group(*groups)

    def share_rows(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return threads >> team_shifts(sizes), team_shifts(sizes)

    sharing = _Sharing(piece_size, share_pieces, share_rows)
    return _plan(problem, device, items, config, kernel_for, "teams", sharing)


def plan_chunks(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """A plan for a CPU: each group is one work-item, with about `CHUNK` elements to do."""
    items = Items.of(problem)
    config = KernelConfig.of(problem, np.dtype(np.int64), threads=1)
    streamed = is_streamed(items.elements, config)

    def share_pieces(pieces: Piece) -> tuple[Piece, Chunk]:
        costs = (pieces.end_term - pieces.first_term) * (pieces.stop - pieces.start + _TERM_COST)
        return pieces, Chunk(*form_chunks(costs, CHUNK), streamed)

    def share_rows(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return ceil_div(CHUNK, sizes + _TERM_COST), np.full(len(sizes), streamed)

    sharing = _Sharing(CHUNK, share_pieces, share_rows)
    return _plan(problem, device, items, config, kernel_for, "chunks", sharing)


class _Sharing(NamedTuple):
    """How a kind of device shares work among its groups."""

    piece_size: int
    """The most elements in a piece."""
    pieces: Callable[[Piece], tuple[Piece, Group | Chunk]]
    """Puts pieces in order, and gives the groups that do them."""
    rows: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    """For picked rows of each size: how many a group takes, and the third field of its record."""


_Launch = tuple[int, Group | Chunk, Argument, Argument]
"""An item of the launch, its groups, its pieces or picks, and its terms or picked items."""


def _plan(
    problem: Problem,
    device: Device,
    items: Items,
    config: KernelConfig,
    kernel_for: KernelFor,
    name: str,
    sharing: _Sharing,
) -> Plan:
    if problem.selection is not None:
        config = config._replace(pick_width=pick_width(problem), pick_type=items.index_type)
    plan, kernel = Plan(device), kernel_for(name, config)
    nests = plan.table(items.nests.astype(config.index_type))
    launches = _launches_of_items if problem.selection is None else _launches_of_picks
    for item, groups, pieces, terms in launches(plan, problem, items, config.index_type, sharing):
        plan.launch(
            kernel,
            len(groups.first),
            config.threads,
            *leading_arguments(problem, config, items.buffers[:, item].tolist()),
            plan.records(groups[: group_width(config)], config.index_type),
            pieces,
            terms,
            nests,
            np.int32(items.nests.shape[1]),
        )
    return plan


def _launches_of_items(
    plan: Plan, problem: Problem, items: Items, index: np.dtype, sharing: _Sharing
) -> Iterator[_Launch]:
    filled = np.flatnonzero(items.counts)
    for members in group_by(items.rounds[filled], *items.buffers[:, filled]):
        members = filled[members]
        if problem.inc:
            members = members[np.argsort(items.starts[0, members], kind="stable")]
        terms = Term(members, *items.starts[:, members])
        pieces, groups = sharing.pieces(_cut(terms.dst, items.sizes[members], sharing.piece_size))
        yield members[0], groups, plan.records(pieces, index), plan.records(terms, np.int64)


def _cut(dst_offsets: np.ndarray, sizes: np.ndarray, piece_size: int) -> Piece:
    """The pieces of terms that are listed output by output."""
    firsts = np.flatnonzero(starts_of_runs(dst_offsets))
    ends = np.append(firsts[1:], len(sizes))
    outputs, positions = expand(ceil_div(sizes[firsts], piece_size))
    starts = positions * piece_size
    stops = np.minimum(starts + piece_size, sizes[firsts[outputs]])
    return Piece(firsts[outputs], ends[outputs], starts, stops)


def _launches_of_picks(
    plan: Plan, problem: Problem, items: Items, index: np.dtype, sharing: _Sharing
) -> Iterator[_Launch]:
    batches = batches_of(problem)
    picked_items = plan.records(PickedItem(items.sizes, *items.starts), np.int64)
    rows, third_fields = sharing.rows(batches.sizes)
    pieces_in_row = ceil_div(batches.sizes, sharing.piece_size)
    counts = ceil_div(batches.ends - batches.firsts, rows) * pieces_in_row
    for members in group_by(items.rounds[batches.samples], *items.buffers[:, batches.samples]):
        owners, positions = expand(counts[members])
        batch = members[owners]
        block, piece = np.divmod(positions, pieces_in_row[batch])
        first, start = batches.firsts[batch] + block * rows[batch], piece * sharing.piece_size
        end = np.minimum(first + rows[batch], batches.ends[batch])
        groups = Group(first, end, third_fields[batch], start, start + sharing.piece_size)
        yield (
            batches.samples[members[0]],
            groups,
            Operand("picks", batches.index_type),
            picked_items,
        )
