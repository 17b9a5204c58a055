"""multi_gemv's sparse products on CUDA: a thread for each lane of a slice.

A thread reads the gaps of a few steps, and then only the values and the elements of x that it
needs. `dualk.arrays.sliced_ell` and `dualk.ops.gemv.planning.sparse` explain the words.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.arrays.layout import VECTOR_BYTES
from dualk.arrays.sliced_ell import FIRST_PIECE, LANES, NARROW, NO_TARGET, QUAD, STEP, Lane, Slice
from dualk.ops.gemv.planning.launches import UNIFORM
from dualk.ops.gemv.planning.products import PARTIAL
from dualk.ops.gemv.planning.sparse import (
    GROUP,
    MASK_WORDS,
    MASKED_GROUP,
    MaskTask,
    SparseConfig,
    SparseKernels,
    Task,
)
from dualk.runtime.device import Device
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    group,
    int32,
    let_next_start,
    load,
    load_or,
    load_unless,
    pinned,
    quotient,
    record,
    registers,
    shared,
    store,
    thread,
    unrolled,
    wait_for_previous,
)

WORD, BITS = np.dtype(np.int32), np.dtype(np.uint32)
TASK_SIZE, MASK_TASK_SIZE, SLICE_SIZE, LANE_SIZE = (
    len(each._fields) for each in (Task, MaskTask, Slice, Lane)
)


def lane_summer(config: SparseConfig) -> Callable[..., None]:
    """The function that adds a lane's entries, times x, to a sum for each batch column."""
    dtype, x_dtype, index, batch, steps, is_masked, _ = config
    total, entries = accumulator(dtype), steps * QUAD
    vector = min(QUAD, VECTOR_BYTES // dtype.itemsize)
    vectors, pairs, factors = QUAD // vector, entries // 2, entries * batch

    @device_function
    def load_gaps(
        lower: Pointer, upper: Pointer, gaps: Pointer, upper_gaps: Pointer, left: int, is_wide: bool
    ) -> None:
        for s in unrolled(steps):
            load_or(lower + 2 * s, gaps + s * STEP // 2, 2, s < left, 0)
            load_or(upper + 2 * s, upper_gaps + s * STEP // 2, 2, is_wide & (s < left), 0)

    @device_function
    def sum_lane(sums: Pointer, lane: Any, x: Pointer, x_column: int, masking: Any) -> None:
        gaps, upper_gaps, values, column, left, is_wide = lane
        mask, uses_mask, mask_shift = masking
        lower, upper = registers(BITS, pairs), registers(BITS, pairs)
        # Unsigned, or LLVM would work in 64 bits. There are too few registers for booleans.
        columns, skips = registers(BITS, entries), registers(WORD, entries)
        a, v = registers(total, entries), registers(x_dtype, factors)
        load_gaps(lower, upper, gaps, upper_gaps, left, is_wide)
        # Each turn uses the gaps that the one before it loaded, and so waits for memory only once.
        while left > 0:
            for k in unrolled(entries):
                shift = 16 * (k & 1)
                gap = cast(BITS, (lower[k >> 1] >> shift & 0xFFFF) | upper[k >> 1] >> shift << 16)
                column = cast(BITS, column + gap)
                columns[k], skips[k] = column, pinned(int32(gap == 0))
            gaps, upper_gaps = gaps + steps * STEP // 2, upper_gaps + steps * STEP // 2
            left = int32(left - steps)
            load_gaps(lower, upper, gaps, upper_gaps, left, is_wide)
            if is_masked and uses_mask:
                for k in unrolled(entries):
                    bit = cast(BITS, columns[k] >> (mask_shift & 3))
                    skips[k] |= cast(BITS, ~mask[bit >> 5]) >> (bit & 31) & 1
            for s in unrolled(steps):
                first = s * QUAD
                is_idle = skips[first] & skips[first + 1] & skips[first + 2] & skips[first + 3]
                for k in unrolled(vectors):
                    source = values + (s * STEP + k * vector)
                    load_or(a + (first + k * vector), source, vector, int32(is_idle) == 0, 0)
            for k in unrolled(entries):
                source = x + cast(index, columns[k] * x_column)
                if batch > 1:
                    load_or(v + k * batch, source, batch, skips[k] == 0, 0)
                else:
                    v[k] = load_unless(skips[k], source, int32(0))
            for b in unrolled(batch):
                part = cast(total, 0)
                for k in unrolled(entries):
                    if v[k * batch + b] != cast(total, 0):
                        part += a[k] * v[k * batch + b]
                sums[b] += part
            values = values + steps * STEP

    return sum_lane


@device_function
def coefficient(value: float, values: Pointer, stride: int, output: int) -> float:
    """An output's alpha, beta or gamma."""
    return value if stride == UNIFORM else values[output * stride]


def product_kernel(config: SparseConfig) -> Callable[..., None]:
    dtype, _, index, batch, _, is_masked, threads = config
    total, sum_lane = accumulator(dtype), lane_summer(config)
    mask_size, exchange_size = MASK_WORDS if is_masked else 1, threads * batch

    def kernel(
        table: Pointer, words: Pointer, values: Pointer, x: Pointer, masks: Pointer,
        y: Pointer, y_in: Pointer, partials: Pointer, pieces: Pointer,
        alpha: float, alphas: Pointer, alpha_stride: int,
        beta: float, betas: Pointer, beta_stride: int,
        gamma: float, gammas: Pointer, gamma_stride: int,
    ) -> None:  # fmt: skip
        if is_masked:
            let_next_start()
        task = record(Task, table + group(0) * TASK_SIZE)
        batch_bits = task.batch_bits
        my_lane = thread() >> batch_bits
        my_batch = task.first_batch + (thread() - (my_lane << batch_bits)) * batch
        is_busy = (my_lane < task.lane_count) & (my_batch < task.batch)
        my_slice, lane = record(Slice, registers(WORD, 4)), record(Lane, registers(WORD, 2))
        load_or(
            my_slice + 0, words + task.slices + quotient(my_lane, LANES) * SLICE_SIZE, 4, is_busy, 0
        )
        load_or(lane + 0, words + task.lanes + my_lane * LANE_SIZE, 2, is_busy, NO_TARGET)
        # No kernel writes a sparse matrix, so the one before may have run until here.
        if is_masked:
            wait_for_previous()

        mask, uses_mask = shared(WORD, mask_size), False
        if is_masked:
            # An x with no zeros in the middle probably has few, and is read sooner with no mask.
            uses_mask = masks[task.mask + (task.mask_words >> 1)] != -1
            moved = registers(WORD, 4)
            for first in range(4 * thread(), task.mask_words * uses_mask, 4 * threads):
                load(moved, masks + (task.mask + first), 4)
                store(mask + first, moved, 4)
            barrier()

        sums = registers(total, batch)
        for b in unrolled(batch):
            sums[b] = 0
        place = (my_lane & (LANES - 1)) * QUAD
        entries = (
            words + (task.gaps + (my_slice.first_step * STEP + place >> 1)),
            words + (task.upper_gaps + (my_slice.first_upper_step * STEP + place >> 1)),
            values + (task.values + my_slice.first_step * STEP + place),
            cast(BITS, lane.column),
            my_slice.steps,
            my_slice.first_upper_step != NARROW,
        )
        masking = mask, uses_mask, int32(task.mask_shift)
        my_x = pinned(x + (task.x + my_batch * task.x_batch))
        sum_lane(sums, entries, my_x, cast(index, task.x_column), masking)

        exchange = shared(total, exchange_size) + thread() * batch
        store(exchange, sums, batch)
        barrier()
        row = lane.target
        if row == NO_TARGET:
            return
        for other in range(1, my_slice.team):
            for b in unrolled(batch):
                sums[b] += exchange[(other << batch_bits) * batch + b]
        number = max(task.number, 0)
        alpha = coefficient(alpha, alphas, alpha_stride, number)
        beta = coefficient(beta, betas, beta_stride, number)
        gamma = coefficient(gamma, gammas, gamma_stride, number)
        for b in unrolled(batch):
            at = task.y + row * task.y_row + (my_batch + b) * task.y_batch
            if row < 0:
                pieces[task.pieces + (FIRST_PIECE - row) * task.batch + my_batch + b] = sums[b]
            elif task.number == PARTIAL:
                partials[at] = sums[b]
            else:
                old = cast(total, 0)
                if beta != 0:
                    old = y_in[task.y_in + row * task.y_in_row + (my_batch + b) * task.y_in_batch]
                y[at] = gamma + beta * old + alpha * sums[b]

    return kernel


def mask_kernel() -> Callable[..., None]:
    def kernel(table: Pointer, x: Pointer, masks: Pointer) -> None:
        let_next_start()
        task = record(MaskTask, table + group(0) * MASK_TASK_SIZE)
        first, byte = task.first_column + (8 * thread() << task.shift), 0
        wait_for_previous()
        for within in range(1 << task.shift):
            for bit in unrolled(8):
                column = first + (bit << task.shift) + within
                source = x + (task.x + column * task.x_column)
                value = load_unless(int32(column >= task.columns), source, int32(0))
                byte |= int32(value != 0) << bit
        masks[task.mask + thread()] = byte

    return kernel


def _resident_threads(config: SparseConfig, device: Device) -> int:
    """As many as leave each thread the registers that it needs."""
    if config.dtype.itemsize == 8 or config.index_type.itemsize == 8:
        return 768
    if config.steps > 1 or config.is_masked or device.capability not in ((8, 0), (9, 0)):
        return 1024
    return 1536 if config.batch > 1 else 2048


def sparse_kernels(device: Device, is_masked: bool) -> SparseKernels:
    def product(config: SparseConfig) -> Kernel:
        groups = max(_resident_threads(config, device) // config.threads, 1)
        return Kernel(
            product_kernel,
            (config,),
            groups,
            streams_vectors=config.batch == 1,
            starts_early=is_masked,
        )

    # Each of the simulator's threads is one of Python's.
    threads = (MASKED_GROUP if is_masked else GROUP) if device.kind == "gpu" else 2 * LANES
    mask = Kernel(mask_kernel, starts_early=True)
    return SparseKernels(threads, product, (lambda _: mask) if is_masked else None)
