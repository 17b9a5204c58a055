"""The right operand: a tile for each step, in shared memory.

A tile is lines of eight chunks of 16 bytes. Chunk c of line i lies at `c ^ i % 8`, so that the same
chunk of eight lines is spread over all the banks.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.tensor_cores.config import (
    CHUNK,
    LINE,
    WARPGROUP,
    RightLayout,
    TensorConfig,
)
from kernels_cuda.convolution.tensor_cores.fields import INDEX
from kernels_cuda.primitives import (
    Pointer,
    cast,
    copy_async,
    copy_bulk,
    device_function,
    int32,
    quotient,
    thread,
    unrolled,
)


@device_function
def chunk_at(line: int, chunk: int) -> int:
    """The offset of a chunk in a tile, in words."""
    return line * LINE + (chunk ^ line % 8) * CHUNK


def copier(config: TensorConfig) -> tuple[Callable[..., None], int]:
    """A device function that starts to copy a task's `step`th tile, and its count of arrivals.

    The task's first tile is at `column` and step `start`. The arrivals are those that the copy adds
    to the signal, beside those of the copying threads.
    """
    threads = WARPGROUP if config.kernel == "piped" else config.threads
    tile_words, depth, per_chunk = config.tile_words, config.depth, CHUNK * config.per_word
    chunks, is_transposed = tile_words // CHUNK, config.copies == "columns"
    turns, is_packed = -(-chunks // threads), config.copies is None
    pairs = config.column_run // 2 if config.deals_copies else 1

    @device_function
    def column_of(line: int) -> int:
        """Four threads take turns at pairs of lines, and each wants `pairs` pairs of neighbours."""
        block = 8 * pairs
        return line // block * block + line // 2 % 4 * 2 * pairs + line // 8 % pairs * 2 + line % 2

    def in_bulk(
        tile: Pointer,
        right: Pointer,
        layout: RightLayout,
        column: int,
        start: int,
        step: int,
        signal: Pointer,
    ) -> None:
        if thread() == 0:
            copy_bulk(tile, right + step * tile_words, tile_words, signal)

    def in_chunks(
        tile: Pointer,
        right: Pointer,
        layout: RightLayout,
        column: int,
        start: int,
        step: int,
        signal: Pointer,
    ) -> None:
        me = (thread() & 1023) % threads
        along = me % 8 * per_chunk
        tile += me * CHUNK if is_packed else chunk_at(me // 8, me % 8)
        first = int32((start + step) * depth + (0 if is_transposed else along))
        skipped = int32(quotient(first, layout.run) * layout.gap if layout.gap else 0)
        for turn in unrolled(turns):
            line = me // 8 + turn * (threads // 8)
            if is_transposed:
                k, j = int32(first + line % 64), int32(column + line // 64 * 64 + along)
                offset = cast(INDEX, k * layout.term_step + j + skipped)
            else:
                k, j = first, int32(column + column_of(line))
                offset = cast(INDEX, j * layout.column_step + first + skipped)
            if (turn + 1) * threads <= chunks or turn * threads + me < chunks:
                target = tile + turn * threads * CHUNK
                if is_packed:
                    copy_async(target, right + step * tile_words + (me + turn * threads) * CHUNK, 0)
                else:
                    copy_async(
                        target,
                        right + offset,
                        (k >= layout.term_count) | (j >= layout.column_count),
                    )

    is_bulk = is_packed and config.kernel != "mma"
    return device_function(in_bulk if is_bulk else in_chunks), int(is_bulk)
