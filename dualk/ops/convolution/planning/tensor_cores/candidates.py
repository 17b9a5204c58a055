"""The configs that can run a correlation: those that its operands and the device allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from dualk.arrays.dtypes import BFLOAT16
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores import architectures, arrangements, vectors
from dualk.ops.convolution.planning.tensor_cores.config import (
    CHUNK,
    Arithmetic,
    Axis,
    TensorConfig,
    Tile,
)
from dualk.ops.sizes import MOST_REGISTERS, REGISTER_FILE
from dualk.runtime.device import Device

_PIPED_READS = {"split": [], "tf32": ["terms"], "f16": ["terms", "rows"], "bf16": ["terms", "rows"]}
"""Operands in shared memory cannot be split, and only those of 16 bits can be transposed."""
_MOST_STAGES = 6
_FEWEST_PIPED = 32
"""Channels in a group."""
_HOPPERS_SHARED_WORDS, _RESERVED_WORDS = 228 << 8, 2 << 8
"""Of a compute unit; and what the driver keeps, and alignment may take, in each group."""


def arithmetic_of(job: Correlation) -> Arithmetic:
    """What the tensor cores multiply."""
    if job.dtype == np.float32:
        return "tf32" if job.precision == "tf32" else "split"
    return "bf16" if job.dtype == BFLOAT16 else "f16"


def configs(
    job: Correlation, device: Device, products: Sequence[Product], copies: Axis | None
) -> Iterator[TensorConfig]:
    """Every config that the operands and the device allow."""
    can_read = cache(partial(vectors.reads, job, products))
    can_write = cache(partial(vectors.writes, job, products))
    is_grouped = job.groups > 1 and job.direction != "matmul"
    has_small_groups = is_grouped and job.image_channels < _FEWEST_PIPED
    # A thread's neighbouring rows would leave gaps between its spaced stores.
    is_spaced = arrangements.without_blanks(job) is not None
    for kernel, data in architectures.of(device).items():
        # Elsewhere, only packing lets a thread store runs of columns.
        is_weights = job.direction in ("y", "x")
        if copies and is_weights and kernel != "piped" and job.has_neighbouring_channels:
            continue
        # Its copies bypass the L1 cache, where the taps of a small group would find each other's.
        if kernel == "piped" and has_small_groups:
            continue
        for tile in map(Tile._make, data.matmul_tiles if job.direction == "matmul" else data.tiles):
            config = TensorConfig(kernel, arithmetic_of(job), tile, None, copies)
            chunk = CHUNK * config.per_word
            # In registers, vectors of terms come in an order that only packing can match.
            if (copies is None or kernel == "piped") and can_read("terms", chunk):
                config = config._replace(reads="terms")
            elif not is_spaced and can_read("rows", chunk if kernel == "piped" else 2 * tile.bands):
                config = config._replace(reads="rows")
            if kernel == "piped" and config.reads not in _PIPED_READS[config.arithmetic]:
                continue
            if (fitted := _fitted(config, device)).resident:
                yield vectors.with_writes(fitted, job, can_write)


def _fitted(config: TensorConfig, device: Device) -> TensorConfig:
    """The config with as many stages and resident groups as fit, which may be no group."""
    if config.kernel == "piped":
        resident = 2 if config.tile.warpgroups == 1 else 1
        room = _HOPPERS_SHARED_WORDS // resident - _RESERVED_WORDS
        stages = (room - config._replace(stages=0).shared_words) // config.stage_words
        return config._replace(stages=min(stages, _MOST_STAGES), resident=resident)
    if (registers := _registers(config)) > MOST_REGISTERS:
        return config._replace(resident=0)
    resident, room = REGISTER_FILE // (config.threads * registers), device.local_memory // 4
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
