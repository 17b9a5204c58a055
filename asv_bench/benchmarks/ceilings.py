"""What the hardware can do, measured with PyTorch: the two roofs of the roofline."""

from typing import ClassVar

from .common import WORKLOADS, Absent, Timed
from .libraries import Torch, is_on_cpu

_SIZES = WORKLOADS["ceilings"]


class Bandwidth(Timed):
    """The memory's bandwidth."""

    params: ClassVar = [["read", "fill", "copy"], ["torch", "torch:cpu"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library = Torch(is_on_cpu(peer))
        source, target = library.normal([2, _SIZES["elements"]])
        calls = {
            "read": source.sum,
            "fill": lambda: target.fill_(1.5),
            # In a graph, copy_ goes to the copy engine, which is slower than a kernel.
            "copy": lambda: library.torch.neg(source, out=target),
        }
        return library.seconds(calls[case])

    def cost(self, case: str, peer: str) -> tuple[int, int]:
        return _SIZES["elements"] * (8 if case == "copy" else 4), 0


class Arithmetic(Timed):
    """The rate of a large matrix product."""

    params: ClassVar = [["float32", "tf32", "float16", "bfloat16"], ["cublas", "torch:cpu"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library = Torch(is_on_cpu(peer))
        if is_on_cpu(peer) and case != "float32":
            raise Absent("a CPU's ceiling is that of float32")
        library.torch.backends.cuda.matmul.allow_tf32 = case == "tf32"
        shape = 3, _side(peer), _side(peer)
        left, right, out = library.normal(shape, case.replace("tf32", "float32"))
        try:
            return library.seconds(lambda: library.torch.mm(left, right, out=out))
        finally:
            library.torch.backends.cuda.matmul.allow_tf32 = False

    def cost(self, case: str, peer: str) -> tuple[int, int]:
        return 3 * _side(peer) ** 2 * (2 if case.endswith("16") else 4), 2 * _side(peer) ** 3


def _side(peer: str) -> int:
    return _SIZES["cpu_matrix" if is_on_cpu(peer) else "gpu_matrix"]
