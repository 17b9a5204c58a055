"""The Fourier transforms of real tiles, there and back, with a whole line in a thread's registers.

Two real columns go through one complex transform. Between columns and rows, a group's tiles wait
in shared memory, where a line is one row of one spectrum, with an odd pitch.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning.butterflies import fourier_program
from dualk.ops.convolution.planning.spectra import FftConfig, Plane
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, alpha_and_beta, column_finisher
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    group,
    int32,
    load,
    load_unless,
    pinned,
    record,
    registers,
    shared,
    store,
    straight_line,
    thread,
    unrolled,
)

PLANE_SIZE = len(Plane._fields)


def transform_kernel(dtype: np.dtype, config: FftConfig) -> Kernel:
    return Kernel(forward, (dtype, config))


def inverse_kernel(dtype: np.dtype, activation: str | None, config: FftConfig) -> Kernel:
    return Kernel(inverse, (dtype, activation, config))


def forward(dtype: np.dtype, config: FftConfig) -> Callable[..., None]:
    """The kernel that transforms planes into spectra."""
    real, (size, planes), half = accumulator(dtype), config, config.size // 2
    transform_line = straight_line(*fourier_program(size))
    pitch, length, shared_elements = size + 1, 2 * size, config.shared_elements
    imaginary, frequencies = shared_elements // 2, config.frequencies

    def kernel(
        source: Pointer,
        spectra: Pointer,
        scale: float,
        is_weights: int,
        table: Pointer,
        count: int,
        row_step: int,
        column_step: int,
        planes_are_neighbours: int,
    ) -> None:
        """It stores pairs (re, im), or for weights three whole arrays: re, im and -re."""
        lines, line = shared(real, shared_elements), registers(real, length)
        me, first = thread(), group(0) * planes
        plane = me % planes if planes_are_neighbours else me // half
        column = me // planes if planes_are_neighbours else me % half
        if (me < planes * half) & (first + plane < count):
            tile = record(Plane, table + (first + plane) * PLANE_SIZE)
            rows = (1 << tile.bottom) - (1 << tile.top)
            for side in unrolled(2):
                across = column + side * half
                outside = ~rows if (across >= tile.left) & (across < tile.right) else -1
                pixel = source + (tile.offset + across * column_step)
                for row in unrolled(size):
                    # There may be more rows than a word has flags.
                    word = pinned((outside >> (row - row % 16)) & 0xFFFF)
                    flags = word & (1 << row % 16)
                    line[side * size + row] = load_unless(flags, pixel + row * row_step, 0)
            transform_line(line)
            target = lines + int32(plane * pitch + column)
            for k in unrolled(half + 1):
                at, mirror = k * planes * pitch, (size - k) % size
                target[at] = scale * (line[k] + line[mirror])
                target[at + imaginary] = scale * (line[size + k] - line[size + mirror])
                target[at + half] = scale * (line[size + k] + line[size + mirror])
                target[at + half + imaginary] = scale * (line[mirror] - line[k])
        barrier()

        if first + me % planes >= count:
            return
        for k in unrolled(size):
            line[k], line[size + k] = lines[me * pitch + k], lines[me * pitch + k + imaginary]
        transform_line(line)
        start, part = me // planes * size * count + first + me % planes, frequencies * count
        if is_weights:
            for k in unrolled(size):
                target = spectra + (start + k * count)
                target[0], target[part], target[2 * part] = line[k], line[size + k], -line[k]
        else:
            value = registers(real, 2)
            for k in unrolled(size):
                value[0], value[1] = line[k], line[size + k]
                store(spectra + 2 * (start + k * count), value, 2)

    return kernel


def inverse(dtype: np.dtype, activation: str | None, config: FftConfig) -> Callable[..., None]:
    """The kernel that transforms spectra back into planes, and applies the epilogue."""
    real, (size, planes), half = accumulator(dtype), config, config.size // 2
    transform_line = straight_line(*fourier_program(size))
    finish = column_finisher(dtype, activation, size)
    pitch, length, shared_elements = size + 1, 2 * size, config.shared_elements
    imaginary = shared_elements // 2

    def kernel(
        spectra: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        table: Pointer,
        count: int,
        row_step: int,
        column_step: int,
        planes_are_neighbours: int,
    ) -> None:
        """The spectra are conjugates, so the forward transform takes them back."""
        lines, line = shared(real, shared_elements), registers(real, length)
        me, first = thread(), group(0) * planes
        if first + me % planes < count:
            spectra += 2 * (me // planes * size * count + first + me % planes)
            value = registers(real, 2)
            for k in unrolled(size):
                load(value, spectra + 2 * k * count, 2)
                line[k], line[size + k] = value[0], value[1]
            transform_line(line)
            for k in unrolled(size):
                lines[me * pitch + k], lines[me * pitch + k + imaginary] = line[k], line[size + k]
        barrier()

        plane = me % planes if planes_are_neighbours else me // half
        column = me // planes if planes_are_neighbours else me % half
        if (me >= planes * half) | (first + plane >= count):
            return
        tile = record(Plane, table + (first + plane) * PLANE_SIZE)
        offset, bottom, right, shift = tile.offset, tile.bottom, tile.right, bias[tile.bias]
        alpha, beta = alpha_and_beta(factors)
        lines += int32(plane * pitch + column)
        for k in unrolled(half + 1):
            near, mirror = lines + k * planes * pitch, (size - k) % size
            far = near + half
            line[mirror], line[size + mirror] = near[0] + far[imaginary], far[0] - near[imaginary]
            line[k], line[size + k] = near[0] - far[imaginary], far[0] + near[imaginary]
        transform_line(line)
        for side in unrolled(2):
            across = column + side * half
            rows = pinned(bottom if across < right else 0)
            target = out + (offset + across * column_step)
            finish(target, row_step, line + side * size, rows, alpha, beta, shift)

    return kernel
