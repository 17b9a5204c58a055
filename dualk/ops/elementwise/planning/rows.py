"""The launches of a copy whose rows are picked on the device. Each group takes a chunk of a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import expand, group_by, starts_of_runs
from dualk.dispatch.plans import Null, Operand, Plan, Variant
from dualk.ops.duplicates import duplicates_of
from dualk.ops.elementwise.planning.config import OPERANDS, KernelConfig
from dualk.ops.elementwise.planning.items import Items
from dualk.ops.elementwise.problem import RowProblem
from dualk.ops.rules import only_if
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device

THREADS = 128
DEPTH = 4
"""The elements that a thread of a GPU has in flight."""
_MOST_PASSES = 8
_GROUPS_TO_FILL_A_UNIT = 32
_CHUNK_ON_A_CPU = 1 << 15
_INT64 = np.dtype(np.int64)


class RowConfig(NamedTuple):
    """The constants of the kernel."""

    dst: np.dtype
    src: np.dtype
    value: np.dtype
    """What an element is converted to, and added in."""
    dst_index: np.dtype | None
    src_index: np.dtype | None
    inc: bool
    threads: int


class RowChunk(NamedTuple):
    """The record of one group, in int64. Offsets and strides count elements."""

    first: Any
    end: Any
    """Its elements, in the order of the row's loops."""
    length: Any
    """Of the innermost loop."""
    outer_rank: Any
    outer_axes: Any
    """Where the `Axis` records of the other loops start."""
    dst: Any
    dst_step: Any
    dst_index: Any
    """Where the number of its row is read, modulo `dst_rows`."""
    dst_rows: Any
    dst_row_stride: Any
    src: Any
    src_step: Any
    src_index: Any
    src_rows: Any
    src_row_stride: Any


def plan_rows(
    problem: RowProblem, device: Device, kernel: Callable[[RowConfig], Any], threads: int
) -> Plan:
    plan, items = Plan(device), Items.of(problem.first_rows)
    types = KernelConfig.of(problem.first_rows, _INT64, threads)
    dst_index, src_index = problem.index_dtypes
    config = RowConfig(types.dst, types.a, types.value, dst_index, src_index, types.inc, threads)
    passes = ceil_div(
        items.elements, DEPTH * threads * device.compute_units * _GROUPS_TO_FILL_A_UNIT
    )
    size = _CHUNK_ON_A_CPU if threads == 1 else DEPTH * threads * min(passes, _MOST_PASSES)
    ranks, (length, dst_step, src_step) = items.nests[:, 0], items.nests[:, 1:4].T
    outer = items.nests[:, 2 + OPERANDS :]
    axes = plan.table(outer) if outer.size else Null(_INT64)
    dst, src = problem.rows
    whole = RowChunk(
        0, items.sizes, length, ranks - 1, np.arange(len(ranks)) * outer.shape[1],
        items.starts[0], dst_step, dst.offsets, dst.counts, dst.strides,
        items.starts[1], src_step, src.offsets, src.counts, src.strides,
    )  # fmt: skip
    keys = _rounds(duplicates_of(problem.dst)), *items.buffers[:2], dst.buffers, src.buffers
    for members in group_by(*keys):
        owners, numbers = expand(ceil_div(items.sizes[members], size))
        if not len(owners):
            continue
        chunks = RowChunk(numbers * size, *(field[members[owners]] for field in whole[1:]))
        _, dst_buffer, src_buffer, dst_row_buffer, src_row_buffer = (k[members[0]] for k in keys)
        plan.launch(
            kernel(config),
            len(owners),
            threads,
            plan.records(chunks._replace(end=np.minimum(chunks.first + size, chunks.end)), _INT64),
            axes,
            Operand("dst", config.dst, dst_buffer),
            Operand("src", config.src, src_buffer),
            Null(_INT64) if dst_index is None else Operand("dst_row", dst_index, dst_row_buffer),
            Null(_INT64) if src_index is None else Operand("src_row", src_index, src_row_buffer),
        )
    return plan


def _rounds(duplicates: np.ndarray) -> np.ndarray:
    """For each item, how many earlier ones share its output, and so may pick the same row."""
    order = np.argsort(duplicates, kind="stable")
    firsts = np.flatnonzero(starts_of_runs(duplicates[order]))
    rounds = np.empty_like(order)
    _, rounds[order] = expand(np.diff(firsts, append=len(order)))
    return rounds


def with_rows(rows: Sequence[Variant], others: Sequence[Variant]) -> list[Variant]:
    """The variants of copy, from those for a RowProblem and those for any other."""
    return [
        *(only_if(lambda problem: isinstance(problem, RowProblem), each) for each in rows),
        *(only_if(lambda problem: not isinstance(problem, RowProblem), each) for each in others),
    ]
