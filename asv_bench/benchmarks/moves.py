"""reset, copy and elementwise_inc: one array in several layouts, and many small ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

import dualk
from dualk import ops

from .common import (
    DEVICES,
    WORKLOADS,
    Timed,
    assert_near,
    device_named,
    dualk_seconds,
    eager_seconds,
    normal,
    peer_module,
    torch_on_gpu,
    torch_seconds,
)

VALUE, ALPHA = 1.5, 0.25
CASES = {
    **{f"{op} {name}": case for op in ("reset", "copy") for name, case in WORKLOADS[op].items()},
    "elementwise_inc dense": {"shape": [8192, 8192]},
    "elementwise_inc outer": {"shape": [8192, 8192], "outer": True},
    "elementwise_inc many": WORKLOADS["copy"]["many"],
}
_PERIOD = 1_000_003
"""Of the data, which is repeated on the device: far quicker than an upload."""
_CHECKED = 5
"""Indices along the first axis, at each end and in the middle."""


class Operands(NamedTuple):
    """Arrays of any library, or lists of them."""

    sources: list[Any]
    dst: Any


def operands(name: str, make: Callable[..., Any], gather: Callable[..., Any] = list) -> Operands:
    """`make(shape, seed)` gives an array of random data; `gather` a collection of NumPy's."""
    case, count = CASES[name], ["reset", "copy", "elementwise_inc"].index(name.split()[0])
    if "arrays" in case:
        shapes = [case["shapes"][index % len(case["shapes"])] for index in range(case["arrays"])]
        *sources, dst = (gather(_small_arrays(shapes, seed)) for seed in range(count + 1))
        return Operands(sources, dst)
    shape, view = case["shape"], _view(case.get("view", "[:]"))
    if "axes" in case:
        source = make(shape, 1)
        permute = getattr(source, "permute", source.transpose)
        return Operands([permute(*case["axes"])], make([shape[axis] for axis in case["axes"]], 0))
    shapes = [[shape[0], 1], shape[1:]] if case.get("outer") else [shape] * count
    sources = [make(each, seed)[view] for seed, each in enumerate(shapes, 1)]
    return Operands(sources, make(shape, 0)[view])


def _small_arrays(shapes: list[list[int]], seed: int) -> list[np.ndarray]:
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(normal(ends[-1], seed=seed), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _view(text: str) -> tuple[slice, ...]:
    parts = (part.split(":") for part in text.strip("[]").split(","))
    return tuple(slice(*(int(end) if end.strip() else None for end in part)) for part in parts)


def _on_device(device: dualk.Device, shape: list[int], seed: int) -> dualk.Array:
    size = math.prod(shape)
    repeated = dualk.empty((-(-size // _PERIOD), _PERIOD), device=device)
    ops.copy(normal(_PERIOD, seed=seed), repeated)
    return repeated.reshape(-1)[:size].reshape(shape)


def _numpy_call(name: str, sources: list[Any], dst: Any) -> None:
    if isinstance(dst, list):
        for *items, output in zip(*sources, dst, strict=True):
            _numpy_call(name, items, output)
    elif not sources:
        dst.fill(VALUE)
    elif len(sources) == 2:
        dst += ALPHA * sources[0] * sources[1]
    else:
        np.copyto(dst, np.tril(sources[0]) if "triangle" in CASES[name] else sources[0])


def _check(name: str, sources: list[Any], dst: Any, call: Callable[[], object]) -> None:
    """Downloading everything would take longer than all the timing, so some of it stands in."""
    starts = 0, len(dst) // 2, len(dst) - _CHECKED
    parts = [slice(start, start + _CHECKED) for start in starts]
    expected = [dst[part].numpy() for part in parts]
    call()
    for part, wanted in zip(parts, expected, strict=True):
        inputs = [(each[part] if _follows(each, dst) else each).numpy() for each in sources]
        if "triangle" in CASES[name]:
            wanted[...] = np.tril(inputs[0], part.start)
        else:
            _numpy_call(name, inputs, wanted)
        for got, row in zip(dst[part].numpy(), wanted, strict=True):
            assert_near(got, row, 1e-5)


def _follows(source: Any, dst: Any) -> bool:
    """Whether a source runs along the first axis of dst."""
    return isinstance(dst, dualk.Ragged) or source.ndim == dst.ndim


class Moves(Timed):
    params: ClassVar = [list(CASES), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, name: str, device_name: str) -> float:
        device = device_named(device_name)
        gather = partial(dualk.ragged, device=device)
        sources, dst = operands(name, partial(_on_device, device), gather)
        if not sources:
            call = partial(ops.reset, dst, VALUE)
        elif len(sources) == 1:
            call = partial(ops.copy, *sources, dst, triangle=CASES[name].get("triangle"))
        else:
            call = partial(ops.elementwise_inc, *sources, dst, alpha=ALPHA)
        _check(name, sources, dst, call)
        return dualk_seconds(device, call)


class Peers(Timed):
    params: ClassVar = [list(CASES), ["torch", "numpy"]]
    param_names: ClassVar = ["case", "peer"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, name: str, peer: str) -> float:
        if peer == "torch":
            return torch_seconds(_torch_call(name))
        device_named("opencl:cpu")
        peer_module("numpy")
        sources, dst = operands(name, lambda shape, seed: normal(*shape, seed=seed))
        return eager_seconds(partial(_numpy_call, name, sources, dst))


def _torch_call(name: str) -> Callable[[], object]:
    torch = torch_on_gpu()

    def gather(arrays: list[np.ndarray]) -> list[Any]:
        flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).cuda()
        parts = flat.split([array.size for array in arrays])
        # Each in memory of its own, aligned as PyTorch's vector loads want.
        return [part.view(array.shape).clone() for part, array in zip(parts, arrays, strict=True)]

    sources, dst = operands(name, lambda shape, seed: torch.randn(shape, device="cuda"), gather)
    if isinstance(dst, list):
        each = (
            torch._foreach_zero_,
            torch._foreach_copy_,
            partial(torch._foreach_addcmul_, value=ALPHA),
        )
        return partial(each[len(sources)], dst, *sources)
    if "triangle" in CASES[name]:
        return partial(torch.tril, *sources, out=dst)
    one = partial(dst.fill_, VALUE), dst.copy_, partial(dst.addcmul_, value=ALPHA)
    return partial(one[len(sources)], *sources)
