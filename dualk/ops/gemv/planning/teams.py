"""The scheduler for GPUs: each task goes to a team of threads that is shaped like it.

A team has a power of two of threads, its *lanes*, along each of the minibatch, the columns and the
rows. In one *step* each thread loads a small block of the matrix, all of it in flight at once; the
block's shape is the team's *style*. A *pass* is the steps across all columns, after which the team
adds up across its lanes, and writes. All teams of a tile have one shape and style.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualk.arrays.groups import starts_of_runs
from dualk.arrays.layout import VECTOR_BYTES
from dualk.ops.gemv.planning.launches import KernelConfig
from dualk.ops.gemv.planning.sums import Sums
from dualk.ops.gemv.planning.tasks import Tasks, cut
from dualk.ops.sizes import WARP, ceil_div, ceil_log2

QUAD = 4
"""The length of a vector down a column, or along a minibatch."""
MOST_SUMS = 8 * QUAD
"""The most elements of an output that one thread adds up at a time, in any config."""
INTERLEAVED_LANES = 16
STEPS = 8
"""The steps of a task in a large problem: enough to hide reading its record, and no more."""
_MINIBATCH_STEPS = 32
"""The same for a minibatch, which has fewer threads resident, and more to add across lanes."""
_LONGEST_SHARE = 256
"""The most columns that one thread should add one after another, for the sake of accuracy."""
_THREADS_TO_FILL_A_UNIT = 512
_VECTOR_LANES = 8
"""Vectors side by side that fill a line of the cache."""
_NARROW_VECTOR_LANES = 4
"""Narrow floats are bound by instructions, of which fewer lanes take fewer to add up."""


class _Caps(NamedTuple):
    """Caps on registers by the size of an element, with no minibatch and with one in quads."""

    vectors: dict[int, int]
    quads: dict[int, int]


_REGISTERS = {
    (0, 0): _Caps({2: 128, 4: 128, 8: 168}, {2: 168, 4: 255, 8: 255}),
    (8, 6): _Caps({2: 96, 4: 96, 8: 168}, {2: 168, 4: 255, 8: 255}),
    (9, 0): _Caps({2: 80, 4: 64, 8: 96}, {2: 128, 4: 128, 8: 168}),
    (10, 0): _Caps({2: 96, 4: 80, 8: 128}, {2: 128, 4: 128, 8: 168}),
}
"""The caps from each compute capability on, found from the assembler's reports of spills."""
_SCALAR_MINIBATCH_REGISTERS = {2: 128, 4: 128, 8: 168}


class Style(NamedTuple):
    """The block that a thread loads in a step, and the vectors that it loads it in."""

    rows: int
    columns: int
    row_vector: int = 1
    column_vector: int = 1
    interleave: int = 0
    """If set, this many lanes take columns in turn. It suits contiguous but misaligned rows."""


class Tile(NamedTuple):
    """The record of a group: its tasks, one for each team, and the shape of those teams."""

    first_task: np.ndarray
    tasks: np.ndarray
    passes: np.ndarray
    style: np.ndarray
    batch_bits: np.ndarray
    column_bits: np.ndarray
    row_bits: np.ndarray
    """The logarithms of the numbers of lanes."""
    down: np.ndarray
    """Whether neighbouring threads take neighbouring rows, and not columns."""


SCALARS, ACROSS, DOWN, DOT, SCALAR_DOT, INTERLEAVED, COLUMN = range(7)
"""The numbers of the styles. Only the first two are used with a minibatch."""


def styles(config: KernelConfig) -> list[Style]:
    """The styles by number. Each loads about 64 bytes, with which 1,000 threads fill the bus."""
    vector = VECTOR_BYTES // config.factor.itemsize
    if config.batch:
        # More rows share each load of x, but float64 leaves no registers for them.
        rows, columns = (4, vector) if config.factor == np.float64 else (8, QUAD)
        return [Style(4, 4), Style(rows, columns, column_vector=columns)]
    return [
        Style(4, 3),
        Style(4, vector, column_vector=vector),
        Style(QUAD, 4, row_vector=QUAD),
        Style(1, 2 * vector, column_vector=vector),
        Style(1, 8),
        Style(4, 4, interleave=INTERLEAVED_LANES),
        Style(2 * QUAD, 1, row_vector=QUAD),
    ]


def most_sums(config: KernelConfig) -> int:
    return max(style.rows for style in styles(config)) * max(config.batch, 1)


def registers_needed(config: KernelConfig, capability: tuple[int, int]) -> int:
    """The cap on a thread's registers on an NVIDIA GPU: the lowest that spills little or nothing.

    With no cap, compilers take more, so that fewer threads are resident and fewer loads overlap.
    """
    caps = _REGISTERS[max(first for first in _REGISTERS if first <= capability)]
    if config.batch:
        by_itemsize = caps.quads if config.batch == QUAD else _SCALAR_MINIBATCH_REGISTERS
        return by_itemsize[config.factor.itemsize]
    return caps.vectors[8 if config.index_type.itemsize == 8 else config.factor.itemsize]


class Teams(NamedTuple):
    """The scheduler for a GPU with so many compute units."""

    threads: int
    """In a group: a power of two."""
    compute_units: int
    vector_steps: int = STEPS
    """Those of a task that loads vectors."""

    def step_width(self, rows: np.ndarray, batch: np.ndarray, down: np.ndarray) -> np.ndarray:
        row_lanes = _least_row_lanes(batch > 1, down, is_column=False)
        batch_bits, row_bits = self._reserve(
            ceil_div(batch, QUAD), np.minimum(ceil_div(rows, 4), row_lanes)
        )
        # A minibatch does many times the work for a column, so its sums are cut less eagerly.
        return np.asarray(np.where(batch > 1, 8, 4) * (self.threads >> (batch_bits + row_bits)))

    def batch_widths(self, sums: Sums) -> np.ndarray:
        p, t = sums.products, sums.targets
        if t.batch.max() == 1:
            return np.zeros_like(t.batch)
        x_fits = (p.x_batch == 1) & (p.a_batch == 0) & _multiples(QUAD, p.x, p.x_column)
        y_fits = (t.y_batch == 1) & (t.y_in_batch == 1)
        y_fits &= _multiples(QUAD, t.batch, t.y, t.y_row, t.y_in, t.y_in_row)
        return np.select([t.batch == 1, y_fits & sums.all(x_fits | (p.columns == 0))], [0, QUAD], 1)

    def schedule(self, sums: Sums, config: KernelConfig) -> tuple[Tasks, Tile]:
        style = _choose_styles(sums, config, self.threads)
        rows, columns = np.array([(each.rows, each.columns) for each in styles(config)])[style].T
        batch = max(config.batch, 1)
        height, depth = ceil_div(sums.targets.rows, rows), ceil_div(sums.targets.batch, batch)
        widths = ceil_div(sums.products.columns, np.repeat(columns, sums.counts))
        bits, passes, steps = self._shape_teams(sums, config, style, height, depth, widths)
        batch_bits, _, row_bits = bits

        teams = [style, *bits, sums.down]
        kinds = np.ravel_multi_index(teams, (len(styles(config)), 16, 16, 16, 2))
        # The longest tasks go first, so that short ones fill the device to the end.
        order = np.lexsort([kinds, -ceil_log2(steps * passes)])
        tasks = cut(sums, order, passes * rows << row_bits, batch << batch_bits)
        first = _first_of_tiles(kinds[tasks.sum], (self.threads >> np.sum(bits, 0))[tasks.sum])
        counts = np.diff(first, append=len(tasks.sum))
        most_passes = np.maximum.reduceat(passes[tasks.sum], first)
        shapes = (column[tasks.sum[first]] for column in teams)
        return tasks, Tile(first, counts, most_passes, *shapes)

    def _shape_teams(
        self,
        sums: Sums,
        config: KernelConfig,
        style: np.ndarray,
        height: np.ndarray,
        depth: np.ndarray,
        widths: np.ndarray,
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The bits of each team's lanes (batch, column, row), its passes, and the steps of one.

        The lengths are counted in the blocks that one thread takes.
        """
        width, widest = sums.total(widths), np.maximum.reduceat(widths, sums.first)
        # A small problem gets shorter tasks, until it fills the device.
        work = (height * depth * np.maximum(width, 1)).sum()
        is_scalar = np.isin(style, (SCALARS, SCALAR_DOT, INTERLEAVED))
        most = _MINIBATCH_STEPS if config.batch else np.where(is_scalar, STEPS, self.vector_steps)
        wanted_steps = np.clip(work // (self.compute_units * _THREADS_TO_FILL_A_UNIT), 1, most)

        row_lanes = _least_row_lanes(config.batch > 0, sums.down, style == COLUMN)
        batch_bits, row_bits = self._reserve(depth, np.minimum(height, row_lanes))
        if config.batch == 1:
            # `step_width` counted on quads. A long sum needs the lanes that those would have left.
            column_lanes = self.threads >> (batch_bits + row_bits)
            is_long = sums.total(sums.products.columns) > _LONGEST_SHARE * column_lanes
            depth = np.where(is_long, ceil_div(depth, QUAD), depth)
            batch_bits, row_bits = self._reserve(depth, np.minimum(height, row_lanes))
        spare_bits = ceil_log2(self.threads) - batch_bits
        vector_lanes = _NARROW_VECTOR_LANES if config.factor.itemsize == 2 else _VECTOR_LANES
        neighbours = np.where(
            np.isin(style, (SCALARS, SCALAR_DOT)), INTERLEAVED_LANES, vector_lanes
        )
        neighbours[sums.down | (config.batch > 0)] = 1
        column_lanes = np.minimum(np.maximum(ceil_div(width, wanted_steps), neighbours), widest)
        column_lanes = np.maximum(column_lanes, INTERLEAVED_LANES * (style == INTERLEAVED))
        column_bits = np.minimum(ceil_log2(column_lanes), spare_bits - row_bits)

        steps = np.maximum(sums.total(-(-widths >> np.repeat(column_bits, sums.counts))), 1)
        passes = np.maximum(wanted_steps // steps, 1)
        row_bits = np.clip(ceil_log2(ceil_div(height, passes)), row_bits, spare_bits - column_bits)
        return (
            [batch_bits, column_bits, row_bits],
            np.minimum(passes, -(-height >> row_bits)),
            steps,
        )

    def _reserve(self, batch_lanes: np.ndarray, row_lanes: np.ndarray) -> list[np.ndarray]:
        """The bits that the minibatch and the rows get before the columns get any."""
        all_bits = ceil_log2(self.threads)
        batch_bits = np.minimum(ceil_log2(np.minimum(batch_lanes, WARP)), all_bits)
        return [batch_bits, np.minimum(ceil_log2(row_lanes), all_bits - batch_bits)]


def _least_row_lanes(batched: ArrayLike, down: np.ndarray, is_column: ArrayLike) -> np.ndarray:
    """The row lanes that a team needs to read neighbouring memory, or in a minibatch to share x."""
    return np.where(batched, 4, np.where(is_column, _VECTOR_LANES, np.where(down, WARP, 1)))


def _choose_styles(sums: Sums, config: KernelConfig, threads: int) -> np.ndarray:
    p, t = sums.products, sums.targets
    vector = styles(config)[ACROSS].column_vector
    across = (p.a_column == 1) & _multiples(vector, p.columns, p.a, p.a_row, p.a_batch)
    if config.batch:
        return np.where(sums.all(across), ACROSS, SCALARS)
    across = sums.all(across & (p.x_column == 1) & _multiples(vector, p.x))
    contiguous = sums.all(((p.a_column == 1) & (p.x_column == 1)) | (p.columns <= 1)) & ~sums.down
    is_wide = sums.total(p.columns) > 2 * INTERLEAVED_LANES * sums.counts
    down = sums.all((p.a_row == 1) & _multiples(QUAD, p.a, p.a_column))
    down &= (t.y_row == 1) & (t.y_in_row == 1) & _multiples(QUAD, t.rows, t.y, t.y_in)
    rules = {
        DOT: (t.rows == 1) & across,
        SCALAR_DOT: t.rows == 1,
        COLUMN: down & sums.all(p.columns == 1),
        DOWN: down,
        ACROSS: across,
        INTERLEAVED: contiguous & is_wide & (threads >= INTERLEAVED_LANES),
    }
    return np.select(list(rules.values()), list(rules), SCALARS)


def _first_of_tiles(kinds: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """The first task of each tile. A tile ends when it is full, or the kind of team changes."""
    starts = starts_of_runs(kinds)
    positions = np.arange(len(kinds)) - np.flatnonzero(starts)[np.cumsum(starts) - 1]
    return np.flatnonzero(positions % capacities == 0)


def _multiples(power_of_two: int, *columns: np.ndarray) -> np.ndarray:
    return np.asarray(reduce(np.bitwise_or, columns) & (power_of_two - 1) == 0)
