"""random on CUDA. `dualk.ops.philox.generator` says how a block's words become values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.dispatch import Plan, Variant
from dualk.ops.philox import generator
from dualk.ops.philox.planning import Axis, KernelConfig, plan_random
from dualk.ops.philox.random import Problem
from dualk.runtime.device import Device
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    quotient,
    record,
    registers,
    rough_cos_sin,
    store,
    thread,
    unrolled,
)

THREADS = 128
U32, U64 = np.dtype(np.uint32), np.dtype(np.uint64)
# Numba takes the sum of a signed and an unsigned 64-bit integer for a float.
ONE, WORD_BITS = np.uint64(1), np.uint64(32)
LEFT_MULTIPLIER, RIGHT_MULTIPLIER = map(np.uint64, generator.MULTIPLIERS)
LOW_KEY_STEP, HIGH_KEY_STEP = map(np.uint32, generator.KEY_STEPS)
ROUNDS = generator.ROUNDS
AXIS_SIZE = len(Axis._fields)


@device_function
def philox(words: Pointer, block: Any, counter: Any, seed: Any) -> None:
    a, b = cast(U32, block), cast(U32, block >> WORD_BITS)
    c, d = cast(U32, counter), cast(U32, counter >> WORD_BITS)
    low_key, high_key = cast(U32, seed), cast(U32, seed >> WORD_BITS)
    for _ in unrolled(ROUNDS):
        left, right = a * LEFT_MULTIPLIER, c * RIGHT_MULTIPLIER
        a, b = cast(U32, right >> WORD_BITS ^ b ^ low_key), cast(U32, right)
        c, d = cast(U32, left >> WORD_BITS ^ d ^ high_key), cast(U32, left)
        low_key, high_key = cast(U32, low_key + LOW_KEY_STEP), cast(U32, high_key + HIGH_KEY_STEP)
    words[0], words[1], words[2], words[3] = a, b, c, d


@device_function
def exact_cos_sin(angle: float) -> tuple[float, float]:
    return math.cos(angle), math.sin(angle)


def random_kernel(config: KernelConfig) -> Callable[..., None]:
    dtype, is_normal, counter_dtype, threads, _ = config
    real, count, bits = (
        accumulator(dtype),
        generator.values_of_a_block(dtype),
        generator.draw_bits(dtype),
    )
    kept, draw_dtype = generator.kept_bits(dtype, is_normal), np.dtype(f"uint{bits}")
    dropped, is_read = np.uint64(bits - kept), counter_dtype is not None
    kept_scale, draw_scale, turn, minus_two = map(real.type, (2**-kept, 2**-bits, 2 * np.pi, -2))
    half, cos_sin = real.type(0.5), exact_cos_sin if bits == 64 else rough_cos_sin

    def kernel(
        out: Pointer, axes: Pointer, counters: Pointer, counter: Any, seed: Any,
        size: int, outer_stride: int, inner_rank: int, passes: int, is_dense: int,
    ) -> None:  # fmt: skip
        if is_read:
            counter = cast(U64, counters[0])
        words, draws, values = (
            registers(U32, 4),
            registers(draw_dtype, count),
            registers(real, count),
        )
        for done in range(passes):
            block = (group(0) * passes + done) * threads + thread()
            first = block * count
            if first >= size:
                return
            philox(words, cast(U64, block), counter, seed)
            for k in unrolled(count):
                draws[k] = words[k] if count == 4 else words[2 * k] << WORD_BITS | words[2 * k + 1]
                values[k] = cast(real, cast(draw_dtype, draws[k] >> dropped)) * kept_scale
            if is_normal:
                for pair in unrolled(count // 2):
                    share = cast(real, cast(draw_dtype, draws[2 * pair] | ONE)) * draw_scale
                    radius = math.sqrt(minus_two * math.log(share))
                    # The opposite direction, whose angle is from -π to π.
                    cosine, sine = cos_sin(turn * (values[2 * pair + 1] - half))
                    values[2 * pair], values[2 * pair + 1] = -radius * cosine, -radius * sine
            if is_dense and first + count <= size:
                store(out + first, values, count)
                continue
            for k in unrolled(count):
                if first + k < size:
                    rest, at = first + k, 0
                    for number in range(inner_rank):
                        axis = record(Axis, axes + number * AXIS_SIZE)
                        outer = quotient(rest, axis.length)
                        rest, at = outer, at + (rest - outer * axis.length) * axis.stride
                    out[at + rest * outer_stride] = values[k]

    return kernel


def plan_blocks(problem: Problem, device: Device) -> Plan:
    return plan_random(problem, device, lambda config: Kernel(random_kernel, (config,)), THREADS)


VARIANTS = [Variant("blocks", plan_blocks)]
