"""The rows that an indexed copy picks, as an operand, so that a new index needs no new plan.

A *pick* is one row of src that goes to one row of dst. Each call uploads a record for each. Picks
of one launch whose rows have about the same size form a *batch*, and lie together in the operand.
Where each batch lies follows from the layouts and the indices' lengths, and is all that a plan
knows.

With `inc`, a batch is sorted by row of dst. One team then adds all the picks of a row, in the
order of the index, so that the sum has the same bits on every run.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import group_by, starts_of_runs
from dualk.ops.elementwise.planning.items import Items
from dualk.ops.elementwise.problem import Problem
from dualk.ops.sizes import ceil_log2

_WINDOW = 1024
"""The sums that begin in this many picks are moved to neighbouring slots, to fill warps. They are
moved no further, so that groups with equally many slots have about equal work."""


class Pick(NamedTuple):
    """A record of the operand. It has only the first `pick_width` fields."""

    dst: Any
    a: Any
    """The offsets of its two rows, from the starts of its item."""
    first: Any
    """With `inc`, the team of this slot adds the picks from here up to the next slot's `first`."""
    item: Any
    level: Any
    """The offset of its row in the levels of a triangle."""


class PickedItem(NamedTuple):
    """A record of the plan, for all the picks of one item."""

    size: Any
    """The elements in a row."""
    dst: Any
    a: Any
    x: Any


class Batches(NamedTuple):
    """The batches of an indexed copy, in the order in which they lie in the operand."""

    items: Items
    index_type: np.dtype
    of_item: np.ndarray
    """The batch of each item."""
    samples: np.ndarray
    """An item of each batch."""
    firsts: np.ndarray
    ends: np.ndarray
    sizes: np.ndarray
    """The elements in each one's longest row."""


@lru_cache(maxsize=32)
def batches_of(problem: Problem) -> Batches:
    items = Items.of(problem)
    filled = np.flatnonzero(items.counts)
    size_classes = ceil_log2(items.sizes[filled])
    batches = group_by(items.rounds[filled], *items.buffers[:, filled], size_classes)
    of_item = np.zeros(len(items.counts), np.int32)
    for number, members in enumerate(batches):
        of_item[filled[members]] = number
    counts = np.array([items.counts[filled[members]].sum() for members in batches])
    sizes = np.array([items.sizes[filled[members]].max() for members in batches])
    samples, ends = filled[[members[0] for members in batches]], np.cumsum(counts)
    return Batches(items, items.index_type, of_item, samples, ends - counts, ends, sizes)


def pick_width(problem: Problem) -> int:
    """How many of the fields of `Pick` a problem needs; 0 if it has no indices."""
    if problem.selection is None:
        return 0
    has_items, has_levels = len(problem.selection.counts) > 1, problem.triangle is not None
    needed = Pick(dst=True, a=True, first=problem.inc, item=has_items, level=has_levels)
    return max(position for position, is_needed in enumerate(needed, 1) if is_needed)


def tabulate_picks(problem: Problem, dst_rows: np.ndarray, src_rows: np.ndarray) -> np.ndarray:
    """The operand, from the numbers of the rows that `problem.selection` describes."""
    assert problem.selection is not None
    batches, given = batches_of(problem), problem.selection.counts
    items = batches.items
    # A single item needs no column of item numbers.
    item: Any = 0
    if len(given) > 1:
        item = np.repeat(np.arange(len(given), dtype=batches.index_type), given)
        if (items.counts < given).any():
            filled = items.counts[item] > 0
            item, dst_rows, src_rows = item[filled], dst_rows[filled], src_rows[filled]

    table = np.zeros((len(dst_rows) + 1, pick_width(problem)), batches.index_type)
    # The fields that the table lacks go nowhere.
    picks = Pick(*table[:-1].T, *[None] * (len(Pick._fields) - table.shape[1]))
    dst = _row_offsets(items, 0, item, dst_rows, table.dtype)
    batch = np.broadcast_to(batches.of_item[item], dst.shape)
    order: Any = slice(None)
    if problem.inc:
        outputs = dst + items.starts[0, item] if len(given) > 1 else dst
        order = np.lexsort((outputs, batch) if len(batches.firsts) > 1 else (outputs,))
        is_head = starts_of_runs(outputs[order])
        is_head[batches.firsts] = True
        table[:, Pick._fields.index("first")] = _slots(is_head, batches.firsts, table.dtype)
    elif len(batches.firsts) > 1:
        order = np.argsort(batch, kind="stable")
    picks.dst[:] = dst[order]
    picks.a[:] = _row_offsets(items, 1, item, src_rows, table.dtype)[order]
    if len(given) > 1:
        picks.item[:] = item[order]
    if problem.triangle is not None:
        picks.level[:] = _row_offsets(items, 2, item, src_rows, table.dtype)[order]
    return table


def _row_offsets(
    items: Items, operand: int, item: Any, rows: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """The offset of each numbered row from the start of its item."""
    shapes, strides = items.row_shapes[operand], items.row_strides[operand]
    outermost, *inner = np.flatnonzero((shapes > 1).any(axis=0)).tolist() or [0]
    offsets: Any = 0
    for axis in reversed(inner):
        rows, positions = np.divmod(rows, shapes[item, axis])
        offsets += positions * strides[item, axis]
    outer: np.ndarray = np.multiply(rows, strides[item, outermost], dtype=dtype)
    outer += offsets
    return outer


def _slots(is_head: np.ndarray, batch_firsts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The column `first`, given which picks begin a sum. A slot with no sum gets an empty range."""
    heads = np.flatnonzero(is_head).astype(dtype)
    opens_window = starts_of_runs(heads // _WINDOW)
    opens_window[np.searchsorted(heads, batch_firsts)] = True
    openers = np.flatnonzero(opens_window)
    shifts = np.repeat(
        (heads[openers] - openers).astype(dtype), np.diff(openers, append=len(heads))
    )
    firsts = np.full(len(is_head) + 1, len(is_head), dtype)
    firsts[np.arange(len(heads), dtype=dtype) + shifts] = heads
    return np.minimum.accumulate(firsts[::-1])[::-1]
