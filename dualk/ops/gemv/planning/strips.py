"""Scheduling for CPUs: tiles of about equal work, each for one thread, in the order of memory."""

from __future__ import annotations

import numpy as np

from dualk.arrays.groups import starts_of_runs
from dualk.ops.gemv.planning.launches import Build
from dualk.ops.gemv.planning.sums import Sums
from dualk.ops.gemv.planning.tasks import Tasks, cut

STRIP = 1024
"""How many sums a thread holds at a time."""
_BATCH_VECTOR = 16
_BATCH_OF_A_TASK = 64
_WORK_OF_A_TILE = 1 << 18
"""In multiplications. Handing out a tile costs about a hundredth of this."""
_WORK_OF_A_TASK = 200
"""Of reading its record and starting its loops."""


class Strips:
    threads = 1

    def step_width(
        self, factor: np.dtype, rows: np.ndarray, batch: np.ndarray, down: np.ndarray
    ) -> np.ndarray:
        # Any longer, and one float32 would add up too many values to stay accurate.
        return np.where(down | (batch > 1), 64, 256)

    def batch_widths(self, sums: Sums) -> np.ndarray:
        p, batch = sums.products, sums.targets.batch
        fits = sums.all(((p.x_batch == 1) & (p.a_batch == 0)) | (p.columns == 0))
        return np.select([batch == 1, fits], [0, _BATCH_VECTOR], 1)

    def schedule(self, sums: Sums, build: Build) -> tuple[Tasks, np.ndarray]:
        batch = np.minimum(sums.targets.batch, _BATCH_OF_A_TASK)
        work_of_a_row = (sums.total(sums.products.columns) + 2) * batch
        least_rows = np.where(sums.down, STRIP, 8)
        rows = -(-_WORK_OF_A_TILE // (work_of_a_row * least_rows)) * least_rows
        tasks = cut(sums, np.arange(len(rows)), rows, batch)
        work = (tasks.end_row - tasks.first_row) * work_of_a_row[tasks.sum] + _WORK_OF_A_TASK
        first = np.flatnonzero(starts_of_runs((np.cumsum(work) - work) // _WORK_OF_A_TILE))
        return tasks, np.column_stack([first, np.diff(first, append=len(work))])
