"""The kernel that packs the right operand, rounded or split.

A thread group writes one tile just as it will lie in shared memory. With a lookup, the tables give
places in that, where an element's offset or NOTHING is.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.product import Column
from dualk.ops.convolution.planning.tensor_cores.config import (
    CHUNK,
    LINE,
    NOTHING,
    WARPGROUP,
    Arithmetic,
)
from dualk.ops.convolution.planning.tensor_cores.tables import PackTask
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.tensor_cores.fields import COLUMN_SIZE, INDEX, PACK_TASK_SIZE, WORD
from kernels_cuda.convolution.tensor_cores.right import chunk_at
from kernels_cuda.early_starts import take_turn
from kernels_cuda.primitives import (
    Pointer,
    group,
    int32,
    load,
    load_words,
    paired,
    record,
    registers,
    split,
    store,
    thread,
    to_tf32,
    unrolled,
)


def pack_kernel(arithmetic: Arithmetic, columns: int, has_lookup: bool) -> Kernel:
    return Kernel(pack, (arithmetic, columns, has_lookup), starts_early=True)


def pack(arithmetic: Arithmetic, columns: int, has_lookup: bool) -> Callable[..., None]:
    is_split, is_narrow = arithmetic == "split", arithmetic in ("f16", "bf16")
    count, component = 2 * CHUNK if is_narrow else CHUNK, columns * LINE
    turns = -(-columns * 8 // WARPGROUP)
    total = turns * count

    def kernel(
        right: Pointer,
        packed: Pointer,
        tasks: Pointer,
        lines: Pointer,
        terms: Pointer,
        lookup: Pointer,
    ) -> None:
        me = thread() & 1023
        if me // 8 >= columns:
            return
        task = record(PackTask, tasks + group(0) * PACK_TASK_SIZE)
        own_terms, offsets = registers(INDEX, count), registers(INDEX, total)
        starts, loaded = registers(INDEX, turns), registers(WORD, total)
        load(own_terms, terms + (task.step * 8 + me % 8) * count, count)
        for turn in unrolled(turns):
            column = lines + COLUMN_SIZE * (task.column + turn * WARPGROUP // 8 + me // 8)
            start = record(Column, column).offset
            starts[turn] = task.right if has_lookup else task.right + start
            for k in unrolled(count):
                offsets[turn * count + k] = own_terms[k]
                if has_lookup:
                    # With no branch, all of a thread's lookups are on their way at once.
                    is_nothing = own_terms[k] == NOTHING
                    found = lookup[int32(start + (0 if is_nothing else own_terms[k]))]
                    offsets[turn * count + k] = NOTHING if is_nothing else found
        take_turn()
        for i in unrolled(total):
            load_words(loaded + i, right + starts[i // count], offsets[i], 1, offsets[i] == NOTHING)
        packed += group(0) * (2 * component if is_split else component) + chunk_at(me // 8, me % 8)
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
            store(packed + turn * WARPGROUP * CHUNK, words, CHUNK)
            if is_split:
                store(packed + (turn * WARPGROUP * CHUNK + component), corrections, CHUNK)

    return kernel
