"""One step's products, by either instruction: `start` them, and later `finish` them.

Tensor cores cut off what their sums cannot hold, where float32 additions round. So split operands
are summed from zero at each step, the small corrections first, and then added to the sums.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.tensor_cores.config import LINE, TensorConfig
from kernels_cuda.convolution.tensor_cores.fields import WORD
from kernels_cuda.convolution.tensor_cores.right import chunk_at
from kernels_cuda.primitives import (
    Pointer,
    await_wgmma,
    device_function,
    load_matrices,
    mma,
    registers,
    thread,
    unrolled,
    wgmma,
)

Multiplier = Callable[[Pointer, Pointer, Pointer, Pointer], None]
"""A device function of the sums, room for as many more, the left fragments and the right tile."""


def by_warpgroups(config: TensorConfig) -> tuple[Multiplier, Multiplier]:
    """`start` and `finish` with `wgmma`, which reads the tile itself and runs in the background."""
    bands, columns, is_split = config.tile.bands, config.tile.columns, config.arithmetic == "split"
    kind, count, is_transposed = config.arithmetic, bands * columns // 2, config.copies == "columns"

    def start_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for band in unrolled(bands):
            into = sums + band * columns // 2
            wgmma(kind, into, fragments + 16 * band, tile, columns, is_transposed, True)

    def finish_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        await_wgmma(sums, count)

    def start_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for band in unrolled(bands):
            into, left = fresh + band * columns // 2, fragments + 16 * band
            wgmma("bf16", into, left + 16 * bands, tile + columns * LINE, columns, False, False)
            wgmma("tf32", into, left, tile, columns, False, True)

    def finish_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        await_wgmma(fresh, count)
        for i in unrolled(count):
            sums[i] += fresh[i]

    start, finish = (start_split, finish_split) if is_split else (start_whole, finish_whole)
    return device_function(start), device_function(finish)


def by_warps(config: TensorConfig) -> tuple[Multiplier, Multiplier]:
    """`start` and `finish` with `mma`, which takes eight columns from registers at a time."""
    bands, columns, is_split = config.tile.bands, config.tile.columns, config.arithmetic == "split"
    is_transposed = config.copies == "columns"

    def multiplier(kind: str) -> Callable[..., None]:
        @device_function
        def multiply(sums: Pointer, fragments: Pointer, tile: Pointer, block: int) -> None:
            lane, right = thread() & 31, registers(WORD, 4)
            for half in unrolled(2):
                if is_transposed:
                    place = chunk_at(lane, block % 8) + (block // 8 * 64 + half * 32) * LINE
                else:
                    place = chunk_at(lane % 8, half * 4 + lane // 8) + block * 8 * LINE
                load_matrices(right, tile + place, is_transposed)
                for k in unrolled(2):
                    for band in unrolled(bands):
                        left = fragments + (16 * band + 8 * half + 4 * k)
                        mma(kind, sums + band * columns // 2, left, right + 2 * k)

        return multiply

    multiply, correct = multiplier("tf32" if is_split else config.arithmetic), multiplier("bf16")

    def start(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        pass

    def finish_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for block in unrolled(columns // 8):
            multiply(sums + 4 * block, fragments, tile, block)

    def finish_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for i in unrolled(bands * columns // 2):
            fresh[i] = 0
        for block in unrolled(columns // 8):
            correct(fresh + 4 * block, fragments + 16 * bands, tile + columns * LINE, block)
            multiply(fresh + 4 * block, fragments, tile, block)
            for i in unrolled(4 * bands):
                place = i // 4 * columns // 2 + 4 * block + i % 4
                sums[place] += fresh[place]

    return device_function(start), device_function(finish_split if is_split else finish_whole)
