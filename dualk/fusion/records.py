"""The records that the interpreter reads, all of 32-bit words. Each starts with a Header.

    map       Header, Slots, and for each instance an Operand for each input and each output
    product   Header, Slots, Dots, and for each instance Operands for ProductInputs and the output
    pick      Header, and Choices, each of which writes an address into the next record
    end       Header, whose `count` is the group's next page, or -1

A record's *instances* are like statements that do not depend on each other. Their elements lie
along *lines*, which are a statement's rows, its columns or all of it. A thread takes a *slot* at a
time: one element, or in a *wide* record a few neighbours. Those of a product are of its minibatch.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from dualk.arrays.layout import VECTOR_BYTES
from dualk.expressions.program import Program

MOST_WORDS = 4096
"""In a page."""
END, PICK, FIRST_ACTION = 0, 1, 2
"""The kinds of record. Each of a kernel's actions has two numbers, of which the second is wide."""
CONSTANT = -(1 << 31)
BUFFER_SHIFT = 56
WARP_SHIFT = 5
"""A product's team lies within this power of two of neighbouring threads."""
TERMS_AT_ONCE = 8
VECTORS_AT_ONCE = 4
"""What a thread loads of a row and of a vector, before it adds any of it."""
_MOST_HELD_WORDS = 24
"""The registers for the inputs of a wide map."""


class Header(NamedTuple):
    code: int
    """Twice the kind, and one more if a barrier follows."""
    size: int
    """The words of the whole record."""
    count: int  # type: ignore[assignment]
    """The threads that it could use."""
    first_thread: int
    """Small records start at different threads, and so run side by side."""


class Slots(NamedTuple):
    """`n // divisor` is `n * inverse >> 31`."""

    in_instance: int
    instance_inverse: int
    in_line: int
    line_inverse: int


class Operand(NamedTuple):
    low: int
    high: int
    """An address, or a buffer's number above BUFFER_SHIFT and an offset; or a constant's bits."""
    line_stride: int
    stride: int
    """In elements, or CONSTANT."""


class Dots(NamedTuple):
    """How a product sums each of its outputs."""

    outputs: int
    """Of all the instances."""
    depth: int
    matrix_stride: int
    vector_stride: int
    is_vectorised: int
    """Whether a thread loads neighbouring terms together."""
    team: int
    """The threads that share an output: a power of two."""
    team_shift: int
    spacing_shift: int
    """The power of two from one of them to the next."""


class Choice(NamedTuple):
    """Of a row by a number on the device."""

    number_low: int
    number_high: int
    first_low: int
    first_high: int
    """The address of row 0."""
    pitch: int
    rows: int
    is_long: int
    """Whether the number has 64 bits."""
    target: int
    """The words from this Choice to the Operand."""


HEADER_WORDS, SLOTS_WORDS, OPERAND_WORDS, DOTS_WORDS, CHOICE_WORDS = (
    len(schema._fields) for schema in (Header, Slots, Operand, Dots, Choice)
)


@lru_cache(maxsize=1024)
def width_of(program: Program) -> int:
    """The elements in a slot of its wide map; 1 if it has none."""
    sizes = {dtype.itemsize for dtype in (*program.inputs, *program.output_dtypes)}
    if min(sizes) < 4:
        return 1
    words = sum(dtype.itemsize // 4 for dtype in program.inputs)
    width = VECTOR_BYTES // max(sizes)
    while width > 1 and width * words > _MOST_HELD_WORDS:
        width //= 2
    return width
