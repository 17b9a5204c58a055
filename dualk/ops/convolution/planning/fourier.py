"""Correlation as a product of spectra, for layers with unit strides and many channels.

Each tile of the images and each filter is transformed. At each frequency, the sum over channels is
then a matrix product, which the implicit matrix product does, and the work no longer grows with the
filter's area. A batch whose spectra would take too much scratch space goes through in chunks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Argument, Plan, Scratch
from dualk.ops.convolution.planning import gemm, spectra, strips
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.parts import LONGEST_PART
from dualk.ops.convolution.planning.phases import has_few_phases, phases_of
from dualk.ops.convolution.planning.spectra import PLANE_FIELDS, Cut, Transform
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

SIZES = (8, 16, 22, 24, 32, 36, 40)
"""Even, and small enough for a thread to hold one line of a tile in registers."""
_MOST_THREADS = 160
_FEWEST_OUTPUTS = 1000
"""With fewer, each must be accurate for its own terms, which only long sums are here."""
_MOST_CHUNKS = 32
_SMALL_PROBLEM = 1_000_000_000
"""Multiply-adds, below which exact results are worth more than the time."""
_ELEMENT_OF_A_SPECTRUM = 75
"""The cost of transforming it, in the unit of `gemm`'s model."""


class Kernels(NamedTuple):
    forward: MakeKernel
    inverse: MakeKernel
    gemm: MakeKernel


class Layout(NamedTuple):
    cost: float
    transform: Transform
    cuts: tuple[Cut, Cut]
    chunk: int
    """Images whose spectra are in scratch space at one time."""
    elements: tuple[int, ...]
    """In the spectra of the image, the weights and the output."""


def method(forward: MakeKernel, inverse: MakeKernel, product: MakeKernel) -> Method:
    return Method("fft", partial(_add, Kernels(forward, inverse, product)), _supports, _prefers)


def _supports(job: Correlation, device: Device) -> bool:
    if job.is_empty or min(_depth(job), job.filters) < 2:
        return False
    if not has_few_phases(job):
        return False
    if job.direction != "w" and math.prod(job.out_shape) < _FEWEST_OUTPUTS:
        return False
    for window in job.down, job.across:
        has_unit_steps = window.stride == abs(window.dilation) == window.spread == 1
        if not has_unit_steps or min(window.size, window.taps, window.outputs) < 2:
            return False
    return _best_layout(job, device) is not None


def cost(job: Correlation, device: Device) -> float:
    """Infinite where it would not be the default."""
    layout = _supports(job, device) and _prefers(job, device) and _best_layout(job, device)
    return layout.cost if layout else math.inf


def _prefers(job: Correlation, device: Device) -> bool:
    layout = _best_layout(job, device)
    work = math.prod(job.out_shape) * math.prod(job.weights_shape[2:])
    direct = min(gemm.cost(job, device), work / (strips.SPEED * device.compute_units))
    return bool(layout and work >= _SMALL_PROBLEM and 1.1 * layout.cost < direct)


def _depth(job: Correlation) -> int:
    """The planes of one image, in one group."""
    return job.batch if job.direction == "w" else job.channels


def _images(job: Correlation) -> int:
    return job.channels if job.direction == "w" else job.batch


def _unturned(job: Correlation) -> Correlation:
    (phases,) = phases_of(job)
    return phases.each()[0]


@lru_cache(maxsize=64)
def _best_layout(job: Correlation, device: Device) -> Layout | None:
    return min(_layouts(_unturned(job), device), default=None)


def _layouts(job: Correlation, device: Device) -> Iterator[Layout]:
    real, is_gradient, images = accumulator(job.dtype), job.direction == "w", _images(job)
    room = min((job.scratch_allowance - 3 * ALIGNMENT) // real.itemsize, 2**30)
    for size in SIZES:
        transforms = (Transform(size, planes) for planes in (16, 8, 4))
        transform = next((each for each in transforms if _fits(each, real, device)), None)
        down, across = (spectra.cut(window, size, is_gradient) for window in (job.down, job.across))
        if transform is None or down is None or across is None:
            continue
        tiles = down.tiles * across.tiles
        elements = partial(_elements, job, transform)
        fixed = sum(elements(0))
        most = (room - fixed) // (sum(elements(tiles)) - fixed)
        if is_gradient:
            most = min(most, LONGEST_PART // (2 * tiles))
        if most * _MOST_CHUNKS < images or (2 * job.channels > LONGEST_PART and not is_gradient):
            continue
        chunks = -(-images // most)
        chunk = -(-images // chunks)
        product = spectra.product(job, transform.frequencies, chunk * tiles, [Scratch(real, 0)] * 3)
        # Each plane has a record, and each chunk its own tables for the product.
        planes = sum(elements(images * tiles)) // (2 * transform.frequencies)
        if (
            8 * len(PLANE_FIELDS) * planes + chunks * gemm.table_bytes(product)
            > job.table_allowance
        ):
            continue
        cost = chunks * (gemm.cost(product, device, may_split=False) + 3 * gemm.launch_cost(device))
        cost += _ELEMENT_OF_A_SPECTRUM * sum(elements(images * tiles)) / device.compute_units
        if math.isfinite(cost):
            yield Layout(cost, transform, (down, across), chunk, elements(chunk * tiles))


def _fits(transform: Transform, real: np.dtype, device: Device) -> bool:
    return (
        transform.threads <= min(_MOST_THREADS, device.max_threads)
        and transform.shared_elements * real.itemsize <= device.local_memory
    )


def _elements(job: Correlation, transform: Transform, tiles: int) -> tuple[int, ...]:
    depth, filters = _depth(job), job.filters
    weights, out = (tiles, depth) if job.direction == "w" else (depth, tiles)
    planes = 2 * tiles * depth, 3 * weights * filters, 2 * out * filters
    return tuple(transform.frequencies * job.groups * count for count in planes)


def _add(kernels: Kernels, plan: Plan, job: Correlation) -> None:
    layout, job = _best_layout(job, plan.device), _unturned(job)
    assert layout is not None
    transform, real, is_gradient = layout.transform, accumulator(job.dtype), job.direction == "w"
    planes = spectra.planes(job, transform.size, layout.cuts)
    image, weights, out = spaces = [plan.scratch(count, real) for count in layout.elements]

    def forward(tensor: Tensor, table: np.ndarray, target: Scratch) -> None:
        # Separating two real columns leaves each doubled; the inverse multiplies by the area.
        is_weights = target is weights
        scale = real.type(0.5 / transform.size**2 if is_weights else 0.5)
        arguments = tensor.argument(plan), target, scale, np.int32(is_weights)
        _launch(plan, kernels.forward(job.dtype, transform), transform, tensor, table, *arguments)

    def inverse(table: np.ndarray) -> None:
        kernel = kernels.inverse(job.dtype, job.epilogue.activation, transform)
        arguments = out, job.out.argument(plan), *job.epilogue.arguments(plan, job.dtype)
        _launch(plan, kernel, transform, job.out, table, *arguments)

    if not is_gradient:
        forward(job.weights, planes.weights, weights)
    for first in range(0, _images(job), layout.chunk):
        chunk = slice(None), slice(first, first + layout.chunk)
        tiles = math.prod(planes.image[chunk].shape[1:4])
        product = spectra.product(job, transform.frequencies, tiles, spaces)
        forward(job.image, planes.image[chunk], image)
        if is_gradient:
            forward(job.weights, planes.weights[chunk], weights)
            product = product._replace(epilogue=Epilogue(beta=float(first > 0)))
        gemm.add_unsplit(kernels.gemm, plan, product)
        if not is_gradient:
            inverse(planes.out[chunk])
    if is_gradient:
        inverse(planes.out)


def _launch(
    plan: Plan,
    kernel: Any,
    transform: Transform,
    tensor: Tensor,
    table: np.ndarray,
    *arguments: Argument,
) -> None:
    entries = table.reshape(-1, len(PLANE_FIELDS))
    planes_are_neighbours = abs(entries[1, 0] - entries[0, 0]) < abs(tensor.strides[4])
    plan.launch(
        kernel,
        -(-len(entries) // transform.planes),
        transform.threads,
        *arguments,
        plan.table(entries),
        *map(np.int64, (len(entries), *tensor.strides[3:])),
        np.int32(planes_are_neighbours),
    )
