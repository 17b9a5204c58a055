"""The method for few filters in each group: a thread computes a few strips of outputs.

A strip is up to eight outputs, one below another. A thread loads each column of pixels under a
block of taps once, and slides down it in registers. Nothing is shared, so any image fits, and
neighbouring threads take neighbours in memory in any layout. Sums with few outputs, such as the
gradients of weights, are dealt out over many threads.

`config` sizes the work of one thread, and `grid` lays the threads out.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial

from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning import gemm, parts
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel, Method
from dualk.ops.convolution.planning.phases import has_few_phases, phases_of
from dualk.ops.convolution.planning.strips.config import (
    Shares,
    chain_length,
    config_of,
    is_over_pixels,
    largest_phase,
    shares_of,
)
from dualk.ops.convolution.planning.strips.grid import arguments_of, grid_axes, origin_table
from dualk.runtime.device import Device

SPEED = 0.3
"""The kernel's share of a GPU's peak."""
_SLOWDOWN_ACROSS_CHANNELS = 3
"""Where a group's channels are neighbours, its threads' pixels are not."""
_SLOWDOWN_WITH_FILTERS = {True: 1.3, False: 2}
"""For groups of several filters, by whether the job is plain: no weight gradient, and no phases."""
_BYTE = {True: 9, False: 14}
"""The time of a byte to or from memory, likewise, in `gemm`'s model."""
_MOST_FILTERS, _MOST_COLUMNS = 16, 64
_BYTES_TO_MAKE_AN_ORIGIN = 96
_MATMUL_LOAD, _MATMUL_STORE, _WAIT, _MATMUL_TERM_ON_A_CPU = 32, 140, 52_000, 30
"""Times in the unit of `gemm`'s model."""


def method(make_kernel: MakeKernel, total_kernel: MakeKernel) -> Method:
    """The method "strips"."""
    add = partial(_add, make_kernel, total_kernel)
    return Method("strips", add, _supports, _prefers, _matmul_cost)


@lru_cache(maxsize=16)
def _supports(job: Correlation, device: Device) -> bool:
    most_filters = {"bias": math.inf, "matmul": _MOST_COLUMNS}.get(job.direction, _MOST_FILTERS)
    if job.is_empty or job.filters > most_filters:
        return False
    if not has_few_phases(job):
        return False
    config = config_of(job)
    shares = shares_of(job, config, device)
    origins = sum(
        math.prod(axis.length for axis in axes) for axes in grid_axes(job, config, shares)
    )
    return (
        chain_length(job, config, shares) <= parts.LONGEST_PART
        and _BYTES_TO_MAKE_AN_ORIGIN * origins <= job.table_allowance
        and (shares == Shares() or parts.can_add_parts(job, device))
    )


def _prefers(job: Correlation, device: Device) -> bool:
    """Whether a tile of the matrix product would be mostly empty."""
    largest = largest_phase(job)
    rows = job.batch * largest.down.outputs * largest.across.outputs
    columns = job.filters * max(phases.number for phases in phases_of(job))
    return columns <= 8 or (rows <= 16 and _waiting(job, device) <= gemm.cost(job, device))


def _waiting(job: Correlation, device: Device) -> float:
    """The least time of a GPU's thread, which waits for each block of taps in turn."""
    if device.kind == "cpu" or is_over_pixels(job):
        return 0
    config = config_of(job)
    chain = chain_length(job, config, shares_of(job, config, device))
    return _WAIT * chain / (config.taps * config.taps_across)


def cost(job: Correlation, device: Device) -> float:
    """The time in the unit of `gemm`'s model, which is infinite where it is not preferred."""
    if not (_supports(job, device) and _prefers(job, device)):
        return math.inf
    terms = math.prod(job.weights_shape[2:]) / (job.down.spread * job.across.spread)
    is_plain = job.direction != "w" and job.down.spread * job.across.spread == 1
    if job.groups > 1 and job.filters > 1:
        terms *= _SLOWDOWN_WITH_FILTERS[is_plain]
    traffic = job.operand_bytes * _BYTE[is_plain]
    work = math.hypot(math.prod(job.out_shape) * terms / SPEED, traffic) / device.compute_units
    work *= _SLOWDOWN_ACROSS_CHANNELS if job.has_neighbouring_channels else 1
    return work + gemm.START + (job.direction == "w") * (gemm.START + gemm.launch_cost(device))


def _matmul_cost(job: Correlation, device: Device) -> float:
    """Its loads and stores are scattered, and on a GPU a thread waits for each term in turn."""
    outputs = math.prod(job.out_shape)
    if device.kind == "cpu":
        return outputs * (job.channels + 4) * _MATMUL_TERM_ON_A_CPU / device.compute_units
    config = config_of(job)
    threads = outputs / config.filters / min(config.outputs, job.down.outputs)
    loads = threads * job.channels * (config.outputs + config.filters)
    stores = outputs * (1 if job.out.strides[2] == 1 else 1.3)
    moving = (_MATMUL_LOAD * loads + _MATMUL_STORE * stores) / device.compute_units
    return gemm.START + max(moving, _WAIT * min(job.channels, parts.LONGEST_PART))


def _add(make_kernel: MakeKernel, total_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    config = config_of(job)
    shares = shares_of(job, config, plan.device)
    is_long = chain_length(job, config, shares) > parts.LONGEST_CHAIN
    config = config._replace(has_subtotals=job.needs_short_chains and is_long)
    count = math.prod(shares)
    partials = parts.reserve(plan, job, count, interleaved=True) if count > 1 else None
    target = partials.job if partials else job
    index, threads = target.index_type, min(THREADS, plan.device.max_threads)
    inner, outer = (origin_table(target, axes) for axes in grid_axes(target, config, shares))
    arguments = arguments_of(largest_phase(target), config, shares, len(inner), len(outer))
    # Four fields are one vector, and neighbouring threads' vectors are neighbours.
    tables = (table.reshape(len(table), -1, 4).swapaxes(0, 1) for table in (inner, outer))
    plan.launch(
        make_kernel(job.dtype, target.out.pointer.dtype, target.epilogue.activation, index, config),
        -(-arguments.threads // threads),
        threads,
        *target.arguments(plan),
        *(plan.table(table.astype(index, order="C")) for table in tables),
        *map(index.type, arguments),
    )
    if partials:
        parts.add_total(total_kernel, plan, job, partials)
