"""reset, copy and elementwise_inc: one array in several layouts, and many small ones."""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualk import ops

from .common import DEVICES, DTYPES, WORKLOADS, Timed, assert_near
from .libraries import Call, Dualk, Library, Torch, library_named

VALUE, ALPHA = 1.5, 0.25
_SOURCES = {"reset": 0, "copy": 1, "elementwise_inc": 2}
_PEERS = ["torch", "numpy", "torch:cpu"]


class Move(NamedTuple):
    """A case's operands: arrays of any library, or collections of them."""

    sources: list[Any]
    dst: Any
    triangle: str | None
    many: bool


def operands(library: Library, op: str, name: str, dtype: str = "float32") -> Move:
    case, seeds = WORKLOADS[op][name], range(_SOURCES[op] + 1)
    if "arrays" in case:
        dst, *sources = (library.items(_item_shapes(case), dtype, seed) for seed in seeds)
    elif "axes" in case:
        sources = [library.permuted(library.normal(case["shape"], dtype, 1), case["axes"])]
        dst = library.normal(sources[0].shape, dtype)
    else:
        dst, *sources = (
            library.normal(shape, dtype, seed)[_view(case)]
            for seed, shape in zip(seeds, _shapes(case), strict=False)
        )
    return Move(sources, dst, case.get("triangle"), "arrays" in case)


def _item_shapes(case: dict[str, Any]) -> list[list[int]]:
    return [case["shapes"][index % len(case["shapes"])] for index in range(case["arrays"])]


def _shapes(case: dict[str, Any]) -> list[list[int]]:
    """Of the destination, and of up to two sources."""
    shape = case["shape"]
    return [shape, [shape[0], 1], shape[1:]] if case.get("outer") else [shape] * 3


def _view(case: dict[str, Any]) -> tuple[slice, ...]:
    parts = (part.split(":") for part in case.get("view", "[:]").strip("[]").split(","))
    return tuple(slice(*(int(end) if end.strip() else None for end in part)) for part in parts)


def dualk_call(move: Move) -> partial:
    if not move.sources:
        return partial(ops.reset, move.dst, VALUE)
    if len(move.sources) == 1:
        return partial(ops.copy, *move.sources, move.dst, triangle=move.triangle)
    return partial(ops.elementwise_inc, *move.sources, move.dst, alpha=ALPHA)


def _torch_call(torch: Any, move: Move) -> Call:
    sources, dst, triangle, many = move
    if many:
        zero, copy, add = torch._foreach_zero_, torch._foreach_copy_, torch._foreach_addcmul_
        return partial((zero, copy, partial(add, value=ALPHA))[len(sources)], dst, *sources)
    if triangle:
        return partial(torch.tril, *sources, out=dst)
    calls = partial(dst.fill_, VALUE), dst.copy_, partial(dst.addcmul_, value=ALPHA)
    return partial(calls[len(sources)], *sources)


def _in_numpy(sources: list[Any], dst: Any, triangle: str | None, many: bool) -> None:
    if many:
        for *items, output in zip(*sources, dst, strict=True):
            _in_numpy(items, output, triangle, many=False)
    elif not sources:
        dst.fill(VALUE)
    elif len(sources) == 2:
        dst += ALPHA * sources[0] * sources[1]
    else:
        np.copyto(dst, np.tril(sources[0]) if triangle else sources[0])


def check(move: Move, call: Call) -> None:
    """Run once, and compare rows or items at each end and in the middle with NumPy."""
    sources, dst, triangle, many = move
    indices, expected = (0, 1, len(dst) // 2, len(dst) - 2, len(dst) - 1), []
    for index in indices:
        row = dst[index].numpy().astype(np.float64)
        inputs = [each[index] if many or each.ndim == dst.ndim else each for each in sources]
        _in_numpy([each.numpy() for each in inputs], row, None, many=False)
        expected.append((np.tril(row[None], index) if triangle else row).ravel())
    call()
    actual = np.concatenate([dst[index].numpy().ravel() for index in indices])
    assert_near(actual, np.concatenate(expected), 1e-6 if dst.dtype == np.float32 else 1e-3)


def cost_of(op: str, name: str, dtype: str = "float32") -> tuple[int, int]:
    case = WORKLOADS[op][name]
    if "arrays" in case:
        sizes = [sum(map(math.prod, _item_shapes(case)))] * 3
    else:
        sizes = [np.broadcast_to(0, shape)[_view(case)].size for shape in _shapes(case)]
    written, read = sizes[0], sum(sizes[1 : _SOURCES[op] + 1])
    if "triangle" in case:
        read //= 2
    adds = op == "elementwise_inc"
    return (written * (1 + adds) + read) * np.dtype(dtype).itemsize, 3 * written * adds


class _Moves(Timed):
    param_names: ClassVar = ["case", "dtype", "device"]

    def measure(self, case: str, dtype: str, name: str) -> float:
        library = library_named(name)
        move = operands(library, self.op, case, dtype)
        if isinstance(library, Dualk):
            check(move, dualk_call(move))
            return library.seconds(dualk_call(move))
        if isinstance(library, Torch):
            return library.seconds(_torch_call(library.torch, move))
        return library.seconds(partial(_in_numpy, *move))

    def cost(self, case: str, dtype: str, _: str) -> tuple[int, int]:
        return cost_of(self.op, case, dtype)


class Reset(_Moves):
    """reset.

    `many` has 10,000 small arrays, which PyTorch takes with `_foreach`.
    """

    op = "reset"
    params: ClassVar = [list(WORKLOADS[op]), DTYPES, DEVICES]


class Copy(_Moves):
    """copy.

    `lower` counts half of its source.
    """

    op = "copy"
    params: ClassVar = [list(WORKLOADS[op]), DTYPES, DEVICES]


class ElementwiseInc(_Moves):
    """elementwise_inc."""

    op = "elementwise_inc"
    params: ClassVar = [list(WORKLOADS[op]), DTYPES, DEVICES]


class ResetPeers(Reset):
    params: ClassVar = [*Reset.params[:2], _PEERS]
    param_names: ClassVar = ["case", "dtype", "peer"]


class CopyPeers(Copy):
    params: ClassVar = [*Copy.params[:2], _PEERS]
    param_names: ClassVar = ["case", "dtype", "peer"]


class ElementwiseIncPeers(ElementwiseInc):
    params: ClassVar = [*ElementwiseInc.params[:2], _PEERS]
    param_names: ClassVar = ["case", "dtype", "peer"]
