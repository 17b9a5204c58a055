"""Tasks, and the records in which kernels read them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualk.arrays.groups import expand
from dualk.ops.gemv.planning.sums import Sums

UNIT = 4
LAST = -1
"""In place of the next product of a sum."""


class Tasks(NamedTuple):
    """Blocks of the sums' outputs."""

    sum: np.ndarray
    first_row: np.ndarray
    end_row: np.ndarray
    first_batch: np.ndarray
    end_batch: np.ndarray


def cut(sums: Sums, order: np.ndarray, rows: np.ndarray, batch: np.ndarray) -> Tasks:
    """The sums in `order`, each in blocks of at most `rows` by `batch`."""
    targets = sums.targets
    across = -(-targets.batch // batch)
    owners, positions = expand((-(-targets.rows // rows) * across)[order])
    owners = order[owners]
    row_block, batch_block = np.divmod(positions, across[owners])
    first_row, first_batch = row_block * rows[owners], batch_block * batch[owners]
    end_row = np.minimum(first_row + rows[owners], targets.rows[owners])
    end_batch = np.minimum(first_batch + batch[owners], targets.batch[owners])
    return Tasks(owners, first_row, end_row, first_batch, end_batch)


def record_width(batched: bool) -> int:
    """Records are whole 16-byte vectors, and have fields for a minibatch only where needed."""
    return 12 if batched else 8


def pack(tiles: np.ndarray, tasks: Tasks, sums: Sums, batched: bool, index: np.dtype) -> np.ndarray:
    """One table: the tiles, then the tasks, then the later products of the sums.

    A task's record is followed by its first product's, so that a kernel reaches the data after one
    read, not two. Tiles and products point to records by their positions, in units of UNIT words.
    """
    p, t, width = sums.products, sums.targets, record_width(batched)
    is_later = np.ones(len(p.output), bool)
    is_later[sums.first] = False
    # Start on a line of the cache.
    task_start = -(-tiles.size // 32) * 32
    later_start = task_start + 2 * width * len(tasks.sum)
    next_place = (later_start + width * np.cumsum(is_later)) // UNIT
    following = np.where(np.append(is_later[1:], False), next_place, LAST)
    product = [
        p.a,
        p.a_row,
        p.a_column,
        p.x,
        p.x_column,
        p.columns,
        following,
        p.a_batch,
        p.x_batch,
    ]
    task = [
        *(column[tasks.sum] for column in (t.y, t.y_row, t.y_in, t.y_in_row, t.number)),
        *(tasks.first_row, tasks.end_row, tasks.first_batch, tasks.end_batch),
        *(column[tasks.sum] for column in (t.y_batch, t.y_in_batch)),
    ]
    products = _interleave(product, width, index)
    records = np.hstack([_interleave(task, width, index), products[sums.first[tasks.sum]]])
    tiles[:, 0] = (task_start + 2 * width * tiles[:, 0]) // UNIT
    return np.concatenate(
        [np.resize(tiles, task_start), records, products[is_later]], None, dtype=index
    )


def _interleave(columns: list[np.ndarray], width: int, index: np.dtype) -> np.ndarray:
    table = np.zeros((len(columns[0]), width), index)
    for field, column in enumerate(columns[:width]):
        table[:, field] = column
    return table
