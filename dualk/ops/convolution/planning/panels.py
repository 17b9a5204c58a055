"""The method for CPUs: blocks of 6 pixels by 16 lanes, summed in vector registers.

The lanes are 16 filters or, where a group has few, one filter of 16 groups. The weights are first
packed into panels, each of which holds the 16 lanes of every term side by side. The image is copied
with its padding, so that the inner loop has no test. The terms are gathered through `product`'s
tables, and the rows are computed, since a table of them could outgrow the image.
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
from dualk.ops.convolution.planning.phases import PhaseSet, has_few_phases, phases_of
from dualk.ops.convolution.planning.product import Column, columns_of, extent, terms_of
from dualk.ops.convolution.planning.records import Field, broadcast, mapped, reordered
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

LANES = 16
BLOCK_ROWS = 6
"""Twelve 256-bit sums, two vectors of weights and a pixel fill AVX2's sixteen registers."""
TASK_ROWS = 16 * BLOCK_ROWS
TASK_PANELS = 4
"""The most panels in a matmul's task. A chain of its rows stays in the L2 cache for them all."""
CHAIN = LONGEST_CHAIN
"""The terms taken at a time. Their weights stay in the L1 cache while a task's rows pass by."""
CHAINS_IN_A_SUBTOTAL = 64
_MOST_TERMS = 96 * CHAINS_IN_A_SUBTOTAL * CHAIN
_BYTES_TO_LIST_A_PANEL = 1024
_TASKS_FOR_A_CORE = 4
_COST_OF_A_COPY, _COST_OF_A_STORE = 36, 64
"""In multiply-adds: to put an element in scratch space, and to store a sum by itself."""


class PanelHead(NamedTuple):
    """The start of a panel's record. A Column follows, with a value for each lane in its fields."""

    image: Field
    """The offset of the first pixel that the panel's weights meet."""
    lanes: Field
    """How many are in use. The others repeat the last that is."""
    loads_vectors: Field
    stores_vectors: Field
    """Whether the 16 lanes are neighbours in the weights; and in a matmul's output."""


class RowAxis(NamedTuple):
    """An axis of the product's rows, with its strides in the image and in the output."""

    length: Field
    image: Field
    out: Field


class PadAxis(NamedTuple):
    """An axis of the padded copy of the image."""

    length: Field
    step: Field
    """The image's stride."""
    first: Field
    size: Field
    """Where the image starts in the copy, and its own length."""


class Packing(NamedTuple):
    """The layout of a correlation's operands in scratch space."""

    phases: list[PhaseSet]
    by_group: bool
    """Whether the lanes are groups."""
    spans: tuple[range, range]
    """The positions that are read down and across, padding included."""
    image_shape: Shape | None
    """The shape of the copy, with its lanes last; None if the image is read where it lies."""

    def panel_count(self, phases: PhaseSet) -> int:
        """The number of panels of a phase set."""
        groups, columns = phases.job.groups, extent(phases).columns
        return -(-groups // LANES) * columns if self.by_group else groups * -(-columns // LANES)

    @property
    def panel_elements(self) -> int:
        """The room for the panels. Phase sets run one after another, in the same space."""
        return max(self.panel_count(each) * extent(each).terms * LANES for each in self.phases)

    @property
    def scratch_elements(self) -> int:
        return self.panel_elements + math.prod(self.image_shape or (0,))


def method(make_kernel: MakeKernel) -> Method:
    """The method "panels"."""
    return Method("panels", partial(_add, make_kernel), _supports, _prefers, _matmul_cost)


def _prefers(job: Correlation, device: Device) -> bool:
    return device.kind == "cpu"


def _matmul_cost(job: Correlation, device: Device) -> float:
    """The time in multiply-adds of one core, of which idle lanes take as many as the others."""
    packing = _packing(job)
    rows = math.prod(job.out_shape) // (job.groups * job.filters)
    products = packing.panel_elements * BLOCK_ROWS * -(-rows // BLOCK_ROWS)
    stores_vectors = job.out.strides[2] == 1 and not packing.by_group
    scattered = job.groups * rows * (job.filters % LANES if stores_vectors else job.filters)
    moves = _COST_OF_A_COPY * packing.scratch_elements + _COST_OF_A_STORE * scattered
    return (products + moves) / device.compute_units


def _packing(job: Correlation) -> Packing:
    phases = phases_of(job)
    columns = max(extent(each).columns for each in phases)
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
    """The positions that some windows read, with the whole image."""
    used = [window for window in windows if window.taps]
    ends = (window.position(window.outputs - 1, window.taps - 1) + 1 for window in used)
    return range(min([0, *(window.start for window in used)]), max([windows[0].size, *ends]))


def _supports(job: Correlation, device: Device) -> bool:
    if device.kind == "gpu" or job.is_empty or job.direction == "bias":
        return False
    if job.channels * job.down.taps * job.across.taps > _MOST_TERMS or not has_few_phases(job):
        return False
    packing = _packing(job)
    if _BYTES_TO_LIST_A_PANEL * sum(map(packing.panel_count, packing.phases)) > job.table_allowance:
        return False
    # Two alignments of scratch space are allowed for.
    nbytes = packing.scratch_elements * accumulator(job.dtype).itemsize + 2 * ALIGNMENT
    return nbytes <= job.scratch_allowance


def _add(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    packing = _packing(job)
    index = max(job.index_type, index_type(packing.scratch_elements))
    kernel = partial(make_kernel, job.dtype, index, packing.by_group)
    image = job.image if packing.image_shape is None else _add_padding(kernel, plan, job, packing)
    packed = plan.scratch(packing.panel_elements, accumulator(job.dtype))
    for phases in packing.phases:
        windows = (phases.job.down, phases.job.across)
        down, across = (
            window._replace(size=len(span), start=window.start - span.start)
            for window, span in zip(windows, packing.spans, strict=True)
        )
        padded = phases.job._replace(image=image, down=down, across=across)
        columns, terms = columns_of(phases), terms_of(padded)
        rows = extent(phases).rows
        panel_table = plan.table(_panel_table(padded, columns, packing.by_group, index))
        lefts, rights = (plan.table(each.astype(index)) for each in (terms.left, terms.right))
        count, length = packing.panel_count(phases), index.type(len(terms.code))
        if length:
            weights, chains = job.weights.argument(plan), -(-len(terms.code) // CHAIN)
            arguments = weights, packed, panel_table, rights, length
            plan.launch(kernel("pack"), count * chains, 1, *arguments)
        task_panels = _task_panels(job, packing, count, rows, plan.device)
        batches = -(-count // task_panels)
        tasks_wanted = -(-_TASKS_FOR_A_CORE * plan.device.compute_units // batches)
        task_rows = min(-(-rows // (tasks_wanted * BLOCK_ROWS)) * BLOCK_ROWS, TASK_ROWS)
        plan.launch(
            kernel("multiply", job.epilogue.activation),
            batches * -(-rows // task_rows),
            1,
            image.argument(plan),
            packed,
            job.out.argument(plan),
            *job.epilogue.arguments(plan, job.dtype),
            panel_table,
            plan.records(_row_axes(padded), index),
            lefts,
            *map(index.type, (count, task_panels, rows, task_rows, length)),
        )


def _task_panels(job: Correlation, packing: Packing, count: int, rows: int, device: Device) -> int:
    """The panels of one task. A convolution's pixels serve many taps, and so need only one."""
    if job.direction != "matmul" or packing.by_group:
        return 1
    tasks = count * -(-rows // TASK_ROWS)
    return min(max(tasks // (_TASKS_FOR_A_CORE * device.compute_units), 1), TASK_PANELS)


def _row_axes(job: Correlation) -> RowAxis:
    """The three axes of the rows, the fastest first."""
    image, out = job.image.strides, job.out.strides
    axes = RowAxis(
        length=(job.batch, job.down.outputs, job.across.outputs),
        image=(image[1], job.down.stride * image[3], job.across.stride * image[4]),
        out=(out[1], out[3], out[4]),
    )
    order = axis_order((image[1], image[3], image[4]))[::-1]
    return reordered(axes, order)


def _add_padding(kernel: MakeKernel, plan: Plan, job: Correlation, packing: Packing) -> Tensor:
    """Add the launch that copies the image with its padding, in the order of its own memory."""
    assert packing.image_shape is not None
    *shape, lanes = packing.image_shape
    steps = (0, *job.image.strides[1:])
    firsts = (0, 0, 0, *(-span.start for span in packing.spans))
    sizes = (shape[0], *job.image_shape[1:])
    # Groups come first whatever their stride, and axes of one element are never innermost.
    order = sorted(axis_order(steps), key=lambda axis: (axis > 0, shape[axis] > 1))
    axes = reordered(PadAxis(shape, steps, firsts, sizes), order)
    copy = plan.scratch(math.prod(packing.image_shape), accumulator(job.dtype))
    plan.launch(
        kernel("pad"),
        math.prod(axes.length[:-2].tolist()),
        1,
        job.image.argument(plan),
        copy,
        plan.records(axes, np.int64),
        plan.table(np.pad(job.group_offsets(job.image), (0, -job.groups % lanes), mode="edge")),
    )
    return job.in_scratch(copy, tuple(lanes * step for step in dense_strides(tuple(shape), order)))


def _panel_table(job: Correlation, columns: Column, by_group: bool, index: np.dtype) -> np.ndarray:
    """The record of each panel: a PanelHead, and a Column with 16 values in each field."""
    group = np.arange(job.groups)[:, None]
    columns = Column(
        offset=job.group_offsets(job.weights)[group] + columns.offset,
        bias=group * job.filters * job.epilogue.bias_stride + columns.bias,
        out=job.group_offsets(job.out)[group] + columns.out,
    )
    # The lanes run along the last axis.
    columns = mapped(np.transpose, columns) if by_group else columns
    others, length = columns.out.shape
    other, start = np.arange(others)[:, None], np.arange(0, length, LANES)
    corner = job.down.start * job.image.strides[3] + job.across.start * job.image.strides[4]
    lanes = np.minimum(start[:, None] + np.arange(LANES), length - 1)
    columns = mapped(lambda field: field[:, lanes], columns)
    head = PanelHead(
        image=job.group_offsets(job.image)[start // LANES if by_group else other] + corner,
        lanes=np.minimum(length - start, LANES),
        loads_vectors=(np.diff(columns.offset) == 1).all(axis=-1),
        stores_vectors=(np.diff(columns.out) == 1).all(axis=-1) & (job.direction == "matmul"),
    )
    fields = [*(each[..., None] for each in broadcast(head)), *columns]
    return np.concatenate(fields, axis=-1, dtype=index)
