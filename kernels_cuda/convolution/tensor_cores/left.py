"""The left operand: from global memory straight to the registers that tensor cores read.

Four neighbouring threads share two rows of each slab, and take turns at their words.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.tensor_cores.design import CHUNK, LINE, Design
from kernels_cuda.convolution.tensor_cores.fields import INDEX
from kernels_cuda.primitives import (
    Pointer,
    device_function,
    load,
    load_words,
    paired,
    registers,
    split,
    thread,
    to_tf32,
    unrolled,
)

WORDS = LINE // 4
"""Of a row, for one thread and one step."""


def loaded_words(design: Design) -> int:
    """A 16-bit element that is loaded by itself takes a whole word."""
    return 2 * design.tile.slabs * WORDS * (design.per_word if design.reads is None else 1)


def gatherer(design: Design) -> Callable[..., None]:
    """`gather` starts a step's loads. They land term after term, each with all its rows."""
    rows = 2 * design.tile.slabs
    if design.reads == "terms":
        turns, terms, loads, count = WORDS // CHUNK, 1, rows, CHUNK * design.per_word
    elif design.reads == "rows":
        turns, terms, loads, count = WORDS, design.per_word, 1, rows
    else:
        turns, terms, loads, count = WORDS, design.per_word, rows, 1
    words, fields = loaded_words(design) // (turns * terms * loads), 2 * terms

    @device_function
    def gather(
        loaded: Pointer,
        left: Pointer,
        offsets: Pointer,
        codes: Pointer,
        entries: Pointer,
        guard: int,
    ) -> None:
        entry = registers(INDEX, fields)
        for turn in unrolled(turns):
            load(entry, entries + (4 * turn + (thread() & 3)) * fields, fields)
            for k in unrolled(terms):
                for i in unrolled(loads):
                    outside = ~(codes[i] + entry[2 * k + 1]) & guard
                    into = loaded + ((turn * terms + k) * loads + i) * words
                    load_words(into, left, offsets[i] + entry[2 * k], count, outside)

    return gather


def arranger(design: Design) -> Callable[[Pointer, Pointer], None]:
    """`arrange` turns what was loaded into fragments: 16 words for each plane and slab."""
    rows = 2 * design.tile.slabs

    def of_terms(loaded: Pointer, i: int, k: int) -> int:
        return loaded[(k // CHUNK * rows + i) * CHUNK + k % CHUNK]

    def of_words(loaded: Pointer, i: int, k: int) -> int:
        return loaded[k * rows + i]

    def of_halves(loaded: Pointer, i: int, k: int) -> int:
        return paired(loaded[2 * k * rows + i], loaded[(2 * k + 1) * rows + i], False)

    def of_rows(loaded: Pointer, i: int, k: int) -> int:
        return paired(loaded[k * rows + i // 2], loaded[k * rows + (rows + i) // 2], i % 2 == 1)

    of_narrow = of_rows if design.reads == "rows" else of_halves
    of_elements = of_narrow if design.per_word == 2 else of_words
    word_of = device_function(of_terms if design.reads == "terms" else of_elements)
    is_split, is_rounded = design.arithmetic == "split", design.arithmetic == "tf32"

    @device_function
    def arrange(fragments: Pointer, loaded: Pointer) -> None:
        for i in unrolled(rows):
            for k in unrolled(WORDS):
                word, place = word_of(loaded, i, k), (i // 2 * WORDS + k) * 2 + i % 2
                if is_split:
                    fragments[place], fragments[rows * WORDS + place] = split(word, True)
                else:
                    fragments[place] = to_tf32(word) if is_rounded else word

    return arrange
