"""A thread for each output, with 64-bit indices and no shared memory: it serves everything."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel, Method


class Walk(NamedTuple):
    """How to visit, along one axis, only the taps that lie on a pixel."""

    taps: int
    size: int
    start: int
    dilation: int
    spread: int
    """These five are the window's."""
    common: int
    """The greatest common divisor of the dilation and the spread."""
    inverse: int
    """Taps that move the position on by `common`, modulo the spread."""
    tap_step: int
    pixel_step: int
    """From one tap on a pixel to the next."""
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
    return Method("simple", partial(_add, make_kernel))


def _add(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    down, across = job.down, job.across
    if down.dilation < 0:
        # The taps of an input gradient are taken from the last, so that their pixels ascend.
        *outer, row, column = job.weights.strides
        last = job.weights.moved((down.taps - 1) * row + (across.taps - 1) * column)
        down, across = (
            each._replace(start=each.position(0, each.taps - 1), dilation=-each.dilation)
            for each in (down, across)
        )
        job = job._replace(weights=last._replace(strides=(*outer, -row, -column)))
    image, weights = job.image.strides, job.weights.strides
    bias = job.epilogue.bias_stride
    # A row for each axis of the output: its length, and what a step along it adds to each of these.
    steps = [
        job.out_shape,
        job.out.strides,
        (image[0], image[1], 0, 0, 0),
        (weights[0], 0, weights[1], 0, 0),
        (job.filters * bias, 0, bias, 0, 0),
        (0, 0, 0, down.stride, 0),
        (0, 0, 0, 0, across.stride),
    ]
    axes = np.array(steps, np.int64).T[axis_order(job.out.strides)[::-1]]
    windows = _walk(down, image[3], weights[3]), _walk(across, image[4], weights[4])
    size = math.prod(job.out_shape)
    threads = min(THREADS, plan.device.max_threads)
    plan.launch(
        make_kernel(job.dtype, job.epilogue.activation),
        -(-size // threads),
        threads,
        *job.arguments(plan),
        plan.table(axes),
        *(plan.table(np.array(window, np.int64)) for window in windows),
        *map(np.int64, (size, job.channels, image[2], weights[2])),
    )
