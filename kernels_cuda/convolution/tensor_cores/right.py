"""The right operand: a tile for each step, in shared memory.

A tile is lines of eight chunks of 16 bytes. Chunk c of line i lies at `c ^ i % 8`, so that the same
chunk of eight lines is spread over all the banks.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.tensor_cores.design import (
    CHUNK,
    LINE,
    NOTHING,
    PACK_FIELDS,
    TEAM,
    Arithmetic,
    Design,
    Source,
)
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.tensor_cores.fields import INDEX, WORD
from kernels_cuda.primitives import (
    Pointer,
    cast,
    copy_async,
    copy_bulk,
    device_function,
    group,
    int32,
    load,
    load_words,
    paired,
    quotient,
    registers,
    split,
    store,
    thread,
    to_tf32,
    unrolled,
)

COLUMN, STEP, RIGHT = range(FIELDS := len(PACK_FIELDS))
"""Of the task to pack one tile."""


@device_function
def chunk_at(line: int, chunk: int) -> int:
    return line * LINE + (chunk ^ line % 8) * CHUNK


def copier(design: Design) -> tuple[Callable[..., None], int]:
    """`copy` starts to copy a task's `step`th tile. Its first one is at `column` and step `start`.

    Also returns how many arrivals it adds to the signal, beside those of the copying threads.
    """
    threads = TEAM if design.kernel == "piped" else design.threads
    tile_words, depth, per_chunk = design.tile_words, design.depth, CHUNK * design.per_word
    chunks, is_transposed = tile_words // CHUNK, design.copies == "columns"
    turns, is_packed = -(-chunks // threads), design.copies is None

    def in_bulk(
        tile: Pointer,
        right: Pointer,
        source: Source,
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
        source: Source,
        column: int,
        start: int,
        step: int,
        signal: Pointer,
    ) -> None:
        me = (thread() & 1023) % threads
        along = me % 8 * per_chunk
        tile += me * CHUNK if is_packed else chunk_at(me // 8, me % 8)
        first = int32((start + step) * depth + (0 if is_transposed else along))
        skipped = 0 if is_transposed else first + quotient(first, source.run) * source.gap
        for turn in unrolled(turns):
            line = me // 8 + turn * (threads // 8)
            if is_transposed:
                k, j = int32(first + line % 64), int32(column + line // 64 * 64 + along)
                offset = cast(INDEX, k * source.term_step + j)
            else:
                k, j = first, int32(column + line)
                offset = cast(INDEX, j * source.column_step + skipped)
            if (turn + 1) * threads <= chunks or turn * threads + me < chunks:
                target = tile + turn * threads * CHUNK
                if is_packed:
                    copy_async(target, right + step * tile_words + (me + turn * threads) * CHUNK, 0)
                else:
                    copy_async(target, right + offset, (k >= source.terms) | (j >= source.columns))

    is_bulk = is_packed and design.kernel != "mma"
    return device_function(in_bulk if is_bulk else in_chunks), int(is_bulk)


def pack_kernel(arithmetic: Arithmetic, columns: int) -> Kernel:
    return Kernel(pack, (arithmetic, columns))


def pack(arithmetic: Arithmetic, columns: int) -> Callable[..., None]:
    """A group writes one tile just as it will lie in shared memory, rounded or split."""
    is_split, is_narrow = arithmetic == "split", arithmetic in ("f16", "bf16")
    count, plane = 2 * CHUNK if is_narrow else CHUNK, columns * LINE
    turns = -(-columns * 8 // TEAM)
    total = turns * count

    def kernel(
        right: Pointer, packed: Pointer, task: Pointer, lines: Pointer, terms: Pointer
    ) -> None:
        me = thread() & 1023
        if me // 8 >= columns:
            return
        task += group(0) * FIELDS
        offsets, loaded = registers(INDEX, count), registers(WORD, total)
        load(offsets, terms + (task[STEP] * 8 + me % 8) * count, count)
        for turn in unrolled(turns):
            line = right + (task[RIGHT] + lines[3 * (task[COLUMN] + turn * TEAM // 8 + me // 8)])
            for k in unrolled(count):
                load_words(loaded + (turn * count + k), line, offsets[k], 1, offsets[k] == NOTHING)
        packed += group(0) * (2 * plane if is_split else plane) + chunk_at(me // 8, me % 8)
        words, corrections = registers(WORD, CHUNK), registers(WORD, CHUNK)
        for turn in unrolled(turns):
            mine = loaded + turn * count
            for k in unrolled(CHUNK):
                if is_split:
                    words[k], corrections[k] = split(mine[k], False)
                elif is_narrow:
                    words[k] = paired(mine[2 * k], mine[2 * k + 1], False)
                else:
                    words[k] = to_tf32(mine[k])
            store(packed + turn * TEAM * CHUNK, words, CHUNK)
            if is_split:
                store(packed + (turn * TEAM * CHUNK + plane), corrections, CHUNK)

    return kernel
