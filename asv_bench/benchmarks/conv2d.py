"""Convolution in its three directions, in float32. CPUs get a batch of 8."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

import dualk
from dualk import ops

from .common import (
    DEVICES,
    WORKLOADS,
    Timed,
    assert_near,
    device_named,
    dualk_seconds,
    eager_seconds,
    normal,
    peer_module,
    torch_on_gpu,
    torch_seconds,
)

LAYERS = WORKLOADS["conv2d"]
DIRECTIONS = ["forward", "input", "weight"]
CPU_BATCH = 8
GEMM_SIZE = 8192


class Case(NamedTuple):
    """A layer's operands, on the host or on a device. `y` is the upstream gradient."""

    x: Any
    w: Any
    y: Any
    stride: int
    padding: int
    groups: int

    @property
    def options(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.padding, "groups": self.groups}

    def moved(self, move: Callable[[np.ndarray], Any]) -> "Case":
        return self._replace(x=move(self.x), w=move(self.w), y=move(self.y))


def shapes(name: str, batch: int | None = None) -> tuple[tuple[int, ...], ...]:
    """Of x, w and y."""
    layer = LAYERS[name]
    batch, size, taps = batch or layer["batch"], layer["size"], layer["filter_size"]
    outputs = (size + 2 * layer["padding"] - taps) // layer["stride"] + 1
    return (
        (batch, layer["channels"], size, size),
        (layer["filters"], layer["channels"] // layer["groups"], taps, taps),
        (batch, layer["filters"], outputs, outputs),
    )


def flops(name: str, batch: int | None = None) -> int:
    """Of any one direction."""
    _, w, y = shapes(name, batch)
    return 2 * int(np.prod(y)) * int(np.prod(w[1:]))


@lru_cache(maxsize=2)
def host_case(name: str, batch: int | None) -> Case:
    arrays = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes(name, batch)))
    return Case(*arrays, *(LAYERS[name][option] for option in ("stride", "padding", "groups")))


@lru_cache(maxsize=len(DEVICES))
def device_case(name: str, batch: int | None, device: dualk.Device) -> tuple[Case, Case]:
    """The operands, and outputs of the same shapes."""
    case = host_case(name, batch)
    outputs = case.moved(lambda array: dualk.empty(array.shape, device=device))
    return case.moved(lambda array: dualk.asarray(array, device=device)), outputs


def run(direction: str, case: Case, out: Case | None = None, **keywords: Any) -> Any:
    keywords |= case.options
    if direction == "forward":
        return ops.conv2d(case.x, case.w, out=out and out.y, **keywords)
    wrt = "x" if direction == "input" else "w"
    gradients = out and (out.x, out.w, None)
    return getattr(
        ops.conv2d_backward(case.y, case.x, case.w, wrt=wrt, out=gradients, **keywords), wrt
    )


def check(direction: str, case: Case, result: dualk.Array) -> None:
    """Against the reference, on the last few filters or channels: all of it would take minutes."""
    x, w, y = case[:3]
    channels, filters = w.shape[1], w.shape[0] // case.groups
    last = slice(-min(filters, 8), None)
    if direction == "forward":
        part, actual = (x[-1:, -channels:], w[last], None), result[-1:, last]
    elif direction == "input":
        part, actual = (x[-1:, -1:], w[-filters:, -1:], y[-1:, -filters:]), result[-1:, -1:]
    else:
        part, actual = (x[:, -1:], w[last, -1:], y[:, last]), result[last, -1:]
    expected = run(direction, Case(*part, case.stride, case.padding, 1), device="numpy")
    assert_near(actual.numpy(), expected, 1e-5)


class Conv2d(Timed):
    params: ClassVar = [list(LAYERS), DIRECTIONS, DEVICES]
    param_names: ClassVar = ["layer", "direction", "device"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, layer: str, direction: str, device_name: str) -> float:
        device = device_named(device_name)
        batch = CPU_BATCH if device.kind == "cpu" else None
        case, out = device_case(layer, batch, device)
        check(direction, host_case(layer, batch), run(direction, case, out))
        return dualk_seconds(device, lambda: run(direction, case, out))


class Conv2dPeers(Timed):
    params: ClassVar = [list(LAYERS), DIRECTIONS, ["cudnn", "torch:cpu"]]
    param_names: ClassVar = ["layer", "direction", "peer"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, layer: str, direction: str, peer: str) -> float:
        if peer == "cudnn":
            torch = torch_on_gpu()
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = False
            x, w, y = (torch.randn(shape, device="cuda") for shape in shapes(layer))
        else:
            device_named("opencl:cpu")
            torch = peer_module("torch")
            x, w, y = map(torch.randn, shapes(layer, CPU_BATCH))
        options = {option: LAYERS[layer][option] for option in ("stride", "padding", "groups")}
        stride, padding = [options["stride"]] * 2, [options["padding"]] * 2
        geometry = stride, padding, [1, 1], False, [0, 0], options["groups"]
        wanted = [direction == "input", direction == "weight", False]

        def call() -> object:
            if direction == "forward":
                return torch.nn.functional.conv2d(x, w, **options)
            return torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted)

        call()
        return torch_seconds(call) if peer == "cudnn" else eager_seconds(call)


class Gemm(Timed):
    """The ceiling of plain float32: cuBLAS on 2 × size³ operations."""

    params: ClassVar = [[GEMM_SIZE]]
    param_names: ClassVar = ["size"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, size: int) -> float:
        torch = torch_on_gpu()
        torch.backends.cuda.matmul.allow_tf32 = False
        left, right, out = torch.randn(3, size, size, device="cuda")
        return torch_seconds(lambda: torch.mm(left, right, out=out))
