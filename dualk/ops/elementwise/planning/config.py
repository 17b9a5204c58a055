"""What an elementwise kernel is compiled for, and the arguments that all of them begin with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout
from dualk.dispatch.plans import Argument, Null, Operand, Scalar
from dualk.ops.elementwise.problem import SOURCES, Problem

OPERANDS = 3
"""Every kernel tracks an offset in dst, a and x.

For a triangle, x has no memory: its offset is a level, and elements above level 0 become 0.
"""


class Axis(NamedTuple):
    """The record of one loop: its length, and its stride in each operand."""

    length: int
    dst: int = 0
    a: int = 0
    x: int = 0

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.dst, self.a, self.x


class KernelConfig(NamedTuple):
    """The constants of an elementwise kernel. The first three are its operands' element types."""

    dst: np.dtype
    a: np.dtype
    x: np.dtype
    value: np.dtype
    """What terms and their sums are held in."""
    index_type: np.dtype
    sources: int
    inc: bool
    scaled: bool
    masked: bool
    """Whether only a triangle of the source is kept."""
    threads: int
    width: int = 1
    """Elements in a vector."""
    depth: int = 1
    """Vectors that a thread has in flight."""
    column_shift: int = 0
    row_shift: int = 0
    """The logarithms of a tile's sides."""
    late: bool = False
    """Whether a tile holds a alone, because x lies as dst does and so is read after it."""
    pick_width: int = 0
    """How many fields a `Pick` has; 0 without indices."""
    pick_type: np.dtype | None = None
    """The integers of those fields."""

    @property
    def stored(self) -> tuple[np.dtype, np.dtype, np.dtype]:
        return self.dst, self.a, self.x

    @property
    def scalar(self) -> np.dtype:
        return self.value if self.value.kind == "f" else dtypes.bits(self.value)

    @classmethod
    def of(cls, problem: Problem, index: np.dtype, threads: int) -> KernelConfig:
        dst, *sources = problem.dtypes
        is_untouched = not problem.inc and all(source == dst for source in sources)
        # Unsigned integers keep a NaN's bits, wrap around, and let dtypes share a kernel.
        if is_untouched or (dst.kind in "iu" and all(source.kind in "biu" for source in sources)):
            sources = [dtypes.bits(dst) if each == dst else each for each in sources]
            dst = dtypes.bits(dst)
        a, x = [*sources, dst, dst][:2]
        # An integer that a float32 would round is out of float16's range anyway.
        is_wide = a == np.float64 or (dst == dtypes.BFLOAT16 and a.kind in "iu" and a.itemsize > 2)
        rounds_twice = dst in dtypes.NARROW_FLOATS and is_wide and not problem.inc
        return cls(
            dst=dst,
            a=a,
            x=x,
            value=a if rounds_twice else dtypes.accumulator(dst),
            index_type=index,
            sources=len(sources),
            inc=problem.inc,
            scaled=problem.scaled,
            masked=problem.triangle is not None,
            threads=threads,
        )


KernelFor = Callable[[str, KernelConfig], Any]
"""Gives a back end's kernel, from its name and its config."""


def leading_arguments(
    problem: Problem, config: KernelConfig, buffers: Sequence[int] = (0, 0, 0)
) -> list[Argument]:
    """The arguments dst, a, x, factors, factor_step, has_factors and scalar.

    A pointer to an array is moved back by its misalignment, so that offsets show theirs.
    """
    pointers: list[Argument] = [Null(dtype) for dtype in config.stored]
    for operand, layout in enumerate((problem.dst, *problem.sources)):
        name, dtype = ("dst", *SOURCES)[operand], config.stored[operand]
        misalignment = layout.misalignment if isinstance(layout, ArrayLayout) else 0
        pointers[operand] = Operand(name, dtype, buffers[operand], -misalignment * dtype.itemsize)
    factors = problem.factors
    return [
        *pointers,
        Null(config.dst) if factors is None else Operand("factors", config.dst),
        np.int64(0 if factors is None else sum(factors.strides)),
        np.int32(factors is not None),
        Scalar("scalar" if config.value.kind == "f" else "bits", config.scalar),
    ]
