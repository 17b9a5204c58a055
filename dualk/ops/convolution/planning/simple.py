"""A thread for each output, with 64-bit indices and no shared memory: it serves everything."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel, Method


def method(make_kernel: MakeKernel) -> Method:
    return Method("simple", partial(_add, make_kernel))


def _add(make_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    image, weights, down, across = job.image.strides, job.weights.strides, job.down, job.across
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
    windows = [
        (each.taps, each.start, each.dilation, each.spread, each.size, image[axis], weights[axis])
        for axis, each in ((3, down), (4, across))
    ]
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
