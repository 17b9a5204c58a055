"""The method "fft": a product of spectra, for layers with unit strides and many channels.

Each tile of the images and each filter is transformed. At each frequency, the sum over channels is
then a matrix product, which `gemm` computes, and the work no longer grows with the filter's area. A
batch whose spectra would take too much scratch space goes through in sub-batches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Argument, Plan, Scratch
from dualk.ops.convolution.planning import gemm, spectra, strips
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN, LONGEST_PART
from dualk.ops.convolution.planning.phases import has_few_phases
from dualk.ops.convolution.planning.records import mapped
from dualk.ops.convolution.planning.spectra import FftConfig, Plane, Tiling
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

SIZES = (8, 16, 22, 24, 32, 36, 40)
"""The sides of tiles. They are even, and a thread can hold one line of each in registers."""
_MOST_THREADS = 160
_FEWEST_OUTPUTS = 1000
"""With fewer outputs, each must be accurate for its own terms, as only long sums are here."""
_MOST_SUB_BATCHES = 32
_SMALL_PROBLEM = 1_000_000_000
"""The multiply-adds below which exact results are worth more than the time."""
_OPTIMISM = 1.1
"""The real time, over that in the model."""
_ELEMENT_OF_A_SPECTRUM = 75
"""The cost of transforming one element, in the unit of `gemm`'s model."""


class Kernels(NamedTuple):
    """The back end's makers of the three kernels."""

    forward: MakeKernel
    inverse: MakeKernel
    gemm: MakeKernel


class Schedule(NamedTuple):
    """A way to run a correlation, and its time in `gemm`'s model."""

    cost: float
    config: FftConfig
    tilings: tuple[Tiling, Tiling]
    sub_batch: int
    """The number of images whose spectra are in scratch space at one time."""
    elements: tuple[int, ...]
    """The sizes of the spectra of the image, the weights and the output."""


def method(forward: MakeKernel, inverse: MakeKernel, product: MakeKernel) -> Method:
    """The method "fft"."""
    return Method("fft", partial(_add, Kernels(forward, inverse, product)), _supports, _prefers)


def _supports(job: Correlation, device: Device) -> bool:
    if job.is_empty or min(job.image_channels, job.filters) < 2:
        return False
    if not has_few_phases(job):
        return False
    if job.direction != "w" and math.prod(job.out_shape) < _FEWEST_OUTPUTS:
        return False
    if job.direction != "w" and 2 * job.channels > LONGEST_PART:
        return False
    for window in job.down, job.across:
        has_unit_steps = window.stride == abs(window.dilation) == window.spread == 1
        if not has_unit_steps or min(window.size, window.taps, window.outputs) < 2:
            return False
    return _best_schedule(job, device) is not None


def cost(job: Correlation, device: Device) -> float:
    """The time in the unit of `gemm`'s model, which is infinite where it is not preferred."""
    if not (_supports(job, device) and _prefers(job, device)):
        return math.inf
    schedule = _best_schedule(job, device)
    assert schedule is not None
    return _OPTIMISM * schedule.cost


def _prefers(job: Correlation, device: Device) -> bool:
    schedule = _best_schedule(job, device)
    work = math.prod(job.out_shape) * math.prod(job.weights_shape[2:])
    direct = min(gemm.cost(job, device), work / (strips.SPEED * device.compute_units))
    return bool(schedule and work >= _SMALL_PROBLEM and _OPTIMISM * schedule.cost < direct)


def _images(job: Correlation) -> int:
    """The size of the layer's batch."""
    return job.channels if job.direction == "w" else job.batch


@lru_cache(maxsize=64)
def _best_schedule(job: Correlation, device: Device) -> Schedule | None:
    return min(_schedules(job.with_forward_taps(), device), default=None)


def _schedules(job: Correlation, device: Device) -> Iterator[Schedule]:
    """A schedule for each size of tile whose spectra and tables fit."""
    real, is_gradient, images = accumulator(job.dtype), job.direction == "w", _images(job)
    room = min((job.scratch_allowance - 3 * ALIGNMENT) // real.itemsize, 2**30)
    for size in SIZES:
        configs = (FftConfig(size, planes) for planes in (16, 8, 4))
        config = next((each for each in configs if _fits(each, real, device)), None)
        down, across = (
            spectra.tiling(window, size, is_gradient) for window in (job.down, job.across)
        )
        if config is None or down is None or across is None:
            continue
        tiles = down.tiles * across.tiles
        elements = partial(_elements, job, config)
        fixed = sum(elements(0))
        most = (room - fixed) // (sum(elements(tiles)) - fixed)
        if is_gradient:
            most = min(most, LONGEST_PART // (2 * tiles))
        if most * _MOST_SUB_BATCHES < images:
            continue
        sub_batches = -(-images // most)
        sub_batch = -(-images // sub_batches)
        product = spectra.product(
            job, config.frequencies, sub_batch * tiles, [Scratch(real, 0)] * 3
        )
        # Each plane has a record, and each sub-batch its own tables for the product.
        planes = sum(elements(images * tiles)) // (2 * config.frequencies)
        table_bytes = 8 * len(Plane._fields) * planes + sub_batches * gemm.table_bytes(product)
        if table_bytes > job.table_allowance:
            continue
        cost = sub_batches * (
            gemm.cost(product, device, may_cut=False) + 3 * gemm.launch_cost(device)
        )
        cost += _ELEMENT_OF_A_SPECTRUM * sum(elements(images * tiles)) / device.compute_units
        if math.isfinite(cost):
            yield Schedule(cost, config, (down, across), sub_batch, elements(sub_batch * tiles))


def _fits(config: FftConfig, real: np.dtype, device: Device) -> bool:
    """Whether the device can run the transforms with this config."""
    return (
        config.threads <= min(_MOST_THREADS, device.max_threads)
        and config.shared_elements * real.itemsize <= device.local_memory
    )


def _elements(job: Correlation, config: FftConfig, tiles: int) -> tuple[int, ...]:
    """The sizes of the three spectra, for `tiles` tiles of each channel."""
    depth, filters = job.image_channels, job.filters
    weights, out = (tiles, depth) if job.direction == "w" else (depth, tiles)
    planes = 2 * tiles * depth, 3 * weights * filters, 2 * out * filters
    return tuple(config.frequencies * job.groups * count for count in planes)


def _add(kernels: Kernels, plan: Plan, job: Correlation) -> None:
    schedule, job = _best_schedule(job, plan.device), job.with_forward_taps()
    assert schedule is not None
    config, real, is_gradient = schedule.config, accumulator(job.dtype), job.direction == "w"
    planes = spectra.planes(job, config.size, schedule.tilings)
    image, weights, out = spaces = [plan.scratch(count, real) for count in schedule.elements]

    def forward(tensor: Tensor, table: Plane, target: Scratch) -> None:
        # Separating two real columns leaves each doubled; the inverse multiplies by the area.
        is_weights = target is weights
        scale = real.type(0.5 / config.size**2 if is_weights else 0.5)
        arguments = tensor.argument(plan), target, scale, np.int32(is_weights)
        _launch(plan, kernels.forward(job.dtype, config), config, tensor, table, *arguments)

    def inverse(table: Plane) -> None:
        kernel = kernels.inverse(job.dtype, job.epilogue.activation, config)
        arguments = out, job.out.argument(plan), *job.epilogue.arguments(plan, job.dtype)
        _launch(plan, kernel, config, job.out, table, *arguments)

    if not is_gradient:
        forward(job.weights, planes.weights, weights)
    for first in range(0, _images(job), schedule.sub_batch):
        images = itemgetter((slice(None), slice(first, first + schedule.sub_batch)))
        image_planes = mapped(images, planes.image)
        tiles = math.prod(image_planes.offset.shape[1:4])
        product = spectra.product(job, config.frequencies, tiles, spaces)
        forward(job.image, image_planes, image)
        if is_gradient:
            forward(job.weights, mapped(images, planes.weights), weights)
            product = product._replace(epilogue=Epilogue(beta=float(first > 0)))
        # A complex term is two real ones, and equal pixels have no imaginary part.
        gemm.add_uncut(kernels.gemm, plan, product, 2 * LONGEST_CHAIN)
        if not is_gradient:
            inverse(mapped(images, planes.out))
    if is_gradient:
        inverse(planes.out)


def _launch(
    plan: Plan,
    kernel: Any,
    config: FftConfig,
    tensor: Tensor,
    table: Plane,
    *arguments: Argument,
) -> None:
    """Add the launch that transforms the planes in `table`, to or from `tensor`."""
    count, (first, second) = table.offset.size, table.offset.flat[:2]
    planes_are_neighbours = abs(second - first) < abs(tensor.strides[4])
    plan.launch(
        kernel,
        -(-count // config.planes),
        config.threads,
        *arguments,
        plan.records(table, np.int64),
        *map(np.int64, (count, *tensor.strides[3:])),
        np.int32(planes_are_neighbours),
    )
