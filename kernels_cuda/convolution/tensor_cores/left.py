"""The left operand: from global memory straight to the registers that tensor cores read.

Four neighbouring threads share two rows of each band, and take turns at their words.
"""

from __future__ import annotations

from collections.abc import Callable

from dualk.ops.convolution.planning.product import Entry
from dualk.ops.convolution.planning.tensor_cores.config import CHUNK, LINE, TensorConfig
from kernels_cuda.convolution.tensor_cores.fields import ENTRY_SIZE, INDEX
from kernels_cuda.primitives import (
    Pointer,
    device_function,
    load,
    load_words,
    paired,
    record,
    registers,
    split,
    thread,
    to_tf32,
    unrolled,
)

WORDS = LINE // 4
"""The words of a row that one thread has in one step."""


def loaded_words(config: TensorConfig) -> int:
    """The registers for one step's loads. A 16-bit element that is loaded alone takes one."""
    return 2 * config.tile.bands * WORDS * (config.per_word if config.reads is None else 1)


def gatherer(config: TensorConfig) -> Callable[..., None]:
    """A device function that starts a step's loads. They land by term, each with all its rows."""
    rows = 2 * config.tile.bands
    if config.reads == "terms":
        turns, terms, loads, count = WORDS // CHUNK, 1, rows, CHUNK * config.per_word
    elif config.reads == "rows":
        turns, terms, loads, count = WORDS, config.per_word, 1, rows
    else:
        turns, terms, loads, count = WORDS, config.per_word, rows, 1
    words, fields = loaded_words(config) // (turns * terms * loads), ENTRY_SIZE * terms

    @device_function
    def gather(
        loaded: Pointer,
        left: Pointer,
        offsets: Pointer,
        codes: Pointer,
        entries: Pointer,
        guard: int,
    ) -> None:
        own = registers(INDEX, fields)
        for turn in unrolled(turns):
            load(own, entries + (4 * turn + (thread() & 3)) * fields, fields)
            for k in unrolled(terms):
                entry = record(Entry, own + ENTRY_SIZE * k)
                for i in unrolled(loads):
                    outside = ~(codes[i] + entry.code) & guard
                    into = loaded + ((turn * terms + k) * loads + i) * words
                    load_words(into, left, offsets[i] + entry.offset, count, outside)

    return gather


def arranger(config: TensorConfig) -> Callable[[Pointer, Pointer], None]:
    """A device function that turns loads into fragments: 16 words for each component and band."""
    rows = 2 * config.tile.bands

    def of_terms(loaded: Pointer, i: int, k: int) -> int:
        return loaded[(k // CHUNK * rows + i) * CHUNK + k % CHUNK]

    def of_words(loaded: Pointer, i: int, k: int) -> int:
        return loaded[k * rows + i]

    def of_halves(loaded: Pointer, i: int, k: int) -> int:
        return paired(loaded[2 * k * rows + i], loaded[(2 * k + 1) * rows + i], False)

    def of_rows(loaded: Pointer, i: int, k: int) -> int:
        return paired(loaded[k * rows + i // 2], loaded[k * rows + (rows + i) // 2], i % 2 == 1)

    of_narrow = of_rows if config.reads == "rows" else of_halves
    of_elements = of_narrow if config.per_word == 2 else of_words
    word_of = device_function(of_terms if config.reads == "terms" else of_elements)
    is_split, is_rounded = config.arithmetic == "split", config.arithmetic == "tf32"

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
