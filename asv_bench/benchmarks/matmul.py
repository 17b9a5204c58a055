"""matmul on square, thin, batched and deep shapes."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dualk import ops

from .common import DEVICES, DTYPES, WORKLOADS, Timed, assert_near
from .libraries import Call, Dualk, Library, Torch, library_named

CASES = WORKLOADS["matmul"]
_CHECKED_LINES = 12
_TOLERANCES = {"float32": 2e-6, "float16": 1e-3}
PEER_TOLERANCE = 0.01


def shapes(case: str) -> list[tuple[int, ...]]:
    """Those of a, b and the result. A case gives the shapes in memory, and permutes their axes."""
    given = CASES[case]
    a, b = (tuple(given[name][axis] for axis in _axes(case, name)) for name in "ab")
    return [a, b, np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[1:][-1:]]


def _axes(case: str, name: str) -> list[int]:
    return CASES[case].get(f"{name}_axes", [*range(len(CASES[case][name]))])


def operands(library: Library, case: str, dtype: str) -> tuple[Any, Any, Any]:
    """a, b and out."""
    a, b = (
        library.permuted(library.normal(CASES[case][name], dtype, seed), _axes(case, name))
        for seed, name in enumerate("ab")
    )
    return a, b, library.normal(shapes(case)[2], dtype, seed=2)


def checked_seconds(library: Library, call: Call, arrays: tuple, tolerance: float) -> float:
    """The call's time, if some rows and columns of its last matrix are right."""
    call()
    a, b, out = arrays
    stack = out.ndim - (a.ndim > 1) - (b.ndim > 1)
    rows, columns = (
        (slice((length - 1) % (step := -(-length // _CHECKED_LINES)), None, step),) * has_axis
        for length, has_axis in ((a.shape[-2:][0], a.ndim > 1), (b.shape[-1], b.ndim > 1))
    )
    left = library.download(a[(-1,) * (a.ndim - 2) + rows]).astype(np.float64)
    right = library.download(b[(-1,) * (b.ndim - 2) + (slice(None), *columns)])
    assert_near(library.download(out[(-1,) * stack + rows + columns]), left @ right, tolerance)
    return library.seconds(call)


def dualk_seconds(case: str, dtype: str, device: str) -> float:
    library = Dualk(device)
    a, b, out = arrays = operands(library, case, dtype)
    return checked_seconds(library, partial(ops.matmul, a, b, out=out), arrays, _TOLERANCES[dtype])


def cost_of(case: str, dtype: str) -> tuple[int, int]:
    a, _, out = every = shapes(case)
    return sum(map(math.prod, every)) * np.dtype(dtype).itemsize, 2 * math.prod(out) * a[-1]


class Matmul(Timed):
    """matmul.

    A case's name ends in tn if a is transposed, and in nt if b is. batched_heads is attention's
    scores, whose stack lies along two axes. cuBLAS runs through `torch.matmul`, with TF32 off.
    """

    op = "matmul"
    params: ClassVar = [list(CASES), DTYPES, DEVICES]
    param_names: ClassVar = ["case", "dtype", "device"]

    def measure(self, case: str, dtype: str, device: str) -> float:
        return dualk_seconds(case, dtype, device)

    def cost(self, case: str, dtype: str, _: str) -> tuple[int, int]:
        return cost_of(case, dtype)


class MatmulPeers(Matmul):
    params: ClassVar = [list(CASES), DTYPES, ["cublas", "numpy"]]
    param_names: ClassVar = ["case", "dtype", "peer"]

    def measure(self, case: str, dtype: str, peer: str) -> float:
        library, multiply = library_named(peer), np.matmul
        if isinstance(library, Torch):
            library.torch.backends.cuda.matmul.allow_tf32 = False
            multiply = library.torch.matmul
        a, b, out = arrays = operands(library, case, dtype)
        # For a vector on the left, PyTorch wants an output of one row.
        left, target = (a[None], out[None]) if a.ndim == 1 else (a, out)
        call = partial(multiply, left, b, out=target)
        return checked_seconds(library, call, arrays, PEER_TOLERANCE)
