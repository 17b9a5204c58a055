"""The general reduction: of a fused function's values, and of many arrays at once."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, SMALL, Timed, assert_near
from .data import normal
from .libraries import CuPy, Dualk, Library, Torch, library_named

_SIDE = 64 if SMALL else 8192
_SQUARE, _NARROW = (_SIDE, _SIDE), (_SIDE**2 // 64, 64)
_TOLERANCE = 1e-4


def product(a: Any, b: Any) -> Any:
    return a * b


def squared_difference(a: Any, b: Any) -> Any:
    return (a - b) * (a - b)


CASES = {
    # the function, its operands' shapes, the axis
    "dot": (product, (_SQUARE, _SQUARE), None),
    "distance": (squared_difference, (_SQUARE, _SQUARE), None),
    "row_dots": (product, (_SQUARE, _SQUARE), 1),
    "column_dots": (product, (_SQUARE, _SQUARE), 0),
    "distances_to_a_point": (squared_difference, (_NARROW, _NARROW[1:]), 1),
}

_COUNT = 20 if SMALL else 10_000
LENGTHS = {
    "short": np.random.default_rng(0).integers(16, 1024, _COUNT),
    "uneven": np.geomspace(1, 10 * _COUNT, _COUNT).astype(int),
}


class FusedReduce(Timed):
    """The sum of a function of two float32 arrays.

    The peers are `cupy.fuse`, `torch.compile`, and NumPy one ufunc at a time.
    """

    op = "apply_reduce"
    params: ClassVar = [list(CASES), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, name: str) -> float:
        library, (function, shapes, axis) = library_named(name), CASES[case]
        operands = [library.normal(shape, seed=seed) for seed, shape in enumerate(shapes)]
        call = self.call_on(library, case, operands)
        terms = function(*(normal(*shape, seed=seed) for seed, shape in enumerate(shapes)))
        assert_near(library.download(call()), terms.sum(axis, np.float64), _TOLERANCE)
        return library.seconds(call)

    def call_on(self, library: Library, case: str, operands: list[Any]) -> partial:
        function, _, axis = CASES[case]
        call = partial(dualk.elementwise(function).reduce, *operands, axis=axis)
        return partial(call, out=call())

    def cost(self, case: str, _: str) -> tuple[int, int]:
        _, shapes, axis = CASES[case]
        outputs = 1 if axis is None else shapes[0][1 - axis]
        return 4 * (sum(map(math.prod, shapes)) + outputs), 2 * math.prod(shapes[0])


class FusedReducePeers(FusedReduce):
    params: ClassVar = [list(CASES), ["torch", "cupy", "numpy"]]
    param_names: ClassVar = ["case", "peer"]

    def call_on(self, library: Library, case: str, operands: list[Any]) -> partial:
        function, _, axis = CASES[case]

        def summed(a: Any, b: Any) -> Any:
            return function(a, b).sum(axis)

        if isinstance(library, Torch):
            return partial(library.torch.compile(summed, dynamic=False), *operands)
        return partial(
            library.cupy.fuse(summed) if isinstance(library, CuPy) else summed, *operands
        )


class ReduceMany(Timed):
    """The norm of each of 10,000 float32 arrays: of 16 to 1,023 elements, or of 1 to 100,000.

    The peer is PyTorch's `_foreach_norm`.
    """

    op = "apply_reduce"
    params: ClassVar = [list(LENGTHS), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, name: str) -> float:
        library, lengths = library_named(name), LENGTHS[case]
        items = library.items(lengths[:, None].tolist(), "float32", 0)
        if isinstance(library, Dualk):
            norms = dualk.empty(len(lengths), device=library.device)
            call = partial(ops.reduce, items, "norm", out=norms)
        else:
            call = partial(library.torch._foreach_norm, items)
        squares = normal(lengths.sum()).astype(np.float64) ** 2
        expected = np.sqrt(np.add.reduceat(squares, np.cumsum(lengths) - lengths))
        found = call()
        assert_near([library.download(found[n]) for n in (0, -1)], expected[[0, -1]], _TOLERANCE)
        return library.seconds(call)

    def cost(self, case: str, _: str) -> tuple[int, int]:
        return 4 * int((LENGTHS[case] + 1).sum()), 2 * int(LENGTHS[case].sum())


class ReduceManyPeers(ReduceMany):
    params: ClassVar = [list(LENGTHS), ["torch", "torch:cpu"]]
    param_names: ClassVar = ["case", "peer"]
