"""Users' own functions, through `dualk.elementwise`: large arrays, many small ones, first calls."""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

import dualk

from .common import DEVICES, SMALL, Timed, assert_near, precisions
from .libraries import CuPy, Dualk, Library, Torch, library_named

SIDE = 64 if SMALL else 4096
SHAPE = (2 * SIDE, SIDE)
MANY = np.random.default_rng(0).integers(16, 1024, (20 if SMALL else 10_000, 1)).tolist()
_CHECKED_ROWS = 16
_TOLERANCES = {"float32": 1e-5, "float16": 2e-2}
_DT, _TAU, _REFRACTORY = 1e-3, 0.02, 0.002
_RATE, _DECAYS, _EPSILON = 1e-3, (0.9, 0.99), 1e-2


# Each function is written once, for the module `xp`: NumPy, CuPy or PyTorch.
def lif(xp: Any, J: Any, v: Any, rest: Any) -> Any:
    span = xp.clip(_DT - rest, 0, _DT)
    v = v - (J - v) * xp.expm1(-span / _TAU)
    fired = v > 1
    spikes = xp.where(fired, 1 / _DT, v * 0)
    return xp.where(fired, 0, v), xp.where(fired, _REFRACTORY, rest - _DT), spikes


def adam(xp: Any, grad: Any, p: Any, m: Any, v: Any) -> Any:
    m = _DECAYS[0] * m + (1 - _DECAYS[0]) * grad
    v = _DECAYS[1] * v + (1 - _DECAYS[1]) * grad * grad
    return p - _RATE * m / (xp.sqrt(v) + _EPSILON), m, v


def gelu(xp: Any, x: Any, scale: Any, bias: Any) -> Any:
    x = x * scale + bias
    return (0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x))),)


def blend(xp: Any, x: Any, y: Any) -> Any:
    return (0.25 * x + 0.75 * y,)


class _Case(NamedTuple):
    function: Callable[..., Any]
    operands: Callable[[Callable[..., Any]], list[Any]]
    """Takes a function that makes normal values of a shape; by default, of the results'."""
    updates: int = 0
    """How many of the last operands are also the first outputs."""
    passes: int = 2
    """How many arrays of the results' size are read or written."""


CASES = {
    "lif": _Case(lif, lambda new: [new(), new(), new()], updates=2, passes=6),
    "adam": _Case(adam, lambda new: [new(), new(), new(), new(positive=True)], updates=3, passes=7),
    "gelu_broadcast": _Case(gelu, lambda new: [new(), new(SHAPE[0], 1), new(SHAPE[1])]),
    "transposed": _Case(blend, lambda new: [new(), new(*SHAPE[::-1]).T], passes=3),
    "misaligned": _Case(blend, lambda new: [new(), new(SHAPE[0], SIDE + 3)[:, 3:]], passes=3),
}


def _operands(library: Library, case: str, dtype: str, items: bool = False) -> list[Any]:
    seeds = iter(range(100))

    def new(*shape: int, positive: bool = False) -> Any:
        if not items:
            values = library.normal(shape or SHAPE, dtype, next(seeds))
            return abs(values) if positive else values
        values = library.items(MANY, dtype, next(seeds))
        if isinstance(values, list):
            return [abs(each) if positive else each for each in values]
        return dualk.ops.apply(np.abs, [values]) if positive else values

    return CASES[case].operands(new)


def _check(library: Library, case: str, dtype: str, operands: list[Any], call: Any) -> None:
    """Compare the results of one call with NumPy's, at their end."""

    def end(array: Any) -> np.ndarray:
        is_many = isinstance(array, list | tuple | dualk.Ragged)
        part = array[-1] if is_many else array[-_CHECKED_ROWS:] if array.ndim > 1 else array
        return library.download(part).astype(dtype)

    expected = CASES[case].function(np, *map(end, operands))
    for actual, wanted in zip(call(), expected, strict=True):
        assert_near(end(actual), wanted.astype(float), _TOLERANCES[dtype])


def _seconds(device: str, case: str, dtype: str, items: bool = False) -> float:
    library, (function, _, updates, _) = Dualk(device), CASES[case]
    operands = _operands(library, case, dtype, items)
    call = partial(dualk.elementwise(partial(function, np)), *operands)
    out = (*operands[len(operands) - updates :], *call()[updates:])
    _check(library, case, dtype, operands, call := partial(call, out=out))
    return library.seconds(call)


class Fused(Timed):
    """A user's function on large arrays.

    The peers are `cupy.fuse`, `torch.compile`, and NumPy one ufunc at a time.
    """

    op = "apply"
    params: ClassVar = [list(CASES), precisions(*_TOLERANCES), DEVICES]
    param_names: ClassVar = ["case", "dtype", "device"]

    def measure(self, case: str, dtype: str, device: str) -> float:
        return _seconds(device, case, dtype)

    def cost(self, case: str, dtype: str, _: str) -> tuple[int, int]:
        return CASES[case].passes * math.prod(SHAPE) * np.dtype(dtype).itemsize, 0


class FusedPeers(Fused):
    params: ClassVar = [*Fused.params[:2], ["torch", "cupy", "numpy"]]
    param_names: ClassVar = ["case", "dtype", "peer"]

    def measure(self, case: str, dtype: str, peer: str) -> float:
        library, (compute, _, updates, _) = library_named(peer), CASES[case]
        operands = _operands(library, case, dtype)

        def function(xp: Any, *arrays: Any) -> Any:
            """The state is updated in place, as dualk's is."""
            results, state = compute(xp, *arrays), arrays[len(arrays) - updates :]
            for array, result in zip(state, results, strict=False):
                array[...] = result
            return results[updates:]

        if isinstance(library, Torch):
            library.torch.compiler.reset()
            fused = partial(library.torch.compile(function, dynamic=False), library.torch)
        elif isinstance(library, CuPy):
            fuse = library.cupy.fuse(kernel_name=compute.__name__)
            fused = fuse(lambda *arrays: function(library.cupy, *arrays) or None)
        else:
            fused = partial(function, np)
        call, state = partial(fused, *operands), operands[len(operands) - updates :]
        _check(library, case, dtype, operands, lambda: (*state, *(call() or ())))
        return library.seconds(call)


class FusedMany(Timed):
    """A user's function on 10,000 arrays of 16 to 1,023 elements, in float32.

    The peer is PyTorch's `_foreach` ops.
    """

    op = "apply"
    params: ClassVar = [["lif", "adam"], DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        return _seconds(device, case, "float32", items=True)

    def cost(self, case: str, _: str) -> tuple[int, int]:
        return CASES[case].passes * int(np.sum(MANY)) * 4, 0


def _foreach_lif(torch: Any, J: Any, v: Any, rest: Any) -> Any:
    """There is no `_foreach_where`, so a mask of zeros and ones chooses."""
    torch._foreach_sub_(rest, _DT)
    factor = torch._foreach_div(rest, _TAU)
    torch._foreach_clamp_min_(factor, -_DT / _TAU)
    torch._foreach_clamp_max_(factor, 0)
    torch._foreach_expm1_(factor)
    torch._foreach_addcmul_(v, torch._foreach_sub(J, v), factor, -1)
    fired = torch._foreach_sub(v, 1)
    torch._foreach_sign_(fired)
    torch._foreach_clamp_min_(fired, 0)
    torch._foreach_addcmul_(v, v, fired, -1)
    torch._foreach_addcmul_(rest, torch._foreach_sub(rest, _REFRACTORY), fired, -1)
    torch._foreach_div_(fired, _DT)
    return v, rest, fired


def _foreach_adam(torch: Any, grad: Any, p: Any, m: Any, v: Any) -> Any:
    torch._foreach_lerp_(m, grad, 1 - _DECAYS[0])
    torch._foreach_mul_(v, _DECAYS[1])
    torch._foreach_addcmul_(v, grad, grad, 1 - _DECAYS[1])
    root = torch._foreach_sqrt(v)
    torch._foreach_add_(root, _EPSILON)
    torch._foreach_addcdiv_(p, m, root, -_RATE)
    return p, m, v


class FusedManyPeers(FusedMany):
    params: ClassVar = [FusedMany.params[0], ["torch", "torch:cpu"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library: Any = library_named(peer)
        operands = _operands(library, case, "float32", items=True)
        call = partial({"lif": _foreach_lif, "adam": _foreach_adam}[case], library.torch, *operands)
        _check(library, case, "float32", operands, call)
        return library.seconds(call)


class FirstCall(Timed):
    """The first call of a new function, in a process that has compiled another."""

    op = "apply"
    params: ClassVar = [["lif"], DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        library = Dualk(device)
        operands = [library.normal([SIDE], seed=seed) for seed in range(3)]

        def first_call() -> float:
            # No cache has seen this constant.
            gain = 1 + np.random.default_rng().random()
            function = dualk.elementwise(lambda J, v, rest: lif(np, gain * J, v, rest))
            start = time.perf_counter()
            v = function(*operands)[0].numpy()
            seconds = time.perf_counter() - start
            J, *state = map(library.download, operands)
            assert_near(v, lif(np, gain * J, *state)[0].astype(float), _TOLERANCES["float32"])
            return seconds

        first_call()
        return statistics.median(first_call() for _ in range(1 if SMALL else 3))
