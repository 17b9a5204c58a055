"""A model of the kernels' time, fitted on an H200. It counts in cycles of a compute unit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning import gemm
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores.design import LINE, Design
from dualk.runtime.device import Device

_CYCLE = 150
"""In the unit of `gemm`'s model."""
_BYTES_A_CYCLE, _BYTES_A_CYCLE_ALONE = 18, 30
"""From memory, for each unit when all are busy, and at most."""
_FAST_TENSOR_CORES = {(8, 0), (9, 0), (10, 0), (10, 3)}
_SLOWDOWN_ELSEWHERE = 4
"""In graphics cards, TF32 is only as fast as float32."""


class Work(NamedTuple):
    tiles: int
    steps: float
    """Of an average tile."""
    packed_bytes: int
    spread: float
    """The lines of cache that a warp touches when it reads single elements."""
    products: int


class Rates(NamedTuple):
    """Cycles for each of the `amounts`."""

    column: float
    """One step of 64 rows by one column, in one plane."""
    element: float
    """One step of 64 rows that are read by the element."""
    cache_line: float
    """The same, for each line of cache in a read."""
    vector: float
    """The same, as vectors."""
    split: float
    """To split them."""
    line: float
    """To bring one line of the right operand."""
    copied_line: float
    """More for that, if it is not packed."""
    wait: float
    """Of each step, which other groups on the unit can fill."""
    start: float
    """Of each task, likewise."""
    output: float
    """To write 64 bytes."""
    gaps: float
    """More for that, if other tasks write in between."""


RATES = {
    "mma": Rates(3.2, 49, 6, 20, 80, 2.5, 2.3, 540, 1000, 4.7, 8),
    "wgmma": Rates(1.5, 96, 22, 83, 130, 0.4, 1.8, 380, 600, 5.2, 8),
    "piped": Rates(0.95, 0, 0, 160, 0, 0.7, 1, 0, 1200, 2.5, 8),
}


def spread(job: Correlation, product: Product) -> float:
    """Over the first reads: of eight rows, and a term for each of four threads."""
    apart = 4 // job.dtype.itemsize
    terms = np.resize(product.terms[: 64 * apart : apart, 0], (16, 4, 1))
    lines = (terms + product.rows[:8, 0]).reshape(16, -1) * job.dtype.itemsize // 128
    return float(np.mean([len(np.unique(each)) for each in lines]))


def amounts(design: Design, job: Correlation, units: int, work: Work, parts: np.ndarray) -> Rates:
    """What the busiest compute unit does."""
    tasks = -(-work.tiles * parts // units)
    waves, steps = -(-tasks // design.resident), np.ceil(work.steps / parts)
    slabs, lines = design.tile.rows // 64, design.tile.columns * design.planes
    slab_steps = tasks * steps * slabs
    reads = slab_steps * design.per_word * (design.reads is None)
    # Registers get 16-bit rows in short vectors, and so in twice as many.
    vectors = design.per_word if design.row_gap == 1 else int(design.reads is not None)
    writes = tasks * slabs * design.tile.columns * np.where(parts > 1, 4, job.dtype.itemsize)
    return Rates(
        slab_steps * lines,
        reads,
        reads * work.spread,
        slab_steps * vectors,
        slab_steps * (design.planes - 1),
        tasks * steps * lines,
        tasks * steps * design.tile_words // LINE * bool(design.copies),
        waves * steps,
        waves,
        writes,
        writes * (work.products > 1 and abs(job.out.strides[2]) != 1),
    )


def costs(
    design: Design, job: Correlation, device: Device, work: Work, parts: np.ndarray
) -> np.ndarray:
    """For each number of parts, in the unit of `gemm`'s model."""
    rates, units = RATES[design.kernel], device.compute_units
    if device.capability not in _FAST_TENSOR_CORES:
        rates = rates._replace(column=rates.column * _SLOWDOWN_ELSEWHERE)
    busy = np.dot(rates, amounts(design, job, units, work, parts))
    # Arithmetic and memory overlap, but not in full.
    cycles = (busy**4 + memory_cycles(job, units, work, parts) ** 4) ** 0.25
    # The kernels before and after: one packs, and one adds up the parts.
    is_packed, is_cut = bool(work.packed_bytes), parts > 1
    packing = math.prod(job.weights_shape) * job.dtype.itemsize + work.packed_bytes
    adding = 3 * (parts + 1) * math.prod(job.out_shape)
    cycles += (is_packed * packing + is_cut * adding) / (_BYTES_A_CYCLE * units)
    return cycles * _CYCLE + (int(is_packed) + is_cut) * gemm.launch_cost(device)


def memory_cycles(job: Correlation, units: int, work: Work, parts: np.ndarray) -> np.ndarray:
    image, weights, out = map(math.prod, (job.image_shape, job.weights_shape, job.out_shape))
    right = work.packed_bytes or weights * job.dtype.itemsize
    nbytes, tasks = (image + out) * job.dtype.itemsize + right, work.tiles * parts
    share = -(-tasks // units) / tasks
    return nbytes * np.maximum(share / _BYTES_A_CYCLE_ALONE, 1 / (units * _BYTES_A_CYCLE))
