"""A Fourier transform of fixed length, as a list of multiply-adds for a kernel to run in registers.

The list comes from running a fast transform on symbols. A symbol carries a scale that is not yet
applied, so each turn by a root of unity is folded into the addition that follows it.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple


class MultiplyAdd(NamedTuple):
    """A step of a program, which appends `values[base] + factor * values[other]`."""

    base: int
    factor: float
    other: int


class Symbol(NamedTuple):
    """A real number in the making: `scale * values[place]`."""

    place: int
    scale: float

    def times(self, factor: float) -> Symbol:
        return Symbol(self.place, self.scale * factor)


class Program(NamedTuple):
    """A transform as straight-line code on a growing list of values.

    The values start as the real components, then the imaginary ones, and so do its results.
    """

    steps: tuple[MultiplyAdd, ...]
    results: tuple[Symbol, ...]


Complex = tuple[Symbol, Symbol]


@cache
def fourier_program(size: int) -> Program:
    """The program of the complex transform of `size` points."""
    writer = _Writer(inputs=2 * size)
    line = writer.transform([(Symbol(i, 1.0), Symbol(size + i, 1.0)) for i in range(size)])
    return Program(tuple(writer.steps), tuple(value[part] for part in (0, 1) for value in line))


class _Writer:
    """A fast Fourier transform that runs on symbols, and writes down its steps."""

    def __init__(self, inputs: int):
        self.inputs = inputs
        self.steps: list[MultiplyAdd] = []

    def add(self, *terms: Symbol) -> Symbol:
        """The sum of some symbols."""
        # The largest scale stays outside, so that no factor is above 1.
        total, *rest = sorted(terms, key=lambda term: -abs(term.scale))
        for term in (term for term in rest if abs(term.scale) > 1e-9):
            self.steps.append(MultiplyAdd(total.place, term.scale / total.scale, term.place))
            total = Symbol(self.inputs + len(self.steps) - 1, total.scale)
        return total

    def combine(self, *terms: tuple[float, Complex]) -> Complex:
        """The sum of some complex symbols, each times a real factor."""
        re, im = (self.add(*(z[part].times(c) for c, z in terms)) for part in (0, 1))
        return re, im

    def transform(self, line: list[Complex]) -> list[Complex]:
        """The transform of a line, by Cooley and Tukey's recursion on its least prime factor."""
        size = len(line)
        radix = next(factor for factor in range(2, size + 1) if size % factor == 0)
        if radix == size:
            return self._directly(line)
        rest = size // radix
        inner = [self.transform(line[first::radix]) for first in range(radix)]
        outer = [
            self._directly([self._turned(each[k], j * k / size) for j, each in enumerate(inner)])
            for k in range(rest)
        ]
        return [outer[k % rest][k // rest] for k in range(size)]

    def _turned(self, z: Complex, turns: float) -> Complex:
        """`z` times `exp(-2πi * turns)`."""
        angle = 2 * math.pi * turns
        return self.combine((math.cos(angle), z), (math.sin(angle), _over_i(z)))

    def _directly(self, line: list[Complex]) -> list[Complex]:
        """The transform of a prime length. Mirrored inputs and outputs share their products."""
        size, first = len(line), (1.0, line[0])
        if size == 2:
            return [self.combine(first, (sign, line[1])) for sign in (1, -1)]
        pairs = range(1, size // 2 + 1)
        sums = {j: self.combine((1, line[j]), (1, line[-j])) for j in pairs}
        gaps = {j: _over_i(self.combine((1, line[j]), (-1, line[-j]))) for j in pairs}
        result = [self.combine(first, *((1, z) for z in sums.values()))] * size
        for k in pairs:
            angle = 2 * math.pi * k / size
            even = self.combine(first, *((math.cos(j * angle), z) for j, z in sums.items()))
            odd = self.combine(*((math.sin(j * angle), z) for j, z in gaps.items()))
            result[k], result[-k] = (self.combine((1, even), (sign, odd)) for sign in (1, -1))
        return result


def _over_i(z: Complex) -> Complex:
    return z[1], z[0].times(-1)
