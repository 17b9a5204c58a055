"""PyTorch with its convolutions swapped: whole networks, and the host's share of one layer."""

import importlib
import math
from abc import abstractmethod
from typing import Any, ClassVar

from . import libraries
from .common import Absent, Timed
from .libraries import Call, back_to_back, peer_module, seconds_per_call
from .overhead import seconds_on_empty_caches

BATCH = 64
NETWORKS = [
    "resnet50",
    "resnext50_32x4d",
    "efficientnet_b0",
    "mobilenet_v3_large",
    "densenet121",
    "convnext_small",
]
MODES = ["float32", "tf32", "bfloat16"]
_TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 2e-2}
_WARM_UP_STEPS = 4
"""The optimizer makes its state in the first, and then PyTorch's allocator settles."""
_checked: set[object] = set()
"""The kinds of layer whose results this process has checked."""


class _Swappable(Timed):
    op = "conv2d"
    version = "2"

    def measure(self, case: str, mode: str, *rest: str) -> float:
        *launch, library = rest
        if launch == ["graph"] and libraries.rehearsing:
            # It has the kernels of the eager case.
            return math.nan
        torch = libraries.Torch().torch
        torch.backends.cudnn.allow_tf32 = mode != "float32"
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(0)
        with torch.device("cuda"):
            model, images = self.model_and_images(torch, case)
        if mode == "bfloat16":
            model, images = (each.to(memory_format=torch.channels_last) for each in (model, images))
        if library == "cuda":
            _dualk_torch().convert(model, precision="full" if mode == "float32" else "tf32")
            _check_layers(torch, model, images, mode)
        elif libraries.rehearsing:
            # On the real batch, PyTorch would keep what cuDNN chose while others shared the GPU.
            images = images[: len(images) // 8 or 1]
        try:
            torch.backends.cuda.matmul.allow_tf32 = mode != "float32"
            return self.seconds(torch, model, images, mode, *launch)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    @abstractmethod
    def model_and_images(self, torch: Any, case: str) -> tuple[Any, Any]: ...

    @abstractmethod
    def seconds(self, torch: Any, model: Any, images: Any, mode: str, *launch: str) -> float: ...


class _Training(_Swappable):
    def model_and_images(self, torch: Any, case: str) -> tuple[Any, Any]:
        model = peer_module("torchvision.models", "cuda").get_model(case)
        return model, torch.randn(BATCH, 3, 224, 224)

    def seconds(self, torch: Any, model: Any, images: Any, mode: str, *launch: str) -> float:
        labels = torch.randint(1000, images.shape[:1], device="cuda")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

        def step() -> None:
            optimizer.zero_grad()
            with _autocast(torch, mode):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()

        if launch == ("graph",):
            seconds = _seconds(torch, _captured(torch, step), between_waits=1)
        else:
            seconds = _seconds(torch, step, between_waits=3)
        if not all(each.isfinite().all() for each in model.parameters()):
            raise ArithmeticError("training made a parameter that is not finite")
        return seconds


class Training(_Training):
    """A training step of torchvision's networks in PyTorch: 64 images, SGD with momentum.

    "bfloat16" is autocast in channels-last, and "graph" replays the step from a CUDA graph. cuDNN
    is in benchmark mode.
    """

    params: ClassVar = [NETWORKS, MODES, ["eager", "graph"], ["cuda"]]
    param_names: ClassVar = ["case", "mode", "launch", "device"]


class TrainingPeers(_Training):
    params: ClassVar = [*Training.params[:-1], ["cudnn"]]
    param_names: ClassVar = ["case", "mode", "launch", "peer"]


class FirstStep(Timed):
    """A converted network's first training step on a machine, when every cache is empty.

    PyTorch has taken a step of its own before, so its start does not count.
    """

    op = "conv2d"
    params: ClassVar = [NETWORKS[:1], MODES[1:], ["cuda"]]
    param_names: ClassVar = ["case", "mode", "device"]

    def measure(self, case: str, mode: str, device: str) -> float:
        peer_module("torchvision.models", device)
        _dualk_torch()
        setup = f"""import torch, torchvision, dualk.torch
is_narrow = {mode == "bfloat16"}
layout = torch.channels_last if is_narrow else torch.contiguous_format
model = torchvision.models.get_model({case!r}).to("cuda", memory_format=layout)
images = torch.randn({BATCH}, 3, 224, 224).to("cuda", memory_format=layout)
def step():
    with torch.autocast("cuda", torch.bfloat16, enabled=is_narrow):
        loss = model(images).sum()
    loss.backward()
    torch.cuda.synchronize()
step()"""
        return seconds_on_empty_caches(
            setup, "dualk.torch.convert(model, precision='tf32'); step()"
        )


class _TrainingLayer(_Swappable):
    LAYERS = 20

    def model_and_images(self, torch: Any, case: str) -> tuple[Any, Any]:
        taps, groups = {"3x3": (3, 1), "1x1": (1, 1), "depthwise": (3, 64)}[case]
        options = {"padding": taps // 2, "groups": groups, "bias": False}
        layers = (torch.nn.Conv2d(64, 64, taps, **options) for _ in range(self.LAYERS))
        return torch.nn.Sequential(*layers), torch.randn(2, 64, 8, 8)

    def seconds(self, torch: Any, model: Any, images: Any, mode: str, *launch: str) -> float:
        leaves = images.requires_grad_(), *model.parameters()

        def forward_and_backward() -> None:
            with _autocast(torch, mode):
                result = model(images)
            torch.autograd.grad(result, leaves, result.detach())

        return _seconds(torch, forward_and_backward, between_waits=5) / self.LAYERS


class TrainingLayer(_TrainingLayer):
    """The host's time for one layer in eager PyTorch, forward and backward.

    It is one of 20 in a row, each so small that the GPU waits for the host.
    """

    params: ClassVar = [["3x3", "1x1", "depthwise"], MODES[1:], ["cuda"]]
    param_names: ClassVar = ["case", "mode", "device"]


class TrainingLayerPeers(_TrainingLayer):
    params: ClassVar = [*TrainingLayer.params[:-1], ["cudnn"]]
    param_names: ClassVar = ["case", "mode", "peer"]


def _seconds(torch: Any, step: Call, between_waits: int) -> float:
    """With several steps between two waits, the host runs ahead of the GPU, as in training."""
    steps = back_to_back(step, torch.cuda.synchronize)
    steps(0 if libraries.rehearsing else _WARM_UP_STEPS)()
    return seconds_per_call(lambda calls: steps(between_waits * calls)) / between_waits


def _autocast(torch: Any, mode: str) -> Any:
    return torch.autocast("cuda", torch.bfloat16, enabled=mode == "bfloat16")


def _captured(torch: Any, step: Call) -> Call:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def _check_layers(torch: Any, model: Any, images: Any, mode: str) -> None:
    """Each kind of layer against PyTorch's own kernels, on the input that the network gives it.

    The gradients of a whole untrained network are too chaotic to compare.
    """

    def check(layer: Any, inputs: tuple[Any], _: Any) -> None:
        kind = repr(layer), inputs[0].shape, inputs[0].stride(), mode
        if kind in _checked:
            return
        x, weight = (each.detach().requires_grad_() for each in (inputs[0], layer.weight))
        with torch.enable_grad():
            y = layer._conv_forward(x, weight, layer.bias)
            upstream = torch.randn_like(y)
            actual = y, *torch.autograd.grad(y, (x, weight), upstream)
            with torch.autocast("cuda", enabled=False), torch.backends.cudnn.flags(enabled=False):
                y = torch.nn.Conv2d._conv_forward(layer, x.float(), weight, layer.bias)
                expected = y, *torch.autograd.grad(y, (x, weight), upstream.float())
        for ours, theirs in zip(actual, expected, strict=True):
            error = ((ours - theirs).float().norm() / theirs.float().norm()).item()
            if not error <= _TOLERANCES[mode]:
                raise ArithmeticError(f"{layer} has a relative error of {error:.2g}")
        _checked.add(kind)

    layers = [each for each in model.modules() if isinstance(each, torch.nn.Conv2d)]
    hooks = [layer.register_forward_hook(check) for layer in layers]
    with torch.no_grad(), _autocast(torch, mode):
        model(images)
    for hook in hooks:
        hook.remove()


def _dualk_torch() -> Any:
    try:
        return importlib.import_module("dualk.torch")
    except ModuleNotFoundError:
        raise Absent("this commit has no dualk.torch") from None
