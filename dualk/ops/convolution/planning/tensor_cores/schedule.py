"""The choice of a kernel, a tile and a number of parts for tensor cores.

Every config that the operands and the device allow is priced by `timing`, and the cheapest wins.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from dualk.arrays.dtypes import BFLOAT16
from dualk.ops.convolution.planning import gemm, parts
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.phases import has_few_phases, phases_of
from dualk.ops.convolution.planning.product import Extent, Product, extent, product
from dualk.ops.convolution.planning.tensor_cores import (
    architectures,
    hopper_timing,
    matmul_timing,
    timing,
    vectors,
)
from dualk.ops.convolution.planning.tensor_cores.config import (
    CHUNK,
    LINE,
    Arithmetic,
    Axis,
    RightLayout,
    TensorConfig,
    Tile,
)
from dualk.ops.convolution.planning.tensor_cores.tables import counts
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

_PIPED_READS = {"split": [], "tf32": ["terms"], "f16": ["terms", "rows"], "bf16": ["terms", "rows"]}
"""Operands in shared memory cannot be split, and only those of 16 bits can be transposed."""
LONGEST_PART = 32768
"""The terms of one part, where operands of 11 bits or fewer hide the rounding of their sum."""
_FEWEST_TERMS, _FEWEST_FILTERS = 8, 3
_FEWEST_OUTPUTS, _FEWEST_SPLIT_TERMS = 1000, 32
"""A split product is good to 1e-5 at worst. Only many of them keep the accuracy rule."""
_REGISTERS, _MOST_REGISTERS = 65536, 255
_MOST_STAGES = 6
_FEWEST_PIPED = 32
"""Channels in a group."""
_HOPPERS_SHARED_WORDS = 226 << 8
_PACKED: tuple[Axis | None, RightLayout] = None, RightLayout()


class Schedule(NamedTuple):
    """A way to run a correlation, and its time in `gemm`'s model."""

    cost: float
    config: TensorConfig
    parts: int
    right_layout: RightLayout
    packed_bytes: int


def oriented(job: Correlation) -> Correlation:
    """The job with its smaller operand on the right, if it is a 1×1 layer's weight gradient."""
    down, across = job.down, job.across
    is_smaller = job.direction == "w" and job.batch < job.filters
    if not (is_smaller and _arithmetic(job) == "split" and _is_plain(down) and _is_plain(across)):
        return job
    *outer, row, column = job.image.strides
    return job._replace(
        batch=job.filters,
        filters=job.batch,
        down=Window(down.taps, down.taps, 1, 1, 1, 0),
        across=Window(across.taps, across.taps, 1, 1, 1, 0),
        image=job.weights,
        weights=job.image._replace(strides=(*outer, row * down.dilation, column * across.dilation)),
        out=job.out.exchanged(),
    )


def _is_plain(window: Window) -> bool:
    """Whether a window has one output, and no padding."""
    last = window.position(0, window.taps - 1)
    return window.outputs == 1 and window.start == 0 and last < window.size


def products_of(job: Correlation) -> list[Product]:
    """The product of each phase set."""
    return [product(phases, transposed=False) for phases in phases_of(job)]


@lru_cache(maxsize=64)
def best(job: Correlation, device: Device, must_pack: bool = False) -> dict[str, Schedule]:
    """The fastest schedule of each instruction that supports the job."""
    found: dict[str, Schedule] = {}
    for each in schedules(job, device, must_pack):
        name = "mma" if each.config.kernel == "mma" else "wgmma"
        if name not in found or each.cost < found[name].cost:
            found[name] = each
    return found


def schedules(job: Correlation, device: Device, must_pack: bool) -> Iterator[Schedule]:
    """That of each config that supports the job, with its best number of parts."""
    if not architectures.of(device) or not _is_supported(job := oriented(job)):
        return
    products = products_of(job)
    sizes = [each.extent for each in products]
    cache_lines = timing.cache_lines(job, max(products, key=lambda each: each.extent.terms))
    for copies, right_layout in [_PACKED] if must_pack else _right_layouts(job, products):
        for config in _configs(job, device, products, copies):
            for cost, count, packed in _choices(config, job, device, sizes, cache_lines):
                yield Schedule(cost, config, count, right_layout, packed)


def _right_layouts(
    job: Correlation, products: Sequence[Product]
) -> list[tuple[Axis | None, RightLayout]]:
    """The ways to bring the right operand that are worth pricing: packed, or copied as it lies.

    The upstream gradient may be large, and is never packed if it need not be.
    """
    is_weights = job.direction in ("y", "x")
    has_one_layout = not any(each.extent.terms for each in products[1:])
    # Every group would ask for the same few short lines at once.
    is_shallow = products[0].extent.terms < 2 * LINE
    if _arithmetic(job) == "split" or not has_one_layout:
        return [_PACKED]
    if is_weights and (is_shallow or job.dtype.itemsize > 2):
        return [_PACKED]
    in_place = vectors.copies(job, products[0])
    return [in_place] if job.direction == "w" or in_place == _PACKED else [in_place, _PACKED]


def _is_supported(job: Correlation) -> bool:
    """Whether tensor cores can take the job at all."""
    if job.is_empty or job.direction == "bias" or job.dtype == np.float64:
        return False
    if not has_few_phases(job):
        return False
    terms = max(extent(phases, transposed=False).terms for phases in phases_of(job))
    return (
        math.prod(job.out_shape) >= _FEWEST_OUTPUTS
        and terms >= (_FEWEST_SPLIT_TERMS if _arithmetic(job) == "split" else _FEWEST_TERMS)
        and job.filters >= _FEWEST_FILTERS
        and job.index_type == np.int32
        and gemm.can_tabulate(job)
    )


def _arithmetic(job: Correlation) -> Arithmetic:
    if job.dtype == np.float32:
        return "tf32" if job.precision == "tf32" else "split"
    return "bf16" if job.dtype == BFLOAT16 else "f16"


def _configs(
    job: Correlation, device: Device, products: Sequence[Product], copies: Axis | None
) -> Iterator[TensorConfig]:
    """Every config that the operands and the device allow."""
    can_read = cache(partial(vectors.reads, job, products))
    can_write = cache(partial(vectors.writes, job, products))
    is_grouped = job.groups > 1 and job.direction != "matmul"
    has_small_groups = is_grouped and job.image_channels < _FEWEST_PIPED
    has_more_tiles = _model(job, device) is not timing
    for kernel, data in architectures.of(device).items():
        # Elsewhere, only packing lets a thread store runs of columns.
        if copies and job.direction in ("y", "x") and kernel != "piped":
            continue
        # Its copies bypass the L1 cache, where the taps of a small group would find each other's.
        if kernel == "piped" and has_small_groups:
            continue
        for tile in map(Tile._make, [*data.tiles, *(data.more_tiles if has_more_tiles else ())]):
            config = TensorConfig(kernel, _arithmetic(job), tile, None, copies)
            chunk = CHUNK * config.per_word
            # In registers, vectors of terms come in an order that only packing can match.
            if (copies is None or kernel == "piped") and can_read("terms", chunk):
                config = config._replace(reads="terms")
            elif can_read("rows", chunk if kernel == "piped" else 2 * tile.bands):
                config = config._replace(reads="rows")
            if kernel == "piped" and config.reads not in _PIPED_READS[config.arithmetic]:
                continue
            if (fitted := _fitted(config, device)).resident:
                yield vectors.with_writes(fitted, job, can_write) if has_more_tiles else fitted


def _fitted(config: TensorConfig, device: Device) -> TensorConfig:
    """The config with as many stages and resident groups as fit, which may be no group."""
    if config.kernel == "piped":
        resident = 2 if config.tile.warpgroups == 1 else 1
        stages = _HOPPERS_SHARED_WORDS // resident // (config.stage_words + 2 * config.tile.columns)
        return config._replace(stages=min(stages, _MOST_STAGES), resident=resident)
    if (registers := _registers(config)) > _MOST_REGISTERS:
        return config._replace(resident=0)
    resident, room = _REGISTERS // (config.threads * registers), device.local_memory // 4
    if config.kernel == "wgmma":
        # Shared memory is taken from the L1 cache, which the left operand needs.
        room = 3 * _HOPPERS_SHARED_WORDS // 4 // max(resident, 1)
    if (deeper := config._replace(stages=3)).shared_words <= room:
        config = deeper
    return config._replace(resident=resident if config.shared_words <= room else 0)


def _registers(config: TensorConfig) -> int:
    """An estimate of a gathering thread's registers: those of its bands, and others as seen."""
    sums, loads = config.tile.columns // 2, 16 * (config.per_word if config.reads is None else 1)
    if config.kernel == "wgmma":
        sums, others = sums * config.components, 10 if config.arithmetic == "split" else 28
    else:
        others = {"terms": 28, "rows": 44}.get(str(config.reads), 56)
    return config.tile.bands * (sums + loads + 16 * config.components + 6) + others


def _choices(
    config: TensorConfig,
    job: Correlation,
    device: Device,
    sizes: Sequence[Extent],
    cache_lines: float,
) -> Iterator[tuple[float, int, int]]:
    """A config's least cost, its parts and its packed bytes; nothing if scratch space is short."""
    all_counts = [counts(config, size) for size in sizes]
    tiles = job.groups * sum(down * across for down, across, _ in all_counts)
    steps = job.groups * sum(map(math.prod, all_counts)) / tiles
    longest = max(each.terms for each in all_counts)
    packed_tiles = 0 if config.copies else job.groups * sum(a * b for _, a, b in all_counts)
    packed = 4 * packed_tiles * config.tile_words
    room = min(job.scratch_allowance, 2**32) - packed - ALIGNMENT
    fitting = min(room // (4 * math.prod(job.out_shape)), parts.most_parts(job))
    # A split sum is rounded once a step.
    most_steps = parts.LONGEST_CHAIN if job.needs_short_chains else LONGEST_PART // config.depth
    fewest = -(-longest // min(most_steps, LONGEST_PART // config.depth))
    useful = min(4 * device.compute_units * config.resident // tiles, longest)
    choices = np.arange(fewest, max(min(max(useful, fewest), fitting), 1) + 1)
    if room >= 0 and len(choices):
        work = timing.Work(tiles, steps, longest, packed, cache_lines, len(sizes))
        costs = _model(job, device).costs(config, job, device, work, choices)
        yield costs.min(), int(choices[costs.argmin()]), packed


def _model(job: Correlation, device: Device) -> ModuleType:
    """The model of time that was fitted to such jobs."""
    if job.direction == "matmul":
        return matmul_timing
    is_on_hopper = architectures.of(device).keys() != {"mma"}
    return hopper_timing if is_on_hopper and _arithmetic(job) != "split" else timing
