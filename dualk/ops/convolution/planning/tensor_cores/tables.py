"""The tables that the kernels for tensor cores read.

A correlation's products lie one after another in each table, filled up to whole tiles and steps.
The order within a tile is free, and is chosen to let threads move vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.parts import Parts
from dualk.ops.convolution.planning.product import (
    REAL_TERM,
    Column,
    Entry,
    Extent,
    Product,
    Row,
    Term,
)
from dualk.ops.convolution.planning.records import Field, joined, mapped, reordered
from dualk.ops.convolution.planning.tensor_cores.config import BATCH, CHUNK, NOTHING, TensorConfig
from dualk.ops.sizes import ceil_div

Lines = TypeVar("Lines", Row, Column)


class Task(NamedTuple):
    """The work of one thread group: some steps of the sums of one tile."""

    row: Field
    column: Field
    step: Field
    """The first of each, as places in the tables of rows, of columns and of entries."""
    steps: Field
    guard: Field
    left: Field
    right: Field
    out: Field
    bias: Field
    """These four are added to the offsets in the tables."""


class PackTask(NamedTuple):
    """One tile of the right operand to pack: its first column, its step, and its group's offset."""

    column: Field
    step: Field
    right: Field


class HostTables(NamedTuple):
    """All the tables of one correlation, before they go to the device."""

    tasks: Task
    rows: Row
    columns: Column
    """They are in the order of a tile's lines."""
    entries: Entry
    """There is one for each load from a row of the left operand."""
    pack_tasks: PackTask
    pack_terms: np.ndarray
    """The terms' offsets in the right operand, in the order of a line."""


def counts(config: TensorConfig, size: Extent) -> Extent:
    """The numbers of tiles down, of tiles across, and of steps."""
    return Extent(*map(ceil_div, size, (config.tile.rows, config.tile.columns, config.depth)))


def tabulate(config: TensorConfig, partials: Parts, products: Sequence[Product]) -> HostTables:
    """The tables of some products, whose sums go to `partials`."""
    job, tile = partials.job, config.tile
    lefts, rights, outs = map(job.group_offsets, (job.image, job.weights, job.out))
    pieces, ranks, first, packed = [], [], Extent(0, 0, 0), 0
    for each in products:
        down, across, steps = counts(config, each.extent)
        grid = partials.number, job.groups, down, across
        part, group, row, column = np.indices(grid, sparse=True)
        start, end = part * steps // partials.number, (part + 1) * steps // partials.number
        right = rights[group] + each.columns.offset[0]
        if config.copies is None:
            right = (packed + (group * across + column) * steps + start) * config.tile_words
        tasks = Task(
            row=first.rows + row * tile.rows,
            column=first.columns + column * tile.columns,
            step=first.terms + start,
            steps=end - start,
            guard=each.guard,
            left=lefts[group],
            right=right,
            out=outs[group] + part * partials.step,
            bias=group * job.filters * job.epilogue.bias_stride,
        )
        # Tasks that share rows run at the same time.
        ranks.append(np.broadcast_to(part * job.groups + group + row / down, grid).ravel())
        group, column, step = np.indices((job.groups, across, steps), sparse=True)
        pack_tasks = PackTask(
            column=first.columns + column * tile.columns,
            step=first.terms + step,
            right=rights[group],
        )
        rows, columns = _filled(each.rows, tile.rows), _dealt_columns(config, each.columns)
        # The rows that fill up a tile cancel every term's bit, and so load nothing.
        rows.code[len(each.rows.code) :] -= REAL_TERM
        entries, pack_terms = _terms(config, job, each.terms)
        pieces.append(HostTables(tasks, rows, columns, entries, pack_tasks, pack_terms))
        sizes = len(rows.out), len(columns.out), steps
        first = Extent(*map(sum, zip(first, sizes, strict=True)))
        packed += job.groups * across * steps
    order = np.argsort(np.concatenate(ranks), kind="stable")
    # Kernels load the entries of later steps, even after the last.
    idle = Entry(np.zeros(BATCH * config.entries, np.int32), np.int32(0))
    return HostTables(
        reordered(joined([each.tasks for each in pieces]), order),
        joined([each.rows for each in pieces]),
        joined([each.columns for each in pieces]),
        joined([*(each.entries for each in pieces), idle]),
        joined([each.pack_tasks for each in pieces]),
        np.concatenate([each.pack_terms for each in pieces]),
    )


def balanced(tasks: Task, groups: int) -> Task:
    """The tasks for groups that take turns: the longest first, and every other round backward."""
    order = np.argsort(-tasks.steps, kind="stable")
    # The last round may be short, and goes to the groups that have had the least so far.
    for start in range(0, len(order), groups)[-2::-2]:
        order[start : start + groups] = order[start : start + groups][::-1]
    return reordered(tasks, order)


def _filled(lines: Lines, size: int) -> Lines:
    """Rows or columns for whole tiles. The extra ones lie where the first do, and write nothing."""
    count = len(lines.out)
    filled = mapped(lambda field: np.append(field, np.resize(field[:size], -count % size)), lines)
    filled.out[count:] = NOTHING
    return filled


def _dealt_columns(config: TensorConfig, columns: Column) -> Column:
    """The columns in an order that gives each thread a run of neighbours.

    Four threads take turns at pairs of a tile's lines.
    """
    pairs = max(config.column_run // 2, 1)
    filled = _filled(columns, config.tile.columns)
    return mapped(lambda field: field.reshape(-1, 4, pairs, 2).swapaxes(1, 2).ravel(), filled)


def _terms(config: TensorConfig, job: Correlation, terms: Term) -> tuple[Entry, np.ndarray]:
    """The left operand's entries and the right operand's offsets, for whole steps."""
    depth, channels, count = config.depth, job.channels, len(terms.code)
    if job.image.strides[2] == 1 and channels % depth == 0 and config.copies is None:
        # All the taps of some channels, one after another, find their pixels in the L1 cache.
        by_tap = -1, channels // depth, depth
        terms = mapped(lambda field: field.reshape(by_tap).swapaxes(0, 1).ravel(), terms)
    left, code, right = mapped(partial(np.pad, pad_width=(0, -count % depth)), terms)
    right[count:] = NOTHING
    if config.reads == "terms" and config.kernel != "piped":
        # Four threads take turns at the words of a line, and each loads a chunk of neighbours.
        right = right.reshape(-1, 4, CHUNK, config.per_word).swapaxes(1, 2).ravel()
    terms_in_a_load = depth // config.entries
    return Entry(left[::terms_in_a_load], code[::terms_in_a_load]), right
