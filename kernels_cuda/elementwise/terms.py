"""What the kernels of a move share: the arithmetic, and the walk along axes."""

from collections.abc import Callable
from typing import Any

from dualk.ops.elementwise.planning.recipe import Recipe
from kernels_cuda.primitives import Pointer, cast, device_function, quotient


def term_function(recipe: Recipe) -> Callable[..., Any]:
    """`term(scale, a, x)`: what is written or added. It ignores what the move does not have."""
    value = recipe.value

    def constant(scale: Any, a: Any, x: Any) -> Any:
        return cast(value, scale)

    def converted(scale: Any, a: Any, x: Any) -> Any:
        return cast(value, a)

    def scaled(scale: Any, a: Any, x: Any) -> Any:
        return scale * cast(value, a)

    def product(scale: Any, a: Any, x: Any) -> Any:
        return scale * cast(value, a) * cast(value, x)

    forms = (constant, scaled if recipe.scaled else converted, product)
    return device_function(forms[recipe.sources])


def scale_function(recipe: Recipe) -> Callable[..., Any]:
    """`scale(scalar, factor, has_factors)`, where `factor` points to the item's own."""
    value = recipe.value

    def plain(scalar: Any, factor: Pointer, has_factors: int) -> Any:
        return scalar

    def with_factor(scalar: Any, factor: Pointer, has_factors: int) -> Any:
        return scalar * cast(value, factor[0]) if has_factors else scalar

    return device_function(with_factor if recipe.scaled else plain)


def walk_function(recipe: Recipe) -> Callable[..., Any]:
    """`walk(axes, rank, count, at_dst, at_a, at_x)` takes `count` steps through a table of axes.

    It returns how often that went all the way round, and the three offsets.
    """
    index = recipe.index_type

    def walk(axes: Pointer, rank: int, count: int, at_dst: int, at_a: int, at_x: int) -> Any:
        # The second test also keeps LLVM from unrolling a loop that seldom runs.
        while rank > 0 and count > 0:
            rounds = quotient(count, axes[0])
            position = cast(index, count - rounds * axes[0])
            at_dst = cast(index, at_dst + position * axes[1])
            at_a = cast(index, at_a + position * axes[2])
            at_x = cast(index, at_x + position * axes[3])
            count, axes, rank = rounds, axes + 4, cast(index, rank - 1)
        return count, at_dst, at_a, at_x

    return device_function(walk)
