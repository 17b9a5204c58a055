"""The method of last resort: a thread for each output.

It has 64-bit indices, and needs no shared memory, no scratch space and no table that grows with the
layer. So it supports every correlation.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel, Method
from dualk.ops.convolution.planning.records import Field, reordered


class OutputAxis(NamedTuple):
    """An axis of the output: its length, and what a step along it adds to each of the others."""

    length: Field
    out: Field
    image: Field
    weights: Field
    bias: Field
    down: Field
    across: Field
    """These two are positions in the image."""


class Walk(NamedTuple):
    """The constants with which a thread visits, along one axis, only the taps on a pixel."""

    taps: int
    size: int
    start: int
    dilation: int
    spread: int
    """These five are the window's."""
    common: int
    """The greatest common divisor of the dilation and the spread."""
    inverse: int
    """The number of taps that move the position on by `common`, modulo the spread."""
    tap_step: int
    pixel_step: int
    """These two lead from one tap on a pixel to the next."""
    image: int
    weights: int
    """The operands' strides."""


def _walk(window: Window, image: int, weights: int) -> Walk:
    common = math.gcd(window.dilation, window.spread)
    tap_step, pixel_step = window.spread // common, window.dilation // common
    geometry = window.taps, window.size, window.start, window.dilation, window.spread
    inverse = pow(pixel_step, -1, tap_step)
    return Walk(*geometry, common, inverse, tap_step, pixel_step, image, weights)


def method(make_kernel: MakeKernel) -> Method:
    """The method "simple"."""
    return Method("simple", partial(_add, make_kernel))


def _add(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    job = job.with_forward_taps()
    down, across = job.down, job.across
    image, weights = job.image.strides, job.weights.strides
    still = (0,) * len(job.group_shape)
    axes = OutputAxis(
        length=(*job.group_shape, *job.out_shape[1:]),
        out=job.out.all_strides,
        image=(*job.image.group_strides, image[1], 0, 0, 0),
        weights=(*job.weights.group_strides, 0, weights[1], 0, 0),
        bias=job.bias_strides,
        down=(*still, 0, 0, down.stride, 0),
        across=(*still, 0, 0, 0, across.stride),
    )
    order = axis_order(axes.out)[::-1]
    walks = _walk(down, image[3], weights[3]), _walk(across, image[4], weights[4])
    size = math.prod(job.out_shape)
    threads = min(THREADS, plan.device.max_threads)
    plan.launch(
        make_kernel(job.dtype, job.epilogue.activation),
        -(-size // threads),
        threads,
        *job.arguments(plan),
        plan.records(reordered(axes, order), np.int64),
        *(plan.records(walk, np.int64) for walk in walks),
        *map(np.int64, (size, job.channels, image[2], weights[2])),
        np.int32(len(order)),
    )
