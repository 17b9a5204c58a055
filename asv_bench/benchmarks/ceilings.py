"""What the GPU's memory can do, measured with PyTorch on 1 GiB."""

from typing import ClassVar

from .common import Timed, torch_on_gpu, torch_seconds

_ELEMENTS = 1 << 28
BYTES = {"read": 4 * _ELEMENTS, "fill": 4 * _ELEMENTS, "copy": 8 * _ELEMENTS}


class Bandwidth(Timed):
    params: ClassVar = [list(BYTES)]
    param_names: ClassVar = ["case"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str) -> float:
        torch = torch_on_gpu()
        source, target = torch.randn(2, _ELEMENTS, device="cuda")
        calls = {
            "read": source.sum,
            "fill": lambda: target.fill_(1.5),
            # In a graph, copy_ goes to the copy engine, which is slower than a kernel.
            "copy": lambda: torch.neg(source, out=target),
        }
        return torch_seconds(calls[case])
