"""One step's products, by either instruction: `start` them, and later `finish` them.

Tensor cores cut off what their sums cannot hold, where float32 additions round. So split operands
are summed from zero at each step, the small corrections first, and then added to the sums.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.tensor_cores.design import LINE, Design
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

Stage = Callable[[Pointer, Pointer, Pointer, Pointer], None]
"""Takes the sums, room for as many more, the left operand's fragments, and the right's tile."""


def by_teams(design: Design) -> tuple[Stage, Stage]:
    """`wgmma` reads the tile itself, and runs while the threads do other work."""
    slabs, columns, is_split = design.tile.slabs, design.tile.columns, design.arithmetic == "split"
    kind, count, is_transposed = design.arithmetic, slabs * columns // 2, design.copies == "columns"

    def start_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for slab in unrolled(slabs):
            into = sums + slab * columns // 2
            wgmma(kind, into, fragments + 16 * slab, tile, columns, is_transposed, True)

    def finish_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        await_wgmma(sums, count)

    def start_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for slab in unrolled(slabs):
            into, left = fresh + slab * columns // 2, fragments + 16 * slab
            wgmma("bf16", into, left + 16 * slabs, tile + columns * LINE, columns, False, False)
            wgmma("tf32", into, left, tile, columns, False, True)

    def finish_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        await_wgmma(fresh, count)
        for i in unrolled(count):
            sums[i] += fresh[i]

    start, finish = (start_split, finish_split) if is_split else (start_whole, finish_whole)
    return device_function(start), device_function(finish)


def by_warps(design: Design) -> tuple[Stage, Stage]:
    """`mma` takes eight columns from registers, and does not run in the background."""
    slabs, columns, is_split = design.tile.slabs, design.tile.columns, design.arithmetic == "split"
    is_transposed = design.copies == "columns"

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
                    for slab in unrolled(slabs):
                        left = fragments + (16 * slab + 8 * half + 4 * k)
                        mma(kind, sums + slab * columns // 2, left, right + 2 * k)

        return multiply

    multiply, correct = multiplier("tf32" if is_split else design.arithmetic), multiplier("bf16")

    def start(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        pass

    def finish_whole(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for block in unrolled(columns // 8):
            multiply(sums + 4 * block, fragments, tile, block)

    def finish_split(sums: Pointer, fresh: Pointer, fragments: Pointer, tile: Pointer) -> None:
        for i in unrolled(slabs * columns // 2):
            fresh[i] = 0
        for block in unrolled(columns // 8):
            correct(fresh + 4 * block, fragments + 16 * slabs, tile + columns * LINE, block)
            multiply(fresh + 4 * block, fragments, tile, block)
            for i in unrolled(4 * slabs):
                place = i // 4 * columns // 2 + 4 * block + i % 4
                sums[place] += fresh[place]

    return device_function(start), device_function(finish_split if is_split else finish_whole)
