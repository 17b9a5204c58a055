"""A whole network in PyTorch, with its convolutions swapped."""

import copy
import importlib
import math
from typing import Any, ClassVar

from . import libraries
from .common import Absent, Timed, assert_near
from .libraries import back_to_back, peer_module, seconds_per_call

BATCH = 64


class _Training(Timed):
    op = "conv2d"

    def seconds(self, case: str, precision: str, swapped: bool) -> float:
        torch = libraries.Torch().torch
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(0)
        with torch.device("cuda"):
            # Without the zeros, an untrained network's gradients are too chaotic to compare.
            model = peer_module("torchvision.models", "cuda").get_model(
                case, zero_init_residual=True
            )
            images, labels = torch.randn(BATCH, 3, 224, 224), torch.randint(1000, (BATCH,))

        def differentiate(network: Any) -> Any:
            network.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            return network.conv1.weight.grad

        if swapped:
            with torch.backends.cudnn.flags(enabled=False):
                expected = differentiate(model).cpu().numpy()
            model = _dualk_torch().convert(copy.deepcopy(model), precision=precision)
            tolerance = 0.2 if precision == "tf32" else 0.02
            assert_near(differentiate(model).cpu().numpy(), expected, tolerance)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        def step() -> None:
            differentiate(model)
            optimizer.step()

        return seconds_per_call(back_to_back(step, torch.cuda.synchronize))


class Training(_Training):
    """A training step of torchvision's ResNet-50 in eager PyTorch: 64 images, float32 tensors."""

    params: ClassVar = [["resnet50"], ["full", "tf32"], ["cuda"]]
    param_names: ClassVar = ["case", "precision", "device"]

    def measure(self, case: str, precision: str, device: str) -> float:
        return self.seconds(case, precision, swapped=True)


class TrainingPeers(_Training):
    params: ClassVar = [["resnet50"], ["full", "tf32"], ["cudnn"]]
    param_names: ClassVar = ["case", "precision", "peer"]

    def measure(self, case: str, precision: str, peer: str) -> float:
        # PyTorch would keep the kernels that cuDNN chose while other cases shared the GPU.
        return math.nan if libraries.rehearsing else self.seconds(case, precision, swapped=False)


def _dualk_torch() -> Any:
    try:
        return importlib.import_module("dualk.torch")
    except ModuleNotFoundError:
        raise Absent("this commit has no dualk.torch") from None
