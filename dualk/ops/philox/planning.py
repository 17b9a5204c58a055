"""The launch of random. Each thread makes whole blocks, and writes their values in C order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualk.dispatch import Null, Operand, Plan, Scalar
from dualk.ops.axes import simplify
from dualk.ops.philox.generator import values_of_a_block
from dualk.ops.philox.random import Problem
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device

_UINT64 = np.dtype(np.uint64)
_THREADS_TO_FILL_A_UNIT = 2048
_MOST_PASSES = 8
_PASSES_ON_A_CPU = 512


class KernelConfig(NamedTuple):
    """The constants of a random kernel."""

    dtype: np.dtype
    is_normal: bool
    counter: np.dtype | None
    """Its dtype, if it is read on the device."""
    threads: int
    width: int
    """The blocks that a thread makes in one pass, side by side in a vector."""


class Axis(NamedTuple):
    """The record of an axis, in int64. The innermost is first, and the outermost is left out."""

    length: Any
    stride: Any


def plan_random(
    problem: Problem,
    device: Device,
    kernel: Callable[[KernelConfig], Any],
    threads: int,
    width: int = 1,
) -> Plan:
    plan, out = Plan(device), problem.out
    count = values_of_a_block(out.dtype)
    lengths, (strides,), _ = simplify(out.shape, [out.strides], reorder=False)
    inner = Axis(lengths[:0:-1], strides[:0:-1])
    vectors = ceil_div(out.size, count * width)
    passes = min(ceil_div(vectors, device.compute_units * _THREADS_TO_FILL_A_UNIT), _MOST_PASSES)
    if threads == 1:
        passes = _PASSES_ON_A_CPU
    is_read = problem.counter is not None
    plan.launch(
        kernel(KernelConfig(out.dtype, problem.is_normal, problem.counter, threads, width)),
        ceil_div(vectors, threads * passes),
        threads,
        Operand("out", out.dtype),
        plan.records(inner, np.int64) if inner.length else Null(np.dtype(np.int64)),
        Null(_UINT64) if problem.counter is None else Operand("counter", problem.counter),
        np.uint64(0) if is_read else Scalar("counter", _UINT64),
        Scalar("seed", _UINT64),
        np.int64(out.size),
        np.int64(strides[0]),
        np.int32(len(inner.length)),
        np.int32(passes),
        np.int32(strides == (1,) and (threads == 1 or not out.misalignment % count)),
    )
    return plan
