"""Tasks, and the records in which kernels read them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import expand
from dualk.ops.gemv.planning.sums import Sums
from dualk.ops.sizes import ceil_div

UNIT = 4
"""Records point to each other by their places in the table, in units of this many integers."""
LAST = -1
"""The `next` of the last product of a sum."""


class Task(NamedTuple):
    """The record of a task: where its output lies, and its block of rows and of the minibatch."""

    y: Any
    y_row: Any
    y_in: Any
    y_in_row: Any
    number: Any
    """Of the output, which picks alpha, beta and gamma; or PARTIAL."""
    first_row: Any
    end_row: Any
    first_batch: Any
    end_batch: Any
    y_batch: Any
    y_in_batch: Any
    unused: Any = 0
    """Records are whole 16-byte vectors."""


class Product(NamedTuple):
    """The record of a product: the offsets and strides of its matrix and its vector."""

    a: Any
    a_row: Any
    a_column: Any
    x: Any
    x_column: Any
    columns: Any
    next: Any
    """The place of the next product of its sum, or LAST."""
    a_batch: Any
    x_batch: Any
    unused_1: Any = 0
    unused_2: Any = 0
    unused_3: Any = 0


class Tasks(NamedTuple):
    """A table of tasks, each a block of the output of one sum."""

    sum: np.ndarray
    first_row: np.ndarray
    end_row: np.ndarray
    first_batch: np.ndarray
    end_batch: np.ndarray


def cut(sums: Sums, order: np.ndarray, rows: np.ndarray, batch: np.ndarray) -> Tasks:
    """The tasks of the sums in `order`: each sum in blocks of at most `rows` by `batch`."""
    targets = sums.targets
    across = ceil_div(targets.batch, batch)
    owners, positions = expand((ceil_div(targets.rows, rows) * across)[order])
    owners = order[owners]
    row_block, batch_block = np.divmod(positions, across[owners])
    first_row, first_batch = row_block * rows[owners], batch_block * batch[owners]
    end_row = np.minimum(first_row + rows[owners], targets.rows[owners])
    end_batch = np.minimum(first_batch + batch[owners], targets.batch[owners])
    return Tasks(owners, first_row, end_row, first_batch, end_batch)


def record_width(batched: bool) -> int:
    """How many fields a Task and a Product have. Only a minibatch needs them all."""
    return len(Task._fields) if batched else 8


def pack(tiles: Any, tasks: Tasks, sums: Sums, batched: bool, index: np.dtype) -> np.ndarray:
    """One table of records: the tiles, then the tasks, then the later products of the sums.

    `tiles` is a NamedTuple of columns, whose `first_task` is a row of `tasks`. A task's record is
    followed by its first product's, so that a kernel reaches the data after one read, not two.
    """
    p, t, width = sums.products, sums.targets, record_width(batched)
    is_later = np.ones(len(p.output), bool)
    is_later[sums.first] = False
    # Start on a line of the cache.
    task_start = ceil_div(len(tiles) * len(tiles.first_task), 32) * 32
    later_start = task_start + 2 * width * len(tasks.sum)
    next_place = (later_start + width * np.cumsum(is_later)) // UNIT
    following = np.where(np.append(is_later[1:], False), next_place, LAST)
    product = Product(
        p.a, p.a_row, p.a_column, p.x, p.x_column, p.columns, following, p.a_batch, p.x_batch
    )
    task = Task(
        **{name: getattr(t, name)[tasks.sum] for name in Task._fields if name in t._fields},
        **{name: getattr(tasks, name) for name in Task._fields if name in tasks._fields},
    )
    products = _rows(product[:width], index)
    records = np.hstack([_rows(task[:width], index), products[sums.first[tasks.sum]]])
    tiles = tiles._replace(first_task=(task_start + 2 * width * tiles.first_task) // UNIT)
    parts = np.resize(_rows(tiles, index), task_start), records, products[is_later]
    return np.concatenate(parts, axis=None)


def _rows(columns: tuple[Any, ...], index: np.dtype) -> np.ndarray:
    table = np.empty((len(columns[0]), len(columns)), index)
    for field, column in enumerate(columns):
        table[:, field] = column
    return table
