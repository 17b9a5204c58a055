"""What the elementwise kernels share: the arithmetic of a term, and the walk along axes."""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.config import Axis, KernelConfig
from kernels_cuda.primitives import Pointer, cast, device_function, quotient, record

AXIS_SIZE = len(Axis._fields)


def term_function(config: KernelConfig) -> Callable[..., Any]:
    """The function `term(scale, a, x)`: what is written or added. It ignores absent operands."""
    value = config.value

    def constant(scale: Any, a: Any, x: Any) -> Any:
        return cast(value, scale)

    def converted(scale: Any, a: Any, x: Any) -> Any:
        return cast(value, a)

    def scaled(scale: Any, a: Any, x: Any) -> Any:
        return scale * cast(value, a)

    def product(scale: Any, a: Any, x: Any) -> Any:
        return scale * cast(value, a) * cast(value, x)

    forms = (constant, scaled if config.scaled else converted, product)
    return device_function(forms[config.sources])


def scale_function(config: KernelConfig) -> Callable[..., Any]:
    """The function `scale(scalar, factor, has_factors)`, where `factor` is the item's own."""
    value = config.value

    def plain(scalar: Any, factor: Pointer, has_factors: int) -> Any:
        return scalar

    def with_factor(scalar: Any, factor: Pointer, has_factors: int) -> Any:
        return scalar * cast(value, factor[0]) if has_factors else scalar

    return device_function(with_factor if config.scaled else plain)


def walk_function(config: KernelConfig) -> Callable[..., Any]:
    """The function `walk(axes, rank, count, at_dst, at_a, at_x)`, for a table of `Axis` records.

    It takes `count` steps, and returns how often that went all the way round, and the offsets.
    """
    index = config.index_type

    def walk(axes: Pointer, rank: int, count: int, at_dst: int, at_a: int, at_x: int) -> Any:
        # The second test also keeps LLVM from unrolling a loop that seldom runs.
        while rank > 0 and count > 0:
            axis = record(Axis, axes)
            rounds = quotient(count, axis.length)
            position = cast(index, count - rounds * axis.length)
            at_dst = cast(index, at_dst + position * axis.dst)
            at_a = cast(index, at_a + position * axis.a)
            at_x = cast(index, at_x + position * axis.x)
            count, axes, rank = rounds, axes + AXIS_SIZE, cast(index, rank - 1)
        return count, at_dst, at_a, at_x

    return device_function(walk)
