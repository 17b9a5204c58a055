"""The scheduler for CPUs: each thread takes a chunk of the tasks, in the order of memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualk.ops.gemv.planning.launches import KernelConfig
from dualk.ops.gemv.planning.sums import Sums
from dualk.ops.gemv.planning.tasks import Tasks, cut
from dualk.ops.sharing import form_chunks
from dualk.ops.sizes import ceil_div

HELD_SUMS = 1024
"""How many elements of an output a thread adds up at a time."""
_BATCH_VECTOR = 16
_BATCH_OF_A_TASK = 64
_WORK_OF_A_TILE = 1 << 18
"""The multiplications in a tile. Handing one out costs about a hundredth of this."""
_WORK_OF_A_TASK = 200
"""The multiplications that take as long as reading a record and starting its loops."""


class Tile(NamedTuple):
    """The record of a thread's chunk of tasks."""

    first_task: np.ndarray
    tasks: np.ndarray


class Chunks:
    """The scheduler that makes tiles of about equal work, each for one thread."""

    threads = 1

    def step_width(self, rows: np.ndarray, batch: np.ndarray, down: np.ndarray) -> np.ndarray:
        # The kernel adds up blocks of about this many columns on their own, to stay accurate.
        return np.where(down | (batch > 1), 64, 256)

    def batch_widths(self, sums: Sums) -> np.ndarray:
        p, batch = sums.products, sums.targets.batch
        fits = sums.all(((p.x_batch == 1) & (p.a_batch == 0)) | (p.columns == 0))
        return np.select([batch == 1, fits], [0, _BATCH_VECTOR], 1)

    def schedule(self, sums: Sums, config: KernelConfig) -> tuple[Tasks, Tile]:
        batch = np.minimum(sums.targets.batch, _BATCH_OF_A_TASK)
        work_of_a_row = (sums.total(sums.products.columns) + 2) * batch
        least_rows = np.where(sums.down, HELD_SUMS, 8)
        rows = ceil_div(_WORK_OF_A_TILE, work_of_a_row * least_rows) * least_rows
        tasks = cut(sums, np.arange(len(rows)), rows, batch)
        work = (tasks.end_row - tasks.first_row) * work_of_a_row[tasks.sum] + _WORK_OF_A_TASK
        first, end = form_chunks(work, _WORK_OF_A_TILE)
        return tasks, Tile(first, end - first)
