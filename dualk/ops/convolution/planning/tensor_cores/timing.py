"""A model of the time of a convolution with `mma`, and what the other models share with it.

It counts what the busiest compute unit does, at so many cycles each, and overlaps that with the
time of the memory traffic.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning import gemm
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores import architectures
from dualk.ops.convolution.planning.tensor_cores.architectures import Rates
from dualk.ops.convolution.planning.tensor_cores.config import LINE, TensorConfig
from dualk.ops.sizes import CACHE_LINE_BYTES
from dualk.runtime.device import Device

_BYTES_A_CYCLE, _BYTES_A_CYCLE_ALONE = 18, 30
"""A compute unit's bandwidth from memory when all are busy, and at most."""


class Work(NamedTuple):
    """The size of a correlation, for one config."""

    tiles: int
    steps: float
    """Those of an average tile."""
    longest: int
    packed_bytes: int
    copied_bytes: int
    """Of the image, if it is interleaved first."""
    cache_lines: float
    """Those that a warp touches when it reads single elements."""
    products: int
    is_scattered: bool
    """Whether the right operand's terms lie apart."""


def cache_lines(job: Correlation, product: Product) -> float:
    """The mean cache lines in a warp's first reads, each of eight rows and four terms."""
    apart = 4 // job.dtype.itemsize
    terms = np.resize(product.terms.left[: 64 * apart : apart], (16, 4, 1))
    lines = (
        (terms + product.rows.offset[:8]).reshape(16, -1) * job.dtype.itemsize // CACHE_LINE_BYTES
    )
    return float(np.mean([len(np.unique(each)) for each in lines]))


def amounts(
    config: TensorConfig, job: Correlation, units: int, work: Work, parts: np.ndarray
) -> Rates:
    """How often the busiest compute unit does each thing, for each number of parts."""
    tasks = -(-work.tiles * parts // units)
    waves, steps = -(-tasks // config.resident), np.ceil(work.steps / parts)
    bands, lines = config.tile.rows // 64, config.tile.columns * config.components
    slab_steps = tasks * steps * bands
    reads = slab_steps * config.per_word * (config.reads is None)
    # Registers get 16-bit rows in short vectors, and so in twice as many.
    vectors = config.per_word if config.row_gap == 1 else int(config.reads is not None)
    writes = tasks * bands * config.tile.columns * np.where(parts > 1, 4, job.dtype.itemsize)
    return Rates(
        slab_steps * lines,
        reads,
        reads * work.cache_lines,
        slab_steps * vectors,
        slab_steps * (config.components - 1),
        tasks * steps * lines,
        tasks * steps * config.tile_words // LINE * bool(config.copies),
        waves * steps,
        waves,
        writes * (1 + (config.writes == "spaced")),
        writes * has_gaps(config, job, work),
    )


def has_gaps(config: TensorConfig, job: Correlation, work: Work) -> bool:
    """Whether other tasks write between a task's outputs."""
    return work.products > 1 and abs(job.out.strides[2]) != 1 and config.writes != "spaced"


def costs(
    config: TensorConfig, job: Correlation, device: Device, work: Work, parts: np.ndarray
) -> np.ndarray:
    """The time for each number of parts, in the unit of `gemm`'s model."""
    rates, units = architectures.of(device)[config.kernel].rates, device.compute_units
    assert rates is not None
    busy = np.dot(rates, amounts(config, job, units, work, parts))
    # Arithmetic and memory overlap, but not in full.
    cycles = (busy**4 + memory_cycles(job, units, work, parts) ** 4) ** 0.25
    # The kernels before and after: one packs, and one adds up the parts.
    is_packed, is_cut = bool(work.packed_bytes), parts > 1
    packing = math.prod(job.weights_shape) * job.dtype.itemsize + work.packed_bytes
    adding = 3 * (parts + 1) * math.prod(job.out_shape)
    cycles += (is_packed * packing + is_cut * adding) / (_BYTES_A_CYCLE * units)
    launches = int(is_packed) + is_cut
    return np.asarray(cycles * gemm.CYCLE + launches * gemm.launch_cost(device))


def memory_cycles(job: Correlation, units: int, work: Work, parts: np.ndarray) -> np.ndarray:
    """The time to move the operands to and from memory."""
    nbytes, tasks = moved_bytes(job, work), work.tiles * parts
    share = -(-tasks // units) / tasks
    cycles_a_byte = np.maximum(share / _BYTES_A_CYCLE_ALONE, 1 / (units * _BYTES_A_CYCLE))
    return np.asarray(nbytes * cycles_a_byte)


def moved_bytes(job: Correlation, work: Work) -> int:
    """Those of the operands, as the main kernel meets them."""
    image, weights, out = map(math.prod, (job.image_shape, job.weights_shape, job.out_shape))
    return (image + out) * job.dtype.itemsize + (work.packed_bytes or weights * job.dtype.itemsize)
