"""A training step of examples/digits_network.py, and of the same network in PyTorch."""

import itertools
import runpy
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from .common import DEVICES, PORTABLE, Absent, Timed
from .libraries import Torch, back_to_back, device_named, is_on_cpu, seconds_per_call

_CHECKED_EPOCHS, _LEARNT = 3, 0.9


@cache
def _example() -> SimpleNamespace:
    path = Path(__file__).parents[2] / "examples/digits_network.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


def _digits() -> tuple[Any, Any]:
    try:
        return _example().digits()
    except ImportError as error:
        raise Absent(str(error)) from None


def torch_step(torch: Any, device: str) -> Callable[[], Any]:
    """A function that trains on the next batch in eager PyTorch, and returns its mean loss."""
    example, functions = _example(), torch.nn.functional
    images, labels = (torch.tensor(each, device=device).split(example.BATCH) for each in _digits())
    batches = itertools.cycle([*zip(images, labels, strict=True)][: example.BATCHES])
    first = example.first_weights()
    # PyTorch flattens with the channels first, so the dense layer's rows are put in that order.
    first[2] = first[2].reshape(-1, example.FILTERS, example.CLASSES).swapaxes(0, 1)
    first[2] = first[2].reshape(-1, example.CLASSES)
    weights = [torch.tensor(each, device=device, requires_grad=True) for each in first]
    filters, filter_bias, dense, dense_bias = weights
    betas = example.BETA1, example.BETA2
    optimizer = torch.optim.Adam(weights, example.RATE, betas, example.EPSILON, fused=True)

    def step() -> Any:
        x, targets = next(batches)
        pooled = functions.max_pool2d(
            functions.conv2d(x, filters, filter_bias, padding=1).relu(), 2
        )
        loss = functions.cross_entropy(torch.addmm(dense_bias, pooled.flatten(1), dense), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


class DigitsStep(Timed):
    """A training step of the digits network.

    examples/digits_network.py replays one recording. PyTorch runs eagerly, with its fused Adam.
    """

    op = "matmul"
    params: ClassVar = [["digits"], [*DEVICES, PORTABLE]]
    param_names: ClassVar = ["case", "device"]
    slow_to_prepare = True

    def measure(self, case: str, device: str) -> float:
        chosen, data = device_named(device), _digits()
        network = _example().Network(*data, chosen)
        network.step(times=_CHECKED_EPOCHS * _example().BATCHES)
        if not (accuracy := network.accuracy(*data)) > _LEARNT:
            raise ArithmeticError(f"only {accuracy:.0%} of the images are right")
        return seconds_per_call(back_to_back(network.step, chosen.synchronize))


class DigitsStepPeers(DigitsStep):
    params: ClassVar = [["digits"], ["torch", "torch:cpu"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library = Torch(is_on_cpu(peer))
        wait = (lambda: None) if is_on_cpu(peer) else library.torch.cuda.synchronize
        return seconds_per_call(back_to_back(torch_step(library.torch, library.device), wait))
