"""Long sums, cut into parts (split-K) that a second kernel, `total`, adds up in a fixed order.

Parts keep a device busy where there are few outputs, and keep the chains of additions short.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.arrays.layout import VECTOR_BYTES, axis_order, dense_strides
from dualk.dispatch.plans import Plan
from dualk.ops.axes import simplify
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel
from dualk.ops.convolution.planning.records import Field, mapped
from dualk.runtime.device import Device

LONGEST_CHAIN = 256
"""The terms that one float32 register may add up. Equal terms lose up to 2.2e-8 for each."""
LONGEST_PART = 24 * LONGEST_CHAIN
"""The terms that one thread may add up, a chain at a time."""
_MOST_SHARERS = _MOST_PLAIN_TURNS = 64
_MOST_PARTS = 1 << 17
_MANY_SUMS = 1 << 16
THREADS_TO_FILL_A_UNIT = 1024


class Parts(NamedTuple):
    """Scratch space for the partial sums of a correlation."""

    job: Correlation
    """The correlation with that space for its output, and with no epilogue."""
    number: int = 1
    step: int = 0
    """The elements from one part of a sum to the next."""


class TotalAxis(NamedTuple):
    """An axis of the sums, with the strides of their parts, of the output and of the bias."""

    length: Field
    parts: Field
    out: Field
    bias: Field


def most_parts(job: Correlation) -> int:
    """The number of copies of the output that fit in the scratch space, or 1 if none does."""
    size = math.prod(job.out_shape)
    fitting = job.scratch_allowance // (size * accumulator(job.dtype).itemsize)
    return max(min(fitting, _MOST_PARTS, 2**30 // size), 1)


def can_add_parts(job: Correlation, device: Device, run: int = 1) -> bool:
    """Whether the device has room for `add_total`'s kernel."""
    threads = min(THREADS, device.max_threads)
    return run * threads * accumulator(job.dtype).itemsize <= device.local_memory


def reserve(plan: Plan, job: Correlation, count: int, *, interleaved: bool = False) -> Parts:
    """Scratch space for `count` parts: one after another, or with those of each sum together."""
    size = math.prod(job.out_shape)
    step, spacing = (1, count) if interleaved else (size, 1)
    dense = dense_strides(job.out_shape, axis_order(job.out.strides))
    strides = tuple(spacing * stride for stride in dense)
    out = job.in_scratch(plan.scratch(count * size, accumulator(job.dtype)), strides)
    return Parts(job._replace(out=out, epilogue=Epilogue()), count, step)


def add_total(make_kernel: MakeKernel, plan: Plan, job: Correlation, parts: Parts) -> None:
    """Add the launch that sums the parts, in any layout, and applies the correlation's epilogue."""
    size, source = math.prod(job.out_shape), parts.job.out
    axes = simplify(
        (*job.group_shape, *job.out_shape[1:]),
        (source.all_strides, job.out.all_strides, job.bias_strides),
    )
    source, out = source.moved(axes.offsets[0]), job.out.moved(axes.offsets[1])
    assert not axes.offsets[2], "parts that run backward have no bias"
    threads = min(THREADS, plan.device.max_threads)
    # Where there are many sums, a thread takes a vector of them.
    run = VECTOR_BYTES // accumulator(job.dtype).itemsize
    (*outer, inner), (*out_outer, out_inner), _ = axes.strides
    starts = source.misalignment, out.misalignment, parts.step, *outer, *out_outer
    has_vectors = inner == out_inner == 1 and math.gcd(axes.shape[-1], *starts) % run == 0
    if not (size >= _MANY_SUMS and has_vectors and can_add_parts(job, plan.device, run)):
        run = 1
    size //= run
    # Threads share a sum until the device is full; interleaved parts are read by neighbours.
    wanted = plan.device.compute_units * THREADS_TO_FILL_A_UNIT // size
    wanted = max(wanted, 32) if parts.step == 1 else min(wanted, threads // 8)
    wanted = max(min(wanted, parts.number // 2, _MOST_SHARERS), 1)
    sharers = math.gcd(threads, 2 ** int(math.log2(wanted)))
    width = threads // sharers
    is_compensated = parts.number > sharers * _MOST_PLAIN_TURNS
    plan.launch(
        make_kernel(job.dtype, source.pointer.dtype, job.epilogue.activation, run, is_compensated),
        -(-size // width),
        threads,
        source.argument(plan),
        out.argument(plan),
        *job.epilogue.arguments(plan, job.dtype),
        plan.records(mapped(np.flip, TotalAxis(axes.shape, *axes.strides)), np.int64),
        *map(np.int64, (size, parts.step)),
        *map(np.int32, (len(axes.shape), parts.number, width, sharers)),
    )
