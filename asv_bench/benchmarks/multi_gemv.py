"""multi_gemv on the shapes of real models, with beta = 1."""

from typing import Any, ClassVar

import numpy as np

from dualk import ops

from .common import (
    DEVICES,
    Absent,
    Timed,
    device_named,
    dualk_seconds,
    eager_seconds,
    peer_module,
    torch_on_gpu,
    torch_seconds,
)
from .gemv_models import CASES, MINIBATCH, Model, model


class MultiGemv(Timed):
    params: ClassVar = [[*CASES, MINIBATCH], DEVICES]
    param_names: ClassVar = ["case", "device"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, device_name: str) -> float:
        device = device_named(device_name)
        arguments = model(case).on(device)
        model(case).check(ops.multi_gemv(**arguments))
        return dualk_seconds(device, lambda: ops.multi_gemv(**arguments))


class MultiGemvPeers(Timed):
    params: ClassVar = [
        [*CASES, MINIBATCH],
        ["cublas", "cusparse", "nengo_ocl:gpu", "nengo_ocl:cpu", "numpy"],
    ]
    param_names: ClassVar = ["case", "peer"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, peer: str) -> float:
        if case == MINIBATCH and peer not in ("cublas", "numpy"):
            raise Absent(f"{peer} is not measured on a minibatch")
        if peer.startswith("nengo_ocl"):
            return _nengo_ocl(case, peer.replace("nengo_ocl", "opencl"))
        return {"cublas": _cublas, "cusparse": _cusparse, "numpy": _numpy}[peer](case)


def _by_shape(operands: Model, convert: Any) -> list[tuple[Any, Any, Any]]:
    """(y, A, x) as stacks of matrices, for each term of each kind of output."""

    def as_matrices(stack: np.ndarray) -> Any:
        return convert(stack.reshape(*stack.shape[:2], -1))

    batches = []
    for kind in operands.kinds:
        y = as_matrices(kind.y)
        batches += [(y, convert(A), as_matrices(x)) for A, x in zip(kind.A, kind.x, strict=True)]
    return batches


def _numpy(case: str) -> float:
    peer_module("numpy")
    device_named("opencl:cpu")
    batches = _by_shape(model(case), np.copy)

    def call() -> None:
        for y, A, x in batches:
            y += A @ x

    return eager_seconds(call)


def _cublas(case: str) -> float:
    """One batched call for each shape."""
    torch = torch_on_gpu()
    batches = _by_shape(model(case), lambda stack: torch.from_numpy(stack).cuda())

    def call() -> None:
        for y, A, x in batches:
            y.baddbmm_(A, x)

    return torch_seconds(call)


def _cusparse(case: str) -> float:
    """One block-diagonal CSR matrix, with 32-bit indices."""
    torch = torch_on_gpu()
    columns, row_lengths, width = [], [], 0
    for kind in model(case).kinds:
        (count, rows), length = kind.y.shape, sum(x.shape[1] for x in kind.x)
        block = torch.arange(width, width + count * length, dtype=torch.int32, device="cuda")
        columns.append(block.view(count, 1, length).expand(count, rows, length).flatten())
        row_lengths.append(torch.full((count * rows,), length, device="cuda"))
        width += count * length
    indices = torch.cat(columns)
    starts = torch.nn.functional.pad(torch.cat(row_lengths).cumsum(0), (1, 0)).int()
    values, x, y = (torch.randn(n, device="cuda") for n in (len(indices), width, len(starts) - 1))
    matrix = torch.sparse_csr_tensor(starts, indices, values, (len(y), width))
    return eager_seconds(lambda: y.addmv_(matrix, x), torch.cuda.synchronize)


def _nengo_ocl(case: str, device_name: str) -> float:
    library = peer_module("nengo_ocl")
    device: Any = device_named(device_name)
    *operands, terms = model(case).items()
    A, x, y = (
        library.clraggedarray.CLRaggedArray.from_arrays(device.queue, items) for items in operands
    )
    order = np.argsort(terms[:, 0], kind="stable")
    factors = np.split(order, np.cumsum(np.bincount(terms[:, 0]))[:-1])
    table = library.raggedarray.RaggedArray(factors, dtype=np.int32)
    plans = library.clra_gemv.plan_block_gemv(device.queue, 1.0, A, table, x, table, 1.0, y).plans

    def call() -> None:
        for plan in plans:
            plan.enqueue()

    return eager_seconds(call, device.queue.finish)
