"""Many arrays, or rows that indices pick, from the tables of `planning.pieces`.

A group is split into teams of equal size, and each team takes one piece. A thread holds a few
elements of the output in registers, and adds the output's terms to them in order.
"""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.recipe import Recipe
from kernels_cuda.elementwise.terms import scale_function, term_function
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    quotient,
    registers,
    thread,
    unrolled,
)


def teams(recipe: Recipe) -> Callable[..., None]:
    _, a_type, x_type, value, index, sources, inc, _, masked, *_ = recipe
    depth, offsets = recipe.depth, 3 * recipe.depth
    term, scale_of = term_function(recipe), scale_function(recipe)

    @device_function
    def advance(at: Pointer, count: int, axis: Pointer) -> None:
        for operand in unrolled(3):
            at[operand] += count * axis[1 + operand]

    @device_function
    def locate(at: Pointer, nest: Pointer, start: int, hop: int, stop: int) -> None:
        """Three offsets for each element. Those past `stop` repeat the first, and need no guard."""
        counts = registers(index, depth)
        for k in unrolled(depth):
            element = cast(index, start + k * hop)
            counts[k] = element if element < stop else start
            at[3 * k], at[3 * k + 1], at[3 * k + 2] = 0, 0, 0
        axis, rank = nest + 1, nest[0]
        while rank > 1:
            for k in unrolled(depth):
                rounds = quotient(counts[k], axis[0])
                advance(at + 3 * k, cast(index, counts[k] - rounds * axis[0]), axis)
                counts[k] = rounds
            axis, rank = axis + 4, cast(index, rank - 1)
        for k in unrolled(depth):
            advance(at + 3 * k, counts[k], axis)

    def kernel(
        dst: Pointer, a: Pointer, x: Pointer,
        factors: Pointer, factor_step: int, has_factors: int, scalar: Any,
        groups: Pointer, pieces: Pointer, terms: Pointer, nests: Pointer, nest_size: int,
    ) -> None:  # fmt: skip
        mine = groups + 3 * group(0)
        shift = mine[2]
        number = mine[0] + (thread() >> shift)
        if number >= mine[1]:
            return
        piece = pieces + 4 * number
        first, end, stop = piece[0], piece[1], piece[3]
        team = cast(index, 1 << shift)
        start = cast(index, piece[2] + (thread() & (team - 1)))
        at, sums = registers(index, offsets), registers(value, depth)
        a_values, x_values = registers(a_type, depth), registers(x_type, depth)
        output = dst + terms[4 * first + 1]
        while start < stop:
            number = first
            while True:
                row = terms + 4 * number
                item, a_start, x_start = row[0], row[2], row[3]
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
