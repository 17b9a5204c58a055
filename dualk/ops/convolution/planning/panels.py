"""A correlation on a CPU: blocks of 6 pixels by 16 lanes, summed in vector registers.

The lanes are 16 filters or, where a group has few, one filter of 16 groups. The weights are first
packed into panels that hold the lanes of each term side by side, and the image is copied with its
padding, so that the inner loop has no test. The terms are gathered through `product`'s tables.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator, index_type
from dualk.arrays.layout import Shape, axis_order, dense_strides
from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning.correlation import Correlation, Tensor, Window
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.phases import Phases, has_few_phases, phases_of
from dualk.ops.convolution.planning.product import columns_of, extent, terms_of
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

LANES = 16
BLOCK_ROWS = 6
"""Twelve 256-bit sums, two vectors of weights and a pixel fill AVX2's sixteen registers."""
TASK_ROWS = 16 * BLOCK_ROWS
CHUNK = LONGEST_CHAIN
"""Terms at a time: their panel stays in the first cache while a task's rows pass by."""
CHUNKS_IN_A_SUBTOTAL = 64
_MOST_TERMS = 96 * CHUNKS_IN_A_SUBTOTAL * CHUNK
_BYTES_TO_MAKE_A_BLOCK = 1024
_TASKS_FOR_A_CORE = 4


class Packing(NamedTuple):
    """How a job's operands are laid out for the kernel."""

    phases: list[Phases]
    by_group: bool
    """Whether the lanes are groups."""
    spans: tuple[range, range]
    """The positions that are read down and across, padding included."""
    image_shape: Shape | None
    """Of the copy, with its lanes as a last axis; None if the image is read as it is."""

    def blocks(self, phases: Phases) -> int:
        groups, columns = phases.job.groups, extent(phases, False).columns
        return -(-groups // LANES) * columns if self.by_group else groups * -(-columns // LANES)

    @property
    def panel_elements(self) -> int:
        """The phases run one after another, in the same space."""
        return max(self.blocks(each) * extent(each, False).terms * LANES for each in self.phases)

    @property
    def scratch_elements(self) -> int:
        return self.panel_elements + math.prod(self.image_shape or (0,))


def method(make_kernel: MakeKernel) -> Method:
    return Method(
        "panels", partial(_add, make_kernel), _supports, lambda job, device: device.kind == "cpu"
    )


def _packing(job: Correlation) -> Packing:
    phases = phases_of(job)
    columns = max(extent(each, False).columns for each in phases)
    by_group = min(job.groups, LANES) > 2 * columns
    down = _span([each.job.down for each in phases])
    across = _span([each.job.across for each in phases])
    is_padded = (len(down), len(across)) != job.image_shape[3:]
    shape = None
    if by_group or is_padded or job.dtype != accumulator(job.dtype):
        lanes = LANES if by_group else 1
        shape = -(-job.groups // lanes), job.batch, job.channels, len(down), len(across), lanes
    return Packing(phases, by_group, (down, across), shape)


def _span(windows: list[Window]) -> range:
    used = [window for window in windows if window.taps]
    ends = (window.position(window.outputs - 1, window.taps - 1) + 1 for window in used)
    return range(min([0, *(window.start for window in used)]), max([windows[0].size, *ends]))


def _supports(job: Correlation, device: Device) -> bool:
    if device.kind == "gpu" or job.is_empty or job.direction == "bias":
        return False
    if job.channels * job.down.taps * job.across.taps > _MOST_TERMS or not has_few_phases(job):
        return False
    packing = _packing(job)
    if _BYTES_TO_MAKE_A_BLOCK * sum(map(packing.blocks, packing.phases)) > job.table_allowance:
        return False
    # Two alignments of scratch space are allowed for.
    nbytes = packing.scratch_elements * accumulator(job.dtype).itemsize + 2 * ALIGNMENT
    return nbytes <= job.scratch_allowance


def _add(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    packing = _packing(job)
    index = max(job.index_type, index_type(packing.scratch_elements))
    kernel = partial(make_kernel, job.dtype, index, packing.by_group)
    image = job.image if packing.image_shape is None else _add_padding(kernel, plan, job, packing)
    panels = plan.scratch(packing.panel_elements, accumulator(job.dtype))
    for phases in packing.phases:
        windows = (phases.job.down, phases.job.across)
        down, across = (
            window._replace(size=len(span), start=window.start - span.start)
            for window, span in zip(windows, packing.spans, strict=True)
        )
        padded = phases.job._replace(image=image, down=down, across=across)
        columns, terms = columns_of(phases), terms_of(padded)
        rows = extent(phases, False).rows
        blocks = plan.table(_blocks(padded, columns, packing.by_group).astype(index))
        lefts, rights = (plan.table(terms[:, field].astype(index)) for field in (0, 2))
        count, length = packing.blocks(phases), index.type(len(terms))
        if length:
            weights, chunks = job.weights.argument(plan), -(-len(terms) // CHUNK)
            plan.launch(kernel("pack"), count * chunks, 1, weights, panels, blocks, rights, length)
        tasks_wanted = -(-_TASKS_FOR_A_CORE * plan.device.compute_units // count)
        task_rows = min(-(-rows // (tasks_wanted * BLOCK_ROWS)) * BLOCK_ROWS, TASK_ROWS)
        plan.launch(
            kernel("multiply", job.epilogue.activation),
            count * -(-rows // task_rows),
            1,
            image.argument(plan),
            panels,
            job.out.argument(plan),
            *job.epilogue.arguments(plan, job.dtype),
            blocks,
            plan.table(_row_axes(padded).astype(index)),
            lefts,
            *map(index.type, (count, rows, task_rows, length)),
        )


def _row_axes(job: Correlation) -> np.ndarray:
    """The three axes of the rows, fastest first: a length, and its steps in the image and out."""
    image, out = job.image.strides, job.out.strides
    axes = [
        (job.batch, image[1], out[1]),
        (job.down.outputs, job.down.stride * image[3], out[3]),
        (job.across.outputs, job.across.stride * image[4], out[4]),
    ]
    return np.array(axes)[axis_order((image[1], image[3], image[4]))[::-1]]


def _add_padding(kernel: MakeKernel, plan: Plan, job: Correlation, packing: Packing) -> Tensor:
    """Copy the image into scratch space, in the order of its own memory."""
    assert packing.image_shape is not None
    *shape, lanes = packing.image_shape
    steps = (job.image.strides[0] * lanes, *job.image.strides[1:])
    firsts = (0, 0, 0, *(-span.start for span in packing.spans))
    sizes = (shape[0], *job.image_shape[1:])
    # Groups come first whatever their stride, and axes of one element are never innermost.
    order = sorted(axis_order(steps), key=lambda axis: (axis > 0, shape[axis] > 1))
    axes = np.array([shape, steps, firsts, sizes], np.int64).T[order]
    copy = plan.scratch(math.prod(packing.image_shape), accumulator(job.dtype))
    plan.launch(
        kernel("pad"),
        math.prod(axes[:-2, 0].tolist()),
        1,
        job.image.argument(plan),
        copy,
        plan.table(axes),
        *map(np.int64, (job.groups, job.image.strides[0])),
    )
    return Tensor(copy, tuple(lanes * step for step in dense_strides(tuple(shape), order)))


def _blocks(job: Correlation, columns: np.ndarray, by_group: bool) -> np.ndarray:
    """For each block: its image's offset, its lanes in use, and its lanes' weights, bias and out.

    Lanes that are not in use repeat the last one that is.
    """
    steps = [job.weights.strides[0], job.filters * job.epilogue.bias_stride, job.out.strides[0]]
    places = np.arange(job.groups)[:, None, None] * np.array(steps) + columns
    if by_group:
        places = places.swapaxes(0, 1)
    others, length, _ = places.shape
    starts = np.arange(0, length, LANES)
    lanes = places[:, np.minimum(starts[:, None] + np.arange(LANES), length - 1)]
    other, start = np.meshgrid(np.arange(others), starts, indexing="ij")
    images = (start // LANES if by_group else other) * job.image.strides[0]
    images += job.down.start * job.image.strides[3] + job.across.start * job.image.strides[4]
    heads = np.column_stack([images.ravel(), np.minimum(length - start, LANES).ravel()])
    return np.hstack([heads, lanes.swapaxes(2, 3).reshape(len(heads), -1)])
