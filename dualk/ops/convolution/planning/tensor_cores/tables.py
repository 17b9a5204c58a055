"""The tables that the kernels read, with all of a correlation's products one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.parts import Parts
from dualk.ops.convolution.planning.product import Extent, Product
from dualk.ops.convolution.planning.tensor_cores.design import BATCH, CHUNK, NOTHING, Design
from dualk.ops.sizes import ceil_div


class Tables(NamedTuple):
    tasks: np.ndarray
    """TASK_FIELDS for each group of threads."""
    rows: np.ndarray
    """(offset, code, out)"""
    columns: np.ndarray
    """(offset, bias, out), in the order of a tile's lines."""
    entries: np.ndarray
    """(offset, code) for each load from a row of the left operand."""
    pack_tasks: np.ndarray
    """PACK_FIELDS for each packed tile."""
    pack_terms: np.ndarray
    """Offsets in the right operand, in the order of a line."""


def counts(design: Design, size: Extent) -> Extent:
    """Tiles down, tiles across, and steps."""
    return Extent(*map(ceil_div, size, (design.tile.rows, design.tile.columns, design.depth)))


def tabulate(design: Design, split: Parts, products: Sequence[Product]) -> Tables:
    job, tile = split.job, design.tile
    pieces, places, first, packed = [], [], Extent(0, 0, 0), 0
    for each in products:
        down, across, steps = counts(design, Extent(*map(len, each[:3])))
        part, group, row, column = np.indices((split.number, job.groups, down, across), sparse=True)
        start, end = ((part + i) * steps // split.number for i in (0, 1))
        right = group * job.weights.strides[0]
        if design.copies is None:
            right = (packed + (group * across + column) * steps + start) * design.tile_words
        tasks = _records(
            first.rows + row * tile.rows,
            first.columns + column * tile.columns,
            first.terms + start,
            end - start,
            each.guard,
            group * job.image.strides[0],
            right,
            group * job.out.strides[0] + part * split.step,
            group * job.filters * job.epilogue.bias_stride,
        )
        # Groups that share rows run at the same time.
        places.append(_records(part * job.groups + group + row / down + 0 * column).ravel())
        group, column, step = np.indices((job.groups, across, steps), sparse=True)
        pack_tasks = _records(
            first.columns + column * tile.columns,
            first.terms + step,
            group * job.weights.strides[0],
        )
        rows, columns = _filled(each.rows, tile.rows), _columns(design, each.columns)
        entries, pack_terms = _terms(design, job, each.terms)
        pieces.append(Tables(tasks, rows, columns, entries, pack_tasks, pack_terms))
        first = Extent(first.rows + len(rows), first.columns + len(columns), first.terms + steps)
        packed += len(pack_tasks)
    whole = Tables(*(np.concatenate(each, dtype=np.int32) for each in zip(*pieces, strict=True)))
    # Kernels load the entries of later steps, even after the last.
    return whole._replace(
        tasks=whole.tasks[np.argsort(np.concatenate(places), kind="stable")],
        entries=np.pad(whole.entries, ((0, BATCH * design.entries), (0, 0))),
    )


def _records(*fields: np.ndarray | int) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*fields), axis=-1).reshape(-1, len(fields))


def _filled(lines: np.ndarray, size: int) -> np.ndarray:
    """Whole tiles. What fills them up reads what the first lines do, and writes nothing."""
    filler = np.resize(lines[:size], (-len(lines) % size, 3))
    filler[:, 2] = NOTHING
    return np.concatenate([lines, filler])


def _columns(design: Design, columns: np.ndarray) -> np.ndarray:
    """Four threads take turns at pairs of lines. Each is dealt a run of neighbouring columns."""
    filled = _filled(columns, design.tile.columns)
    pairs = max(design.column_run // 2, 1)
    return filled.reshape(-1, 4, pairs, 2, 3).swapaxes(1, 2).reshape(-1, 3)


def _terms(design: Design, job: Correlation, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries, and the terms to pack."""
    depth, channels = design.depth, job.channels
    if job.image.strides[2] == 1 and channels % depth == 0 and design.copies is None:
        # All the taps of some channels, one after another, find their pixels in the L1 cache.
        terms = terms.reshape(-1, channels // depth, depth, 3).swapaxes(0, 1).reshape(-1, 3)
    terms = np.concatenate(
        [terms, np.tile(np.array([0, 0, NOTHING], np.int32), (-len(terms) % depth, 1))]
    )
    right = terms[:, 2]
    if design.reads == "terms" and design.kernel != "piped":
        # Four threads take turns at the words of a line, and each loads a chunk of neighbours.
        right = right.reshape(-1, 4, CHUNK, design.per_word).swapaxes(1, 2).ravel()
    return terms[:: depth // design.entries, :2], right
