"""What every correlation ends with."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.dtypes import accumulator
from kernels_cuda.primitives import Pointer, inline


def finisher(dtype: np.dtype, activation: str | None) -> Callable[..., None]:
    """`finish(target, total, alpha, beta, bias)`. A NaN passes through each activation."""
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
    activate = inline(activations[activation])

    @inline
    def finish(target: Pointer, total: Any, alpha: Any, beta: Any, bias: Any) -> None:
        value = alpha * total + bias
        if beta != zero:
            value += beta * target[0]
        target[0] = activate(value)

    return finish
