"""The kernel for many arrays, or for rows that indices pick.

A group is split into teams of equal size, and each team takes one piece of an output. A thread
holds a few of its elements in registers, and adds the piece's terms to them in order.
`dualk.ops.elementwise.planning.pieces` explains the tables.
"""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.config import Axis, KernelConfig
from dualk.ops.elementwise.planning.picks import Pick, PickedItem
from dualk.ops.elementwise.planning.pieces import Group, Piece, Term, group_width
from kernels_cuda.elementwise.terms import AXIS_SIZE, scale_function, term_function
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    quotient,
    record,
    registers,
    thread,
    unrolled,
)

PIECE_SIZE, TERM_SIZE, ITEM_SIZE = (len(each._fields) for each in (Piece, Term, PickedItem))
FIRST_STRIDE = Axis._fields.index("dst")


@device_function
def listed_piece(mine: Any, pieces: Pointer, terms: Pointer, number: int) -> tuple[int, ...]:
    """The fields of a Piece."""
    piece = record(Piece, pieces + PIECE_SIZE * number)
    return piece.first_term, piece.end_term, piece.start, piece.stop


@device_function
def listed_term(pieces: Pointer, terms: Pointer, number: int) -> tuple[int, ...]:
    """The fields of a Term."""
    term = record(Term, terms + TERM_SIZE * number)
    return term.item, term.dst, term.a, term.x


def pick_readers(config: KernelConfig) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The same two functions for a copy with indices, which work the fields out from its picks."""
    index, width, inc, masked = config.index_type, config.pick_width, config.inc, config.masked
    has_items = "item" in Pick._fields[:width]

    @device_function
    def picked_piece(mine: Any, picks: Pointer, items: Pointer, number: int) -> tuple[int, ...]:
        first, end = cast(index, number), cast(index, number + 1)
        if inc:
            first = record(Pick, picks + width * first).first
            end = record(Pick, picks + width * end).first
        item = record(Pick, picks + width * first).item if has_items else 0
        size = cast(index, record(PickedItem, items + ITEM_SIZE * item).size if first < end else 0)
        return first, end, mine.start, min(mine.stop, size)

    @device_function
    def picked_term(picks: Pointer, items: Pointer, number: int) -> tuple[int, ...]:
        pick = record(Pick, picks + width * number)
        item, level = pick.item if has_items else 0, pick.level if masked else 0
        starts = record(PickedItem, items + ITEM_SIZE * item)
        return item, starts.dst + pick.dst, starts.a + pick.a, starts.x + level

    return picked_piece, picked_term


def teams(config: KernelConfig) -> Callable[..., None]:
    _, a_type, x_type, value, index, sources, inc, _, masked, *_ = config
    depth, offsets, group_fields = config.depth, 3 * config.depth, group_width(config)
    term, scale_of = term_function(config), scale_function(config)
    find_piece, find_term = (
        pick_readers(config) if config.pick_width else (listed_piece, listed_term)
    )

    @device_function
    def advance(at: Pointer, count: int, axis: Any) -> None:
        strides = axis + FIRST_STRIDE
        for operand in unrolled(3):
            at[operand] += count * strides[operand]

    @device_function
    def locate(at: Pointer, nest: Pointer, start: int, hop: int, stop: int) -> None:
        """Find each element in dst, a and x. Those past `stop` repeat the first, unguarded."""
        counts = registers(index, depth)
        for k in unrolled(depth):
            element = cast(index, start + k * hop)
            counts[k] = element if element < stop else start
            at[3 * k], at[3 * k + 1], at[3 * k + 2] = 0, 0, 0
        axis, rank = record(Axis, nest + 1), nest[0]
        while rank > 1:
            for k in unrolled(depth):
                rounds = quotient(counts[k], axis.length)
                advance(at + 3 * k, cast(index, counts[k] - rounds * axis.length), axis)
                counts[k] = rounds
            axis, rank = record(Axis, axis + AXIS_SIZE), cast(index, rank - 1)
        for k in unrolled(depth):
            advance(at + 3 * k, counts[k], axis)

    def kernel(
        dst: Pointer, a: Pointer, x: Pointer,
        factors: Pointer, factor_step: int, has_factors: int, scalar: Any,
        groups: Pointer, pieces: Pointer, terms: Pointer, nests: Pointer, nest_size: int,
    ) -> None:  # fmt: skip
        mine = record(Group, groups + group_fields * group(0))
        shift = mine.team_shift
        number = mine.first + (thread() >> shift)
        if number >= mine.end:
            return
        first, end, start, stop = find_piece(mine, pieces, terms, number)
        team = cast(index, 1 << shift)
        start = cast(index, start + (thread() & (team - 1)))
        at, sums = registers(index, offsets), registers(value, depth)
        a_values, x_values = registers(a_type, depth), registers(x_type, depth)
        _, dst_start, _, _ = find_term(pieces, terms, first)
        output = dst + dst_start
        while start < stop:
            number = first
            while True:
                item, _, a_start, x_start = find_term(pieces, terms, number)
                locate(at, nests + item * nest_size, start, team, stop)
                for k in unrolled(depth):
                    if inc and number == first:
                        sums[k] = output[at[3 * k]]
                    a_values[k] = 0
                    if sources > 0 and not (masked and x_start + at[3 * k + 2] > 0):
                        a_values[k] = (a + a_start)[at[3 * k + 1]]
                    if sources > 1:
                        x_values[k] = (x + x_start)[at[3 * k + 2]]
                scale = scale_of(scalar, factors + item * factor_step, has_factors)
                for k in unrolled(depth):
                    if inc:
                        sums[k] += term(scale, a_values[k], x_values[k])
                    else:
                        sums[k] = term(scale, a_values[k], x_values[k])
                number += 1
                if not inc or number == end:
                    break
            for k in unrolled(depth):
                if cast(index, start + k * team) < stop:
                    output[at[3 * k]] = sums[k]
            start = cast(index, start + depth * team)

    return kernel
