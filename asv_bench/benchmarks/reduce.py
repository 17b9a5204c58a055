"""reduce: sum and argmax over every kind of axis."""

import math
from functools import cache, lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from dualk import ops

from .common import DEVICES, WORKLOADS, Absent, Timed, assert_near, precisions
from .data import normal
from .libraries import Dualk, Library, library_named

CASES = WORKLOADS["reduce"]
REDUCTIONS = ["sum", "argmax"]
_SUM_TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "int8": 0}
_PEAK_SPACING = 99_991
_CHECKED_OUTPUTS = 40


def _axis(case: str, reduction: str) -> Any:
    axes = CASES[case]["axis"]
    if axes is None or len(axes) == 1:
        return axes and axes[0]
    if reduction == "argmax":
        raise Absent("argmax takes one axis")
    return tuple(axes)


def _peaks(case: str, dtype: str) -> np.ndarray:
    """These break up the ties of the data's period."""
    count = -(-math.prod(CASES[case]["shape"]) // _PEAK_SPACING)
    return (6 + np.random.default_rng(0).random(count)).astype(dtype)


def _data(library: Library, case: str, dtype: str) -> Any:
    x = library.normal(CASES[case]["shape"], dtype)
    x.reshape(-1)[::_PEAK_SPACING] = library.upload(_peaks(case, dtype))
    return x


@lru_cache(maxsize=1)
def _host_data(case: str, dtype: str) -> np.ndarray:
    x = normal(*CASES[case]["shape"], dtype=dtype)
    x.reshape(-1)[::_PEAK_SPACING] = _peaks(case, dtype)
    return x


@cache
def _expected(case: str, reduction: str, dtype: str) -> dict[tuple[int, ...], float]:
    """Outputs from the first to the last, by their index."""
    x, axes = _host_data(case, dtype), CASES[case]["axis"]
    axes = range(x.ndim) if axes is None else axes
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[: -len(axes)]
    # Strided terms are slow to read, so fewer outputs are checked where each has many.
    count = 2 if math.prod(shape) < _CHECKED_OUTPUTS else _CHECKED_OUTPUTS
    numbers = np.unique(np.linspace(0, math.prod(shape) - 1, count).astype(int))
    places = [tuple(map(int, np.unravel_index(number, shape))) for number in numbers]
    if reduction == "sum":
        return {place: x[place].sum(dtype=np.float64) for place in places}
    return {place: x[place].astype(np.float32, copy=False).argmax() for place in places}


def call_on(library: Dualk, case: str, reduction: str = "sum", dtype: str = "float32") -> partial:
    axis = _axis(case, reduction)
    call = partial(ops.reduce, _data(library, case, dtype), reduction, axis)
    return partial(call, out=call())


def _check(library: Library, result: Any, case: str, reduction: str, dtype: str) -> None:
    expected = _expected(case, reduction, dtype)
    actual = np.array([library.download(result[(*place, ...)]) for place in expected])
    tolerance = _SUM_TOLERANCES[dtype] if reduction == "sum" else 0
    # One more, so that an index of 0 has a relative error.
    assert_near(np.append(actual, 1), np.append(list(expected.values()), 1), tolerance)


class Reduce(Timed):
    """reduce."""

    op = "reduce"
    params: ClassVar = [list(CASES), precisions(*_SUM_TOLERANCES), REDUCTIONS, DEVICES]
    param_names: ClassVar = ["case", "dtype", "reduction", "device"]

    def measure(self, case: str, dtype: str, reduction: str, device: str) -> float:
        library = Dualk(device)
        call = call_on(library, case, reduction, dtype)
        _check(library, call(), case, reduction, dtype)
        return library.seconds(call)

    def cost(self, case: str, dtype: str, reduction: str, _: str) -> tuple[int, int]:
        shape, axes = CASES[case]["shape"], CASES[case]["axis"]
        outputs = 1 if axes is None else int(np.delete(shape, axes).prod())
        size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
        return size * itemsize + outputs * (
            8 if reduction == "argmax" or dtype == "int8" else itemsize
        ), size


class ReducePeers(Reduce):
    params: ClassVar = [*Reduce.params[:3], ["torch", "cupy", "numpy", "torch:cpu"]]
    param_names: ClassVar = ["case", "dtype", "reduction", "peer"]

    def measure(self, case: str, dtype: str, reduction: str, peer: str) -> float:
        library, axis = library_named(peer), _axis(case, reduction)
        call = partial(getattr(_data(library, case, dtype), reduction), axis)
        # NumPy adds the rows of a matrix one by one, and strays too far for the check.
        if peer != "numpy":
            try:
                _check(library, call(), case, reduction, dtype)
            except ArithmeticError as error:  # CuPy adds some float16 sums in float16.
                raise Absent(f"{peer}'s result is wrong: {error}") from None
        return library.seconds(call)
