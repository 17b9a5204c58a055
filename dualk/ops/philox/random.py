"""random: uniform or normal values that depend only on a seed, a counter and their place."""

from __future__ import annotations

import operator
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import AnyArray, Output
from dualk.arrays.layout import ArrayLayout
from dualk.dispatch import Call, Cost, Op, Stage
from dualk.dispatch.arguments import is_many
from dualk.dispatch.tuning_keys import ignored
from dualk.ops.philox.generator import random_values
from dualk.runtime.discovery import DeviceLike

_NORMAL_ERROR = 16
"""As a multiple of a pair's radius, times the accumulator's epsilon."""
_REFERENCE_CHUNK = 1 << 16


class Problem(NamedTuple):
    out: ArrayLayout
    is_normal: bool
    counter: np.dtype | None
    """Its dtype, if it is read on the device."""


def random(
    out: Output,
    distribution: Literal["uniform", "normal"] = "uniform",
    *,
    seed: SupportsIndex = 0,
    counter: SupportsIndex | AnyArray = 0,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Output:
    """Fill an array with random numbers from Philox4x32-10, which has no state.

    A value depends only on `seed`, `counter`, the dtype and its place in C order.

    Parameters
    ----------
    out : array
        Of a floating-point dtype, and any strides. It is written in place, and returned.
    distribution : {"uniform", "normal"}, default "uniform"
        Uniform in [0, 1), with the same bits on every device; or of mean 0 and variance 1.
    seed : int, default 0
        From 0 to 2^64 - 1.
    counter : int or 0-d integer array, default 0
        Each of its 2^64 values gives other numbers. An array on the device is read at each replay.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Examples
    --------
    >>> ops.random(np.empty(3, "f2"), seed=0)
    array([0.399 , 0.8804, 0.7354], dtype=float16)
    """
    RANDOM.run(out, distribution, seed, counter, device, variant)
    return out


def prepare(stage: Stage, out: Any, distribution: Any, seed: Any, counter: Any) -> Call:
    if not (isinstance(distribution, str) and distribution in ("uniform", "normal")):
        raise ValueError(f'distribution must be "uniform" or "normal", not {distribution!r}')
    if is_many(out):
        raise TypeError("out must be one array; fill a whole buffer, and use views of it")
    seed = _as_uint64("seed", seed, lowest=0)
    if not isinstance(counter, Array):
        counter = _as_uint64("counter", counter, lowest=-(2**63))
    elif counter.ndim or counter.dtype not in dtypes.INTEGERS:
        raise TypeError(
            f"counter must be one integer, not {counter.dtype} of shape {counter.shape}"
        )
    out = stage.output("out", out, is_read=False)
    dtypes.common_float({"out": out})
    is_normal = distribution == "normal"
    problem = Problem(out.layout, is_normal, counter.dtype if isinstance(counter, Array) else None)
    counter = stage.clear_of(counter, out)
    arguments = {"out": out, "is_normal": is_normal, "seed": seed, "counter": counter}
    return Call(problem if out.size else None, arguments, out)


def _as_uint64(name: str, value: Any, lowest: int) -> np.uint64:
    """An integer of 64 bits. A negative one counts from 2^64."""
    try:
        if isinstance(value, Array):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not lowest <= number < 2**64:
        raise ValueError(f"{name} is {number}; it must be from {lowest} to 2^64 - 1")
    return np.uint64(number % 2**64)


def reference(out: np.ndarray, is_normal: bool, seed: Any, counter: Any) -> None:
    stream = is_normal, int(seed), int(counter) % 2**64
    for start in range(0, out.size, _REFERENCE_CHUNK):
        places = range(start, min(start + _REFERENCE_CHUNK, out.size))
        out.flat[places.start : places.stop], _ = random_values(places, out.dtype, *stream)


def tolerance(out: np.ndarray, is_normal: bool, seed: Any, counter: Any) -> list[Any]:
    if not is_normal:
        return [None]
    exact, radii = random_values(range(out.size), out.dtype, True, int(seed), int(counter) % 2**64)
    error = _NORMAL_ERROR * np.finfo(dtypes.accumulator(out.dtype)).eps * radii
    return [(error + np.spacing(abs(exact).astype(out.dtype))).reshape(out.shape)]


def cost(problem: Problem) -> Cost:
    return Cost(problem.out.size * problem.out.dtype.itemsize, 0)


RANDOM = Op(
    random,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tolerance=tolerance,
    tuning_key={"seed": ignored, "counter": ignored},
)
