"""multi_gemv on the shapes of real models, with beta = 1."""

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, DTYPES, WORKLOADS, Absent, Timed, assert_near
from .data import normal
from .libraries import (
    Call,
    Dualk,
    Library,
    NumPy,
    Torch,
    back_to_back,
    device_named,
    peer_module,
    seconds_per_call,
)

CASES = WORKLOADS["multi_gemv"]
_CHECKED_OUTPUTS = 16
_CHECKED_ROWS = 16


class Model:
    """The shapes of a case's items, a row for each, and its terms: one copy after another."""

    def __init__(self, name: str):
        case = CASES[name]
        matrices, outputs, rows_of_outputs = [], [], []
        for count, rows, lengths in case["outputs"]:
            for length in lengths:
                matrices += [(rows, length)] * count
                outputs += range(len(rows_of_outputs), len(rows_of_outputs) + count)
            rows_of_outputs += [rows] * count
        batch = [case["batch"]] if "batch" in case else []
        self.A, self.x, self.y = (
            np.tile(shapes, (case["copies"], 1))
            for shapes in (
                matrices,
                [(length, *batch) for _, length in matrices],
                [(rows, *batch) for rows in rows_of_outputs],
            )
        )
        outputs = np.add.outer(len(rows_of_outputs) * np.arange(case["copies"]), outputs).ravel()
        self.terms = np.column_stack([outputs, *[np.arange(len(self.A))] * 2])


def call_on(library: Dualk, case: str, dtype: str = "float32") -> partial:
    model = Model(case)
    A, x, y = (
        library.ragged(shapes, dtype, seed)
        for seed, shapes in enumerate([model.A, model.x, model.y])
    )
    return partial(ops.multi_gemv, A, x, y, terms=dualk.terms(model.terms), beta=1)


def check(case: str, call: partial, run: Call | None = None) -> None:
    """Run once, and compare the last rows of outputs from the first to the last with float64."""
    (A, x, y), terms, rows = call.args, Model(case).terms, slice(-_CHECKED_ROWS, None)
    outputs = np.unique(np.linspace(0, len(y) - 1, _CHECKED_OUTPUTS).astype(int)).tolist()
    expected = []
    for output in outputs:
        exact = y[output][rows].numpy().astype(np.float64)
        for _, matrix, vector in terms[terms[:, 0] == output].tolist():
            exact += A[matrix][rows].numpy() @ x[vector].numpy().astype(np.float64)
        expected.append(exact)
    (run or call)()
    actual = np.concatenate([y[output][rows].numpy() for output in outputs])
    assert_near(actual, np.concatenate(expected), 1e-5 if y.dtype == np.float32 else 2e-3)


class MultiGemv(Timed):
    """multi_gemv.

    cuBLAS and NumPy get one batched call for each shape, and cuSPARSE one block-diagonal
    matrix. fan_in has rows of prime lengths, and three very long sums.
    """

    op = "multi_gemv"
    params: ClassVar = [list(CASES), DTYPES, DEVICES]
    param_names: ClassVar = ["case", "dtype", "device"]

    def measure(self, case: str, dtype: str, device: str) -> float:
        library = Dualk(device)
        call = call_on(library, case, dtype)
        check(case, call)
        return library.seconds(call)

    def cost(self, case: str, dtype: str, _: str) -> tuple[int, int]:
        elements = flops = 0
        for y, factors in _stacks(case):
            elements += 2 * math.prod(y) + sum(math.prod(A) + math.prod(x) for A, x in factors)
            flops += sum(2 * math.prod(y) * x[1] for _, x in factors)
        return elements * np.dtype(dtype).itemsize, flops


class MultiGemvPeers(MultiGemv):
    params: ClassVar = [
        list(CASES),
        DTYPES,
        ["cublas", "cusparse", "nengo_ocl:gpu", "numpy", "nengo_ocl:cpu"],
    ]
    param_names: ClassVar = ["case", "dtype", "peer"]
    slow_to_prepare = True

    def measure(self, case: str, dtype: str, peer: str) -> float:
        name, _, kind = peer.partition(":")
        if name in ("cublas", "numpy"):
            return _cublas(case, dtype) if name == "cublas" else _numpy(case, dtype)
        if dtype != "float32" or "batch" in CASES[case]:
            raise Absent(f"{name} is measured in float32, without a minibatch")
        if name == "cusparse":
            return _cusparse(case)
        call, device = _nengo_ocl(case, f"opencl:{kind}"), device_named(f"opencl:{kind}")
        return seconds_per_call(back_to_back(call, device.synchronize))


def _stacks(case: str) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
    """For each kind of output, the shape of its stack, and those of A and x in each term."""
    copies, batch = CASES[case]["copies"], CASES[case].get("batch", 1)
    for count, rows, lengths in CASES[case]["outputs"]:
        count *= copies
        yield (count, rows, batch), [((count, rows, n), (count, n, batch)) for n in lengths]


def batches_of(library: Library, case: str, dtype: str) -> list[tuple[Any, Any, Any]]:
    """(y, A, x) for each call of a library that takes one shape at a time."""
    batches = []
    for shape, factors in _stacks(case):
        y = library.normal(shape, dtype, 2)
        batches += [(y, library.normal(A, dtype), library.normal(x, dtype, 1)) for A, x in factors]
    return batches


def _numpy(case: str, dtype: str) -> float:
    library = NumPy()
    batches = batches_of(library, case, dtype)
    return library.seconds(lambda: [np.add(y, A @ x, out=y) for y, A, x in batches])


def _cublas(case: str, dtype: str) -> float:
    library = Torch()
    batches = batches_of(library, case, dtype)
    return library.seconds(lambda: [y.baddbmm_(A, x) for y, A, x in batches])


def _cusparse(case: str) -> float:
    """One block-diagonal CSR matrix, with 32-bit indices. It cannot be recorded."""
    library = Torch()
    torch, columns, row_lengths, width = library.torch, [], [], 0
    for (count, rows, _), factors in _stacks(case):
        length = sum(x[1] for _, x in factors)
        block = torch.arange(width, width + count * length, dtype=torch.int32, device="cuda")
        columns.append(block.view(count, 1, length).expand(count, rows, length).flatten())
        row_lengths.append(torch.full((count * rows,), length, device="cuda"))
        width += count * length
    indices = torch.cat(columns)
    starts = torch.nn.functional.pad(torch.cat(row_lengths).cumsum(0), (1, 0)).int()
    values, x, y = (library.normal([n]) for n in (len(indices), width, len(starts) - 1))
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that CSR is in beta.
        matrix = torch.sparse_csr_tensor(starts, indices, values, (len(y), width))
    return seconds_per_call(back_to_back(lambda: y.addmv_(matrix, x), torch.cuda.synchronize))


@lru_cache(maxsize=2)
def _nengo_ocl(case: str, device: str) -> Call:
    """Kept from the rehearsal, since its planning takes many seconds."""
    nengo_ocl = peer_module("nengo_ocl", beside=device)
    queue, model = device_named(device).queue, Model(case)
    of_shape = lru_cache(normal)
    A, x, y = (
        nengo_ocl.clraggedarray.CLRaggedArray.from_arrays(
            queue, [of_shape(*shape) for shape in shapes.tolist()]
        )
        for shapes in (model.A, model.x, model.y)
    )
    outputs = model.terms[:, 0]
    factors = np.split(np.argsort(outputs, kind="stable"), np.cumsum(np.bincount(outputs))[:-1])
    table = nengo_ocl.raggedarray.RaggedArray(factors, dtype=np.int32)
    plans = nengo_ocl.clra_gemv.plan_block_gemv(queue, 1.0, A, table, x, table, 1.0, y).plans
    return lambda: [plan.enqueue() for plan in plans]
