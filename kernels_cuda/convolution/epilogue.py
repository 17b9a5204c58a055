"""The end of every correlation: `out = activation(alpha * sum + beta * out + bias)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from kernels_cuda.primitives import Pointer, device_function, inline, is_null, pinned, unrolled


class Factors(NamedTuple):
    """The epilogue's alpha and beta. Each is its value, times what it points at if anything."""

    alpha_at: Pointer
    beta_at: Pointer
    alpha: float
    beta: float


@device_function
def alpha_and_beta(factors: Factors) -> tuple[float, float]:
    """The values of the two factors."""
    alpha = factors.alpha if is_null(factors.alpha_at) else factors.alpha * factors.alpha_at[0]
    beta = factors.beta if is_null(factors.beta_at) else factors.beta * factors.beta_at[0]
    return alpha, beta


def activator(dtype: np.dtype, activation: str | None) -> Callable[[Any], Any]:
    """The activation as a device function. A NaN passes through each."""
    zero, one = map(accumulator(dtype).type, (0, 1))

    def sigmoid(z: Any) -> Any:
        small = math.exp(-abs(z))
        return (small if z < zero else one) / (one + small)

    activations: dict[str | None, Callable[[Any], Any]] = {
        None: lambda z: z,
        "relu": lambda z: zero if z < zero else z,
        "tanh": lambda z: math.tanh(z),
        "sigmoid": sigmoid,
    }
    return inline(activations[activation])


def finisher(dtype: np.dtype, activation: str | None) -> Callable[..., None]:
    """A device function that applies the epilogue to one sum, and stores it."""
    activate, zero = activator(dtype, activation), accumulator(dtype).type(0)

    @inline
    def finish(target: Pointer, total: Any, alpha: Any, beta: Any, bias: Any) -> None:
        value = alpha * total + bias
        if beta != zero:
            value += beta * target[0]
        target[0] = activate(value)

    return finish


def column_finisher(dtype: np.dtype, activation: str | None, length: int) -> Callable[..., None]:
    """A device function that finishes the first `count` of `length` sums, `step` apart."""
    activate, zero = activator(dtype, activation), accumulator(dtype).type(0)

    @inline
    def finish(
        target: Pointer, step: int, sums: Pointer, count: int, alpha: Any, beta: Any, bias: Any
    ) -> None:
        for i in unrolled(length):
            sums[i] = alpha * sums[i] + bias
        if beta != zero:
            old = pinned(target)
            for i in unrolled(length):
                if i < count:
                    sums[i] += beta * old[0]
                old = pinned(old + step)
        for i in unrolled(length):
            if i < count:
                target[0] = activate(sums[i])
            target = pinned(target + step)

    return finish
