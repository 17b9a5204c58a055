"""OpenCL against CLBlast in float32, with and without the paths for NVIDIA's GPUs."""

from typing import ClassVar

from . import conv2d, matmul, multi_gemv
from .clblast import CLBlast
from .common import PORTABLE, Absent, Timed, assert_near
from .libraries import is_on_cpu

DEVICES = ["opencl:gpu", PORTABLE, "opencl:cpu"]
PEERS = ["clblast:gpu", "clblast:cpu"]
LAYERS = [name for name, layer in conv2d.LAYERS.items() if layer["groups"] == 1]
_MOST_FLOPS_ON_A_CPU = 8e9


def _clblast_for(benchmark: Timed, case: str, peer: str) -> CLBlast:
    if is_on_cpu(peer) and benchmark.cost(case, peer)[1] > _MOST_FLOPS_ON_A_CPU:
        raise Absent("CLBlast would take minutes on a CPU")
    return CLBlast(peer)


class Matmul(Timed):
    """matmul against CLBlast.

    The portable column has no PTX and no tensor cores, and so is what other makers' GPUs run.
    CLBlast gets its GEMV for a vector, and strided batches for a stack. It has the parameters that
    it comes with, and on a CPU only the cases of up to 8 GFLOP.
    """

    op = "matmul"
    params: ClassVar = [list(matmul.CASES), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        return matmul.dualk_seconds(case, "float32", device)

    def cost(self, case: str, name: str) -> tuple[int, int]:
        return matmul.cost_of(case, "float32")


class MatmulPeers(Matmul):
    params: ClassVar = [list(matmul.CASES), PEERS]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library = _clblast_for(self, case, peer)
        arrays = matmul.operands(library, case, "float32")
        call = library.matmul(*arrays)
        return matmul.checked_seconds(library, call, arrays, matmul.PEER_TOLERANCE)


class MultiGemv(Timed):
    """multi_gemv against CLBlast.

    CLBlast gets one strided batch for each shape, or its GEMV for a lone matrix.
    """

    op = "multi_gemv"
    params: ClassVar = [list(multi_gemv.CASES), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        return multi_gemv.MultiGemv().measure(case, "float32", device)

    def cost(self, case: str, name: str) -> tuple[int, int]:
        return multi_gemv.MultiGemv().cost(case, "float32", name)


class MultiGemvPeers(MultiGemv):
    params: ClassVar = [list(multi_gemv.CASES), PEERS]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library, calls = _clblast_for(self, case, peer), []
        for y, A, x in multi_gemv.batches_of(library, case, "float32"):
            is_lone = len(y) == y.shape[-1] == 1
            operands = (A[0], x[0, :, 0], y[0, :, 0]) if is_lone else (A, x, y)
            calls.append(library.matmul(*operands, beta=1.0))
        return library.seconds(lambda: [call() for call in calls])


class Conv2d(Timed):
    """conv2d against CLBlast.

    The forward pass of the layers that have one group, which is all that CLBlast's CONVGEMM does.
    """

    op = "conv2d"
    params: ClassVar = [LAYERS, DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        return conv2d.Conv2d().measure(case, "float32", "forward", device)["seconds"]

    def cost(self, case: str, name: str) -> tuple[int, int]:
        return conv2d.Conv2d().cost(case, "float32", "forward", name)


class Conv2dPeers(Conv2d):
    params: ClassVar = [LAYERS, PEERS]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library, layer = _clblast_for(self, case, peer), conv2d.LAYERS[case]
        batch = conv2d.CPU_BATCH if is_on_cpu(peer) else None
        arrays = conv2d.operands(library, case, "float32", batch)
        call = library.conv2d(*arrays, layer["stride"], layer["padding"])
        call()
        part, expected = conv2d.expected_part(case, "forward", "float32", batch)
        assert_near(arrays.y[part].numpy(), expected, matmul.PEER_TOLERANCE)
        return library.seconds(call)
