"""The records that the interpreter reads, all of 32-bit words.

A group brings a *page* of records into local memory, and runs them in order. Its first page has
its own number, and the record that ends a page may name another. A record starts with a Header.

    map       Header, and an Operand for each input and then for each output
    product   Header, Dots, and an Operand for each of ProductInputs and then for the output
    pick      Header, and Choice: it writes the address of an Operand that follows
    end       Header, whose `count` is the next page, or -1

A statement's elements are counted along *lines*, which are its rows, its columns or all of it.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.fusion.statements import Form, Pair, Statement, View
from dualk.runtime.memory import Buffer

MOST_WORDS = 1024
"""In a page."""
END, PICK, FIRST_ACTION = 0, 1, 2
"""The codes of records. A kernel's actions are numbered from the last."""
CONSTANT = -(1 << 31)
BUFFER_SHIFT = 56
TERMS_AT_ONCE = 8
"""A thread adds this many terms before it adds their sum to its total."""
_LONGEST_CHAIN = 256
"""The additions to one total, which bound a product's error."""
_LANES_FOR_A_CACHE_LINE = 8
_FEWEST_TERMS_IN_A_VECTOR = 8
"""With fewer, a CPU's vectors hold outputs instead."""


class Header(NamedTuple):
    code: int
    size: int
    """The words of the whole record."""
    count: int  # type: ignore[assignment]
    """Of elements."""
    length: int
    """Of a line."""


class Operand(NamedTuple):
    low: int
    high: int
    """An address, or a buffer's number above BUFFER_SHIFT and an offset; or a constant's bits."""
    line_stride: int
    stride: int
    """In elements, or CONSTANT."""


class Dots(NamedTuple):
    """How a product sums each of its outputs."""

    depth: int
    matrix_stride: int
    vector_stride: int
    is_vectorised: int
    """Whether a thread loads neighbouring terms together."""
    team: int
    """The threads that share an output."""
    spacing: int
    """From one of them to the next, in the group. Both are powers of two."""
    team_shift: int
    spacing_shift: int


class Choice(NamedTuple):
    """Of a row by a number on the device. The Header's `count` is that of the rows."""

    number_low: int
    number_high: int
    first_low: int
    first_high: int
    """The address of row 0."""
    pitch_low: int
    pitch_high: int
    is_wide: int
    """Whether the number has 64 bits."""
    target: int
    """The words from this record to the Operand."""


HEADER_WORDS, OPERAND_WORDS, DOTS_WORDS, CHOICE_WORDS = (
    len(schema._fields) for schema in (Header, Operand, Dots, Choice)
)
_WORD = 4
_header = struct.Struct("<4i").pack
_operand = struct.Struct("<q2i").pack
_dots = struct.Struct("<8i").pack
_choice = struct.Struct("<3q2i").pack
_CONSTANT_STRIDES = struct.pack("<2i", 0, CONSTANT)


class Encoder:
    """Writes the records of one launch."""

    def __init__(self, codes: Mapping[Any, int], buffers: Sequence[Buffer], threads: int):
        """`codes` are by program, or a product's dtype. With no `buffers`, addresses are whole."""
        self._codes, self._threads = codes, threads
        self._origins = {
            buffer: (number << BUFFER_SHIFT) - buffer.address
            for number, buffer in enumerate(buffers)
        }

    def record(self, statement: Statement, first: int, stop: int) -> bytes:
        """Of some of a statement's rows, with the picks that must come before it."""
        shape = stop - first, statement.shape[1]
        operands = [*statement.inputs, *statement.outputs]
        strides: list[Any] = [each.strides if type(each) is View else None for each in operands]
        is_product = statement.action is Form.PRODUCT
        if is_product:
            strides[:2] = (strides[0][0], 0), (0, strides[1][1])
        length, line_axis = _lines(shape, strides, may_join=not is_product)
        count = shape[0] * shape[1]
        dots = _dots(*self._dots(statement, count)) if is_product else b""
        start = HEADER_WORDS + len(dots) // _WORD
        code = self._codes[operands[-1].dtype if is_product else statement.action]
        parts = [_header(code, start + OPERAND_WORDS * len(operands), count, length), dots]
        picks = b""
        for position, (value, steps) in enumerate(zip(operands, strides, strict=True)):
            if steps is None:
                parts.append(value.tobytes().ljust(8, b"\0") + _CONSTANT_STRIDES)
                continue
            address, size = self._address(value) + first * steps[0], value.dtype.itemsize
            parts.append(_operand(address, steps[line_axis] // size, steps[1 - line_axis] // size))
            if value.pick:
                target = len(picks) // _WORD + start + OPERAND_WORDS * position
                picks = self._pick(value, address, target) + picks
        return picks + b"".join(parts)

    def _address(self, view: View) -> int:
        return view.address + self._origins.get(view.buffer, 0)

    def _pick(self, view: View, address: int, words_between: int) -> bytes:
        assert view.pick
        number, count, pitch = view.pick
        size = HEADER_WORDS + CHOICE_WORDS
        is_wide = number.dtype.itemsize > _WORD
        choice = _choice(self._address(number), address, pitch, is_wide, size + words_between)
        return _header(PICK, size, count, 0) + choice

    def _dots(self, product: Statement, count: int) -> Dots:
        matrix, vector = product.inputs[:2]
        depth, size = matrix.shape[1], matrix.dtype.itemsize
        strides = matrix.strides[1] // size, vector.strides[0] // size
        is_along_rows = strides[0] == 1 and product.shape[1] == 1
        if self._threads == 1:
            is_vectorised = is_along_rows and depth >= _FEWEST_TERMS_IN_A_VECTOR
            return Dots(depth, *strides, is_vectorised, 1, 1, 0, 0)
        edges = [depth * size, matrix.strides[0]]
        for view in matrix, vector:
            edges += self._address(view), view.pick.pitch if view.pick else 0
        is_vectorised = is_along_rows and strides[1] == 1
        is_vectorised = is_vectorised and not any(edge % VECTOR_BYTES for edge in edges)
        # Idle threads share the sums that are long enough to repay the adding up.
        team = min(self._threads // count, depth // TERMS_AT_ONCE * 2 * (depth > 2 * TERMS_AT_ONCE))
        if is_along_rows:
            team = max(team, min(depth // TERMS_AT_ONCE, _LANES_FOR_A_CACHE_LINE))
        team = min(max(team, 2 * depth // (TERMS_AT_ONCE * _LONGEST_CHAIN), 1), self._threads)
        shift = team.bit_length() - 1
        spacing = 0 if is_along_rows else self._threads.bit_length() - 1 - shift
        return Dots(depth, *strides, is_vectorised, 1 << shift, 1 << spacing, shift, spacing)


def _lines(shape: Pair, strides: Sequence[Pair | None], may_join: bool) -> tuple[int, int]:
    """The length of a line, and the axis from one line to the next. The last operand decides."""
    rows, columns = shape
    if columns == 1:
        return rows, 1
    if may_join and all(each is None or each[0] == columns * each[1] for each in strides):
        return rows * columns, 0
    down, across = strides[-1] or (0, 0)
    return (rows, 1) if rows > 1 and abs(down) < abs(across) else (columns, 0)


def page_table(lists: Sequence[tuple[np.ndarray, Sequence[int]]]) -> np.ndarray:
    """The pages of all groups, one to a row.

    Each entry has the words of some groups, one to a row, and the sizes of a row's records.
    """
    lengths = np.repeat([words.shape[1] for words, _ in lists], [len(words) for words, _ in lists])
    # Every group pays for the width, so the few longest lists take several pages.
    usual = int(np.quantile(lengths, 0.9, method="higher"))
    width = min(max(usual, *(max(sizes) for _, sizes in lists)) + HEADER_WORDS, MOST_WORDS)
    firsts: list[np.ndarray] = []
    others: list[np.ndarray] = []
    count = len(lengths)
    for words, sizes in lists:
        cuts = _page_breaks(sizes, width - HEADER_WORDS)
        for start, stop in zip([0, *cuts], [*cuts, words.shape[1]], strict=True):
            pages = np.zeros((len(words), width), np.int32)
            pages[:, : stop - start] = words[:, start:stop]
            count += len(words) if start else 0
            following = -1 if stop == words.shape[1] else count + np.arange(len(words))
            pages[:, stop - start + Header._fields.index("count")] = following
            (others if start else firsts).append(pages)
    return np.concatenate(firsts + others)


def _page_breaks(sizes: Sequence[int], room: int) -> list[int]:
    cuts, start, end = [], 0, 0
    for size in sizes:
        if end + size - start > room:
            cuts.append(start := end)
        end += size
    return cuts
