"""The arithmetic of reduce: elements become states, which are merged and then finished."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.ops.reduction.planning.contract import Fold
from dualk.ops.reduction.problem import POSITIONS
from kernels_cuda.primitives import cast, device_function

State = tuple[Any, Any]


@cache
def lifter(fold: Fold) -> Callable[[Any, int], State]:
    """The function that gives the state of one element at a position."""
    value_type, tag_type = fold.value, fold.integer
    far, shift = fold.scaling
    large, small, up, down = _powers(fold, far, -far, shift, -shift)

    def plain(element: Any, position: int) -> State:
        return cast(value_type, element), cast(tag_type, position)

    def truth(element: Any, position: int) -> State:
        return cast(value_type, element != 0), cast(tag_type, position)

    def square(element: Any, position: int) -> State:
        value = cast(value_type, element)
        return value * value, cast(tag_type, 0)

    def scaled_square(element: Any, position: int) -> State:
        value, level = element, 0
        if abs(element) > large:
            value, level = element * down, 1
        elif abs(element) < small:
            value, level = element * up, -1
        return value * value, cast(tag_type, level)

    if fold.as_truth:
        return device_function(truth)
    return device_function(scaled_square if fold.scaled else square if fold.op == "norm" else plain)


@cache
def merger(fold: Fold, *, in_order: bool = False) -> Callable[..., State]:
    """The function that merges two states. With `in_order`, the first one's elements come first."""
    sign = -1 if fold.op in ("min", "argmin", "all") else 1
    zero, (down,) = fold.value.type(0), _powers(fold, -fold.scaling[1])

    @device_function
    def beats(a: Any, b: Any) -> bool:
        """Whether a is the more extreme. NaN beats every number, and nothing beats NaN."""
        return (not (a <= b if sign > 0 else a >= b)) & (b == b)

    @device_function
    def lowered(value: Any, levels: int) -> Any:
        return value if levels == 0 else value * down * (down if levels == 1 else zero)

    def add(a: Any, a_tag: Any, b: Any, b_tag: Any) -> State:
        return a + b, a_tag

    def multiply(a: Any, a_tag: Any, b: Any, b_tag: Any) -> State:
        return a * b, a_tag

    def add_scaled(a: Any, a_tag: Any, b: Any, b_tag: Any) -> State:
        level = max(a_tag, b_tag)
        return lowered(a, level - a_tag) + lowered(b, level - b_tag), level

    def best(a: Any, a_tag: Any, b: Any, b_tag: Any) -> State:
        return (b, b_tag) if beats(b, a) else (a, a_tag)

    def first_best(a: Any, a_tag: Any, b: Any, b_tag: Any) -> State:
        wins = beats(b, a) | ((b_tag < a_tag) & (not beats(a, b)))
        return (b, b_tag) if wins else (a, a_tag)

    if fold.op in ("sum", "mean", "norm"):
        return device_function(add_scaled if fold.scaled else add)
    if fold.op == "prod":
        return device_function(multiply)
    return device_function(first_best if fold.op in POSITIONS and not in_order else best)


@cache
def finisher(fold: Fold) -> Callable[[Any, Any, int], Any]:
    """The function that gives a result, from the state of all its terms."""
    value_type, shift = fold.value, fold.scaling[1]
    up, one, down = _powers(fold, shift, 0, -shift)

    def plain(value: Any, tag: Any, terms: int) -> Any:
        return value

    def position(value: Any, tag: Any, terms: int) -> Any:
        return tag

    def mean(value: Any, tag: Any, terms: int) -> Any:
        return value / cast(value_type, terms)

    def root(value: Any, tag: Any, terms: int) -> Any:
        return math.sqrt(value) * (up if tag > 0 else down if tag < 0 else one)

    by_op = {"argmin": position, "argmax": position, "mean": mean, "norm": root}
    return device_function(by_op.get(fold.op, plain))


def _powers(fold: Fold, *exponents: int) -> list[Any]:
    kind = np.float64 if fold.value == np.float64 else np.float32
    return [kind(2.0**exponent) for exponent in exponents]
