"""What a kernel for tensor cores is compiled for. docs/tensor_cores.md draws the tiles."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

TEAM = 128
"""Threads: the four warps that one `wgmma` takes."""
LINE = 32
"""32-bit words that a row or a column has in one step."""
CHUNK = 4
"""Words in one copy or one vector."""
BATCH = 4
"""Steps whose table entries `piped` loads at one time."""
NOTHING = -(2**31)
"""The offset of a row, a column or a term that only fills up a tile."""
TASK_FIELDS = ("row", "column", "step", "steps", "guard", "left", "right", "out", "bias")
PACK_FIELDS = ("column", "step", "right")

Arithmetic = Literal["split", "tf32", "f16", "bf16"]
Axis = Literal["rows", "columns", "terms"]


class Tile(NamedTuple):
    teams: int
    slabs: int
    """Of 16 rows, for each warp."""
    columns: int

    @property
    def rows(self) -> int:
        return 64 * self.teams * self.slabs


class Source(NamedTuple):
    """A right operand that is not packed. Term k of column j is at
    `j * column_step + k * term_step + k // run * gap`.
    """

    columns: int = 0
    terms: int = 0
    column_step: int = 0
    term_step: int = 0
    run: int = 1
    gap: int = 0


class Design(NamedTuple):
    kernel: Literal["mma", "wgmma", "piped"]
    """The first two gather the left operand into registers. The third copies it, for `wgmma`."""
    arithmetic: Arithmetic
    tile: Tile
    reads: Axis | None
    """Along which axis the left operand is read as vectors, if any."""
    copies: Axis | None
    """Along which the right operand is copied from where it lies; None if it is packed."""
    writes: Axis | None = None
    out: np.dtype = np.dtype(np.float32)
    stages: int = 2
    """Steps in shared memory."""
    resident: int = 1
    """Groups that should fit on a compute unit."""

    @property
    def threads(self) -> int:
        return (self.tile.teams + (self.kernel == "piped")) * TEAM

    @property
    def per_word(self) -> int:
        return 1 if self.arithmetic in ("split", "tf32") else 2

    @property
    def depth(self) -> int:
        """Terms in one step."""
        return LINE * self.per_word

    @property
    def planes(self) -> int:
        """A split operand has its high parts, and then its corrections."""
        return 2 if self.arithmetic == "split" else 1

    @property
    def tile_words(self) -> int:
        """Of one step of the right operand."""
        columns = self.tile.columns
        return LINE * (max(columns, 64) if self.copies == "columns" else self.planes * columns)

    @property
    def entries(self) -> int:
        """In the table of terms, for one step: one for each load of a row."""
        return LINE // CHUNK if self.reads == "terms" else self.depth

    @property
    def stage_words(self) -> int:
        """The right operand's tile; the left operand's, or else its entries; and two signals."""
        left = self.tile.rows * LINE if self.kernel == "piped" else 2 * self.entries
        return self.tile_words + left + 4

    @property
    def shared_words(self) -> int:
        """The stages, and each column's place and bias: in `piped`, once for each warp."""
        copies = 4 * self.tile.teams if self.kernel == "piped" else 1
        return self.stages * self.stage_words + copies * 2 * self.tile.columns

    @property
    def row_gap(self) -> int:
        """Between the rows of one thread."""
        return 1 if self.reads == "rows" and self.kernel != "piped" else 8

    @property
    def row_run(self) -> int:
        """Rows in one store."""
        return 2 * self.tile.slabs if self.writes == "rows" else 1

    @property
    def column_run(self) -> int:
        """Columns in one store."""
        return 4 * CHUNK // self.out.itemsize if self.writes == "columns" else 1
