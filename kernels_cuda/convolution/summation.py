"""Two ways to keep a long float32 sum accurate: compensation, and subtotals.

With subtotals, a thread sets its registers aside after each chain of terms, and starts them again
from 0. The subtotals are seldom used and must take no registers, so they lie in `thread_memory`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kernels_cuda.primitives import Pointer, device_function, load, registers, store, unrolled


@device_function
def add_compensated(total: Pointer, lost: Pointer, term: float) -> None:
    """Kahan's summation. `lost` is what the last addition rounded off, and goes into the next."""
    addend = term + lost[0]
    following = total[0] + addend
    lost[0] = addend - (following - total[0])
    if not math.isfinite(following):
        lost[0] = 0
    total[0] = following


def subtotal_functions(real: np.dtype, count: int) -> tuple[Callable[..., None], ...]:
    """The device functions `save`, `set_aside` and `add_back`, for `count` sums.

    Each takes the subtotals and the sums. `save` copies the sums to the subtotals, `set_aside` adds
    them there and zeroes them, and `add_back` adds the subtotals to the sums.
    """
    width = math.gcd(count, 4)

    @device_function
    def save(subtotals: Pointer, sums: Pointer) -> None:
        for i in unrolled(count // width):
            store(subtotals + i * width, sums + i * width, width)

    @device_function
    def add_back(subtotals: Pointer, sums: Pointer) -> None:
        values = registers(real, width)
        for i in unrolled(count // width):
            load(values, subtotals + i * width, width)
            for j in unrolled(width):
                sums[i * width + j] += values[j]

    @device_function
    def set_aside(subtotals: Pointer, sums: Pointer) -> None:
        add_back(subtotals, sums)
        save(subtotals, sums)
        for i in unrolled(count):
            sums[i] = 0

    return save, set_aside, add_back
