"""The choice of a kernel, a tile and a number of parts for tensor cores.

Each of the `candidates` is priced, in each of the `arrangements`, and the cheapest wins.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from dualk.ops.convolution.planning import gemm, parts
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.phases import has_few_phases, phases_of
from dualk.ops.convolution.planning.product import Extent, Product, extent, product
from dualk.ops.convolution.planning.tensor_cores import (
    architectures,
    arrangements,
    hopper_timing,
    matmul_timing,
    timing,
    vectors,
)
from dualk.ops.convolution.planning.tensor_cores.candidates import arithmetic_of, configs
from dualk.ops.convolution.planning.tensor_cores.config import Axis, RightLayout, TensorConfig
from dualk.ops.convolution.planning.tensor_cores.tables import counts
from dualk.ops.convolution.planning.tensor_cores.timing import Work
from dualk.ops.convolution.planning.tensor_cores.vectors import PACKED
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

LONGEST_PART = 32768
"""The terms of one part, where operands of 11 bits or fewer hide the rounding of their sum."""
_FEWEST_TERMS, _FEWEST_FILTERS = 8, 3
_FEWEST_OUTPUTS, _FEWEST_SPLIT_TERMS = 1000, 32
"""A split product is good to 1e-5 at worst. Only many of them keep the accuracy rule."""
_MANY_PRODUCTS = 1 << 24
"""So large a job may be thin too: its tiles are mostly empty, but memory is its limit."""
_FEWEST_USES_OF_A_COPY = 256
"""The products that an element of the image takes part in."""


class Schedule(NamedTuple):
    """A way to run a correlation, and its time in `gemm`'s model."""

    cost: float
    job: Correlation
    """The correlation, or its exchanged form."""
    interleaves: bool
    config: TensorConfig
    parts: int
    right_layout: RightLayout
    packed_bytes: int


def products_of(job: Correlation) -> list[Product]:
    """The product of each phase set."""
    job = arrangements.without_blanks(job) or job
    return [product(phases) for phases in phases_of(job)]


@lru_cache(maxsize=64)
def best(job: Correlation, device: Device, is_of_blocks: bool = False) -> dict[str, Schedule]:
    """The fastest schedule of each instruction that supports the job.

    A job of `diagonal`'s blocks stays as it is, and its weights are packed.
    """
    found: dict[str, Schedule] = {}
    for each in schedules(job, device, is_of_blocks):
        name = "mma" if each.config.kernel == "mma" else "wgmma"
        if name not in found or each.cost < found[name].cost:
            found[name] = each
    return found


def schedules(job: Correlation, device: Device, is_of_blocks: bool) -> Iterator[Schedule]:
    """That of each arrangement and config that supports the job, with its best number of parts."""
    if not architectures.of(device):
        return
    for form in filter(None, [job, None if is_of_blocks else arrangements.exchanged(job)]):
        if not _is_supported(form):
            continue
        yield from _priced(form, form, device, is_of_blocks and job.direction != "w")
        may_copy = not is_of_blocks and _may_gain_by_a_copy(form, device)
        if may_copy and (copied := arrangements.interleaved(form)):
            yield from _priced(form, copied, device, False)


def _may_gain_by_a_copy(job: Correlation, device: Device) -> bool:
    uses = job.filters * math.prod(each.taps for each in job.layer_windows)
    return _model(job, device) is hopper_timing and uses >= _FEWEST_USES_OF_A_COPY


def _priced(
    form: Correlation, job: Correlation, device: Device, must_pack: bool
) -> Iterator[Schedule]:
    """The schedules of one form of a correlation, which its kernel reads as `job`."""
    products, interleaves = products_of(job), job is not form
    sizes = [each.extent for each in products]
    longest = max(products, key=lambda each: each.extent.terms)
    shared = {
        "copied_bytes": interleaves * math.prod(job.image_shape) * job.dtype.itemsize,
        "cache_lines": timing.cache_lines(job, longest),
        "is_scattered": bool((abs(np.diff(longest.terms.right[:2])) != 1).any()),
    }
    for copies, right_layout in [PACKED] if must_pack else _right_layouts(job, products):
        for config in configs(job, device, products, copies):
            if interleaves and (config.kernel == "mma" or not config.reads):
                continue
            work = _work(config, job, sizes, **shared)
            if len(choices := _numbers_of_parts(config, job, device, work)):
                costs = _model(job, device).costs(config, job, device, work, choices)
                cost, count = costs.min(), int(choices[costs.argmin()])
                yield Schedule(
                    cost, form, interleaves, config, count, right_layout, work.packed_bytes
                )


def _right_layouts(
    job: Correlation, products: Sequence[Product]
) -> list[tuple[Axis | None, RightLayout]]:
    """The ways to bring the right operand that are worth pricing: packed, or copied as it lies.

    The upstream gradient may be large, and is never packed if it need not be.
    """
    if arithmetic_of(job) == "split" or any(each.extent.terms for each in products[1:]):
        return [PACKED]
    in_place = vectors.copies(job, products[0])
    return [in_place] if job.direction == "w" or in_place == PACKED else [in_place, PACKED]


def _is_supported(job: Correlation) -> bool:
    """Whether tensor cores can take the job at all."""
    if job.is_empty or job.direction == "bias" or job.dtype == np.float64:
        return False
    if not has_few_phases(job):
        return False
    terms = max(extent(phases).terms for phases in phases_of(job))
    outputs, is_split = math.prod(job.out_shape), arithmetic_of(job) == "split"
    is_thick = (
        outputs >= _FEWEST_OUTPUTS
        and terms >= (_FEWEST_SPLIT_TERMS if is_split else _FEWEST_TERMS)
        and job.filters >= _FEWEST_FILTERS
    )
    is_large = not is_split and job.groups == 1 and outputs * terms >= _MANY_PRODUCTS
    return (is_thick or is_large) and job.index_type == np.int32 and gemm.can_tabulate(job)


def _work(config: TensorConfig, job: Correlation, sizes: Sequence[Extent], **shared: Any) -> Work:
    all_counts = [counts(config, size) for size in sizes]
    tiles = job.groups * sum(down * across for down, across, _ in all_counts)
    steps = job.groups * sum(map(math.prod, all_counts)) / tiles
    longest = max(each.terms for each in all_counts)
    packed_tiles = 0 if config.copies else job.groups * sum(a * b for _, a, b in all_counts)
    packed = 4 * packed_tiles * config.tile_words
    return Work(tiles, steps, longest, packed, products=len(sizes), **shared)


def _numbers_of_parts(
    config: TensorConfig, job: Correlation, device: Device, work: Work
) -> np.ndarray:
    """Those that are worth pricing, which are none if scratch space is short."""
    room = min(job.scratch_allowance, 2**32) - work.packed_bytes - work.copied_bytes - 2 * ALIGNMENT
    fitting = min(room // (4 * math.prod(job.out_shape)), parts.most_parts(job))
    most_steps = LONGEST_PART // config.depth
    if job.needs_short_chains:
        # A split sum is rounded once a step.
        most_steps = min(most_steps, parts.LONGEST_CHAIN)
    fewest = -(-work.longest // most_steps)
    useful = min(4 * device.compute_units * config.resident // work.tiles, work.longest)
    return np.arange(fewest, max(min(max(useful, fewest), fitting), 1) + 1 if room >= 0 else 0)


def _model(job: Correlation, device: Device) -> ModuleType:
    """The model of time that was fitted to such jobs."""
    if job.direction == "matmul":
        return matmul_timing
    is_on_hopper = architectures.of(device).keys() != {"mma"}
    return hopper_timing if is_on_hopper else timing
