"""A copy whose rows are picked on the device: each thread reads the indices, and then its part."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.dispatch.plans import Plan, Variant
from dualk.ops.elementwise.planning.config import Axis
from dualk.ops.elementwise.planning.rows import DEPTH, THREADS, RowChunk, RowConfig, plan_rows
from dualk.ops.elementwise.problem import RowProblem
from dualk.runtime.device import Device
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    quotient,
    record,
    registers,
    thread,
    unrolled,
)

INT64, UINT64 = np.dtype(np.int64), np.dtype(np.uint64)
CHUNK_SIZE, AXIS_SIZE = len(RowChunk._fields), len(Axis._fields)


def row_function(dtype: np.dtype | None) -> Callable[..., Any]:
    """The function `row(index, rows)`: the number at `index`, modulo `rows`."""
    wide = UINT64 if dtype == UINT64 else INT64

    def first(index: Pointer, rows: int) -> int:
        return 0

    def picked(index: Pointer, rows: int) -> int:
        return cast(INT64, cast(wide, index[0]) % cast(wide, rows))

    return device_function(first if dtype is None else picked)


def rows_kernel(config: RowConfig) -> Callable[..., None]:
    value, inc, threads = config.value, config.inc, config.threads
    dst_row, src_row = row_function(config.dst_index), row_function(config.src_index)

    def kernel(
        chunks: Pointer, axes: Pointer, dst: Pointer, src: Pointer,
        dst_index: Pointer, src_index: Pointer,
    ) -> None:  # fmt: skip
        chunk = record(RowChunk, chunks + group(0) * CHUNK_SIZE)
        dst += (
            chunk.dst + dst_row(dst_index + chunk.dst_index, chunk.dst_rows) * chunk.dst_row_stride
        )
        src += (
            chunk.src + src_row(src_index + chunk.src_index, chunk.src_rows) * chunk.src_row_stride
        )
        end, length, outer_rank = chunk.end, chunk.length, chunk.outer_rank
        dst_step, src_step = chunk.dst_step, chunk.src_step
        values, targets = registers(value, DEPTH), registers(INT64, DEPTH)
        sources = registers(INT64, DEPTH)
        for first in range(chunk.first + thread(), end, DEPTH * threads):
            for k in unrolled(DEPTH):
                # Past the end, the thread's first element is read again, and not written.
                element = first + k * threads if first + k * threads < end else first
                rest = quotient(element, length) if outer_rank else 0
                targets[k] = (element - rest * length) * dst_step
                sources[k] = (element - rest * length) * src_step
                number = 0
                # The second test keeps LLVM from unrolling a loop that seldom runs.
                while number < outer_rank and rest > 0:
                    axis = record(Axis, axes + (chunk.outer_axes + number * AXIS_SIZE))
                    outer = quotient(rest, axis.length)
                    targets[k] += (rest - outer * axis.length) * axis.dst
                    sources[k] += (rest - outer * axis.length) * axis.a
                    rest, number = outer, number + 1
            for k in unrolled(DEPTH):
                values[k] = cast(value, src[sources[k]])
                if inc:
                    values[k] = cast(value, dst[targets[k]]) + values[k]
            for k in unrolled(DEPTH):
                if first + k * threads < end:
                    dst[targets[k]] = values[k]

    return kernel


def _plan(problem: RowProblem, device: Device) -> Plan:
    return plan_rows(problem, device, lambda config: Kernel(rows_kernel, (config,)), THREADS)


ROW_VARIANTS = [Variant("row", _plan)]
