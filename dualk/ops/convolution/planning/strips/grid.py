"""The grid of threads in "strips": the tables of where each starts, and the kernel's arguments."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import THREADS
from dualk.ops.convolution.planning.phases import PhaseSet, phases_of
from dualk.ops.convolution.planning.records import Field, joined, mapped
from dualk.ops.convolution.planning.strips.config import (
    Shares,
    StripsConfig,
    even_share,
    is_over_pixels,
    largest_phase,
)

_LONGEST_AXIS = 4096


class StripsArguments(NamedTuple):
    """The kernel's scalar arguments.

    A sum runs over channels `c` and taps `r` and `s`, and a thread moves along each by its gap. The
    last eleven are strides, named after their operand and axis.
    """

    threads: int
    inner_origins: int
    outer_origins: int
    height: int
    width: int
    c_gap: int
    r_gap: int
    s_gap: int
    row_gap: int
    column_gap: int
    dilation_down: int
    dilation_across: int
    image_c: int
    image_row: int
    image_column: int
    weights_f: int
    weights_c: int
    weights_r: int
    weights_s: int
    out_f: int
    out_u: int
    out_v: int
    bias_f: int


class Origin(NamedTuple):
    """Where a thread starts. It is the sum of a record from each of two short tables."""

    image: Field = 0
    weights: Field = 0
    out: Field = 0
    bias: Field = 0
    """These four are offsets in the operands."""
    top: Field = 0
    left: Field = 0
    """The position of its first pixel, which may lie in the padding."""
    rows: Field = 0
    columns: Field = 0
    """The outputs from its first to the edge of the output."""
    channels: Field = 0
    taps_down: Field = 0
    taps_across: Field = 0
    """The terms from its first to the end of each axis of the sum."""
    unused: Field = 0
    """Fills up the third vector of four fields."""


class _Axis(NamedTuple):
    """One axis of the grid of threads."""

    length: int
    step: Origin
    """What a step along it adds to a thread's origin."""
    is_phases: bool = False
    """Whether it runs over the phases, whose origins are listed one by one."""


def grid_axes(
    whole: Correlation, config: StripsConfig, shares: Shares
) -> tuple[list[_Axis], list[_Axis]]:
    """The axes of the grid, fastest first, in two lists whose tables of origins are short."""
    job = largest_phase(whole)
    image, weights, out = job.image.strides, job.weights.strides, job.out.strides
    down, across, bias = job.down, job.across, job.epilogue.bias_stride

    def axis(length: int, scale: int = 1, share: int = 0, **steps: int) -> _Axis:
        step = mapped(lambda field: scale * field, Origin(**steps))
        return _Axis(-(-length // scale), step._replace(out=step.out + share))

    def halves(length: int, scale: int, **steps: int) -> list[_Axis]:
        """Two short axes for a long one. Threads past its end find no outputs left."""
        run = scale * even_share(-(-length // scale), _LONGEST_AXIS)
        return [axis(run, scale, **steps), axis(length, run, **steps)]

    def factors(length: int, scale: int, **steps: int) -> list[_Axis]:
        """The same for an axis whose end no thread may pass, if its length has a factor."""
        count = length // scale
        run = scale * next(n for n in range(min(count, _LONGEST_AXIS), 0, -1) if count % n == 0)
        return [axis(run, scale, **steps), axis(length, run, **steps)]

    def distance(axis: _Axis) -> tuple[int, int]:
        """The key to sort by: how far apart in memory neighbouring threads' pixels are."""
        step = axis.step if axis.length > 1 else Origin()
        pixels = step.image + step.top * image[3] + step.left * image[4]
        other = step.weights if is_over_pixels(job) else step.out
        return max(abs(pixels), abs(other)), -axis.length

    def of_groups(i: int, length: int) -> list[_Axis]:
        image, weights, out = (t.group_strides[i] for t in (job.image, job.weights, job.out))
        return factors(length, 1, image=image, weights=weights, out=out, bias=job.bias_strides[i])

    r_steps = {"top": down.dilation, "weights": weights[3], "taps_down": -1}
    s_steps = {"left": across.dilation, "weights": weights[4], "taps_across": -1}
    axes = [
        *(each for i, length in enumerate(job.group_shape) for each in of_groups(i, length)),
        *factors(job.batch, 1, image=image[1], out=out[1]),
        *factors(job.filters, config.filters, weights=weights[1], out=out[2], bias=bias),
        *halves(down.outputs, config.outputs, top=down.stride, out=out[3], rows=-1),
        *halves(across.outputs, config.width, left=across.stride, out=out[4], columns=-1),
        axis(shares.c, 1, shares.r * shares.s, image=image[2], weights=weights[2], channels=-1),
        axis(shares.r * config.taps, config.taps, shares.s, **r_steps),
        axis(shares.s * config.taps_across, config.taps_across, 1, **s_steps),
    ]
    axes.sort(key=distance)
    # Phases read the same pixels, so they run close together, though not within a warp.
    sizes = np.cumprod([each.length for each in axes])
    phases = _Axis(sum(each.number for each in phases_of(whole)), Origin(), is_phases=True)
    axes.insert(int(np.searchsorted(sizes, THREADS)) + 1, phases)
    lengths = [each.length for each in axes]
    cut = min(range(1, len(axes)), key=lambda i: math.prod(lengths[:i]) + math.prod(lengths[i:]))
    return axes[:cut], axes[cut:]


def _phase_origins(phases: PhaseSet) -> Origin:
    """The origin of each phase of a set."""
    down, across = phases.job.down, phases.job.across
    return Origin(
        weights=phases.weights_offsets,
        out=phases.out_offsets,
        top=down.start,
        left=across.start,
        rows=down.outputs,
        columns=across.outputs,
        channels=phases.job.channels,
        taps_down=down.taps,
        taps_across=across.taps,
    )


def origin_table(job: Correlation, axes: list[_Axis]) -> np.ndarray:
    """The table of origins on these axes, of which the first varies fastest: (origin, field)."""
    table = np.zeros((1, len(Origin._fields)), job.index_type)
    for axis in axes:
        if axis.is_phases:
            origins = joined(list(map(_phase_origins, phases_of(job))))
            along = np.stack(origins, axis=-1, dtype=table.dtype)
        else:
            step = np.array(axis.step).astype(table.dtype)
            along = np.arange(axis.length, dtype=table.dtype)[:, None] * step
        table = (along[:, None] + table).reshape(-1, len(Origin._fields))
    return table


def arguments_of(
    job: Correlation, config: StripsConfig, shares: Shares, inner: int, outer: int
) -> StripsArguments:
    down, across = job.down, job.across
    image, weights, out = job.image.strides, job.weights.strides, job.out.strides
    return StripsArguments(
        threads=inner * outer,
        inner_origins=inner,
        outer_origins=outer,
        height=down.size,
        width=across.size,
        c_gap=shares.c,
        r_gap=shares.r * config.taps,
        s_gap=shares.s * config.taps_across,
        row_gap=down.stride // config.stride if config.outputs > 1 else down.dilation,
        column_gap=across.stride if config.width > 1 else across.dilation,
        dilation_down=down.dilation,
        dilation_across=across.dilation,
        image_c=image[2],
        image_row=image[3],
        image_column=image[4],
        weights_f=weights[1],
        weights_c=weights[2],
        weights_r=weights[3],
        weights_s=weights[4],
        out_f=out[2],
        out_u=out[3],
        out_v=out[4],
        bias_f=job.epilogue.bias_stride,
    )
