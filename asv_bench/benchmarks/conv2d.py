"""Convolution in its three directions and four modes. CPUs get a batch of 8."""

import math
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualk import ops

from . import libraries
from .common import DEVICES, WORKLOADS, Absent, Timed, assert_near, precisions, tracker
from .data import dtype_named, part_of_normal
from .libraries import Call, Dualk, Library, Torch, is_on_cpu
from .network_layers import NETWORK_LAYERS, half

LAYERS = WORKLOADS["conv2d"]
_ALL_LAYERS = LAYERS | NETWORK_LAYERS
CPU_BATCH = 8
RESULT_OF = {"forward": "y", "input": "x", "weight": "w"}
_CHECKED_FILTERS = 8
_CHECKED_OUTPUTS = 256
_PEER_TOLERANCE = 0.05


class Mode(NamedTuple):
    dtype: str
    precision: str
    order: tuple[int, ...]
    """Of the axes in memory, for images and for filters."""
    tolerance: float


_CHANNELS_FIRST, _CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)
MODES = {
    "float32": Mode("float32", "full", _CHANNELS_FIRST, 1e-5),
    "tf32": Mode("float32", "tf32", _CHANNELS_FIRST, 2e-3),
    "float16": Mode("float16", "full", _CHANNELS_LAST, 2e-3),
    "bfloat16": Mode("bfloat16", "full", _CHANNELS_LAST, 1e-2),
}


class Operands(NamedTuple):
    """Something of each operand. In the backward directions, `y` is the upstream gradient."""

    x: Any
    w: Any
    y: Any


def shapes(name: str, batch: int | None = None) -> Operands:
    layer = _ALL_LAYERS[name]
    batch, size, taps = batch or layer["batch"], layer["size"], _pair(layer["filter_size"])
    pairs = zip(taps, _pair(layer["padding"]), strict=True)
    outputs = ((size + 2 * padding - count) // layer["stride"] + 1 for count, padding in pairs)
    return Operands(
        (batch, layer["channels"], size, size),
        (layer["filters"], layer["channels"] // layer["groups"], *taps),
        (batch, layer["filters"], *outputs),
    )


def _pair(option: int | tuple[int, int]) -> tuple[int, int]:
    return option if isinstance(option, tuple) else (option, option)


def options(name: str) -> dict[str, Any]:
    return {option: _ALL_LAYERS[name][option] for option in ("stride", "padding", "groups")}


def operands(library: Library, name: str, mode: str, batch: int | None = None) -> Operands:
    dtype, _, order, _ = MODES[mode]
    stored = (
        library.normal([shape[axis] for axis in order], dtype, seed)
        for seed, shape in enumerate(shapes(name, batch))
    )
    return Operands(*(library.permuted(array, np.argsort(order).tolist()) for array in stored))


def dualk_call(direction: str, arrays: Operands, **keywords: Any) -> partial:
    """It overwrites the operand that the direction gives, whose values it does not need."""
    x, w, y = arrays
    if direction == "forward":
        return partial(ops.conv2d, x, w, out=y, **keywords)
    if direction == "input":
        return partial(ops.conv2d_backward, y, x.shape, w, wrt="x", out=(x, None, None), **keywords)
    return partial(ops.conv2d_backward, y, x, w.shape, wrt="w", out=(None, w, None), **keywords)


def call_on(library: Dualk, name: str) -> partial:
    arrays = operands(library, name, "float32", CPU_BATCH if library.device.kind == "cpu" else None)
    return dualk_call("forward", arrays, **options(name))


def _sample(name: str, direction: str, batch: int | None) -> Operands:
    """Slices of a small layer inside the last group: all of the reference would take minutes."""
    x, w, y = shapes(name, batch)
    images, channels, filters = x[0], w[1], w[0] // options(name)["groups"]
    if direction == "input":
        channels, images = 1, math.ceil(_CHECKED_OUTPUTS / math.prod(x[2:]))
    else:
        filters = min(filters, _CHECKED_FILTERS)
        if direction == "forward":
            images = math.ceil(_CHECKED_OUTPUTS / filters / math.prod(y[2:]))
        else:
            channels = min(channels, math.ceil(_CHECKED_OUTPUTS / filters / math.prod(w[2:])))
    counts = (images, channels), (filters, channels), (images, filters)
    return Operands(
        *((slice(-a, None), slice(-b, None), slice(None), slice(None)) for a, b in counts)
    )


@cache
def _reference(name: str, direction: str, batch: int | None, dtype: str, order: Any) -> np.ndarray:
    """In float64, from the operands as they are stored."""
    parts = zip(shapes(name, batch), _sample(name, direction, batch), strict=True)
    arrays = Operands._make(
        part_of_normal([shape[a] for a in order], [part[a] for a in order], dtype, seed).transpose(
            np.argsort(order)
        )
        for seed, (shape, part) in enumerate(parts)
    )
    dualk_call(direction, arrays, **options(name) | {"groups": 1}, device="numpy")()
    return getattr(arrays, RESULT_OF[direction])


def expected_part(
    name: str, direction: str, mode: str, batch: int | None
) -> tuple[Any, np.ndarray]:
    """A part of the result, and its right values."""
    part = getattr(_sample(name, direction, batch), RESULT_OF[direction])
    return part, _reference(name, direction, batch, MODES[mode].dtype, MODES[mode].order)


def _batch_on(name: str, case: str, mode: str) -> int | None:
    if is_on_cpu(name) and case in NETWORK_LAYERS and NETWORK_LAYERS[case]["batch"] > CPU_BATCH:
        raise Absent("a CPU takes only the smaller batch")
    if is_on_cpu(name) and mode == "tf32":
        raise Absent("a CPU has no tf32")
    return CPU_BATCH if is_on_cpu(name) else None


class Conv2d(Timed):
    """conv2d and its gradients.

    float32 and tf32 are channels-first; float16 and bfloat16 are channels-last. Any change of
    layout counts in the time.
    """

    op = "conv2d"
    params: ClassVar = [list(LAYERS), precisions(*MODES), list(RESULT_OF), DEVICES]
    param_names: ClassVar = ["case", "mode", "direction", "device"]
    track_error = tracker("error", "relative error")

    def measure(self, case: str, mode: str, direction: str, device: str) -> dict[str, float]:
        library, batch = Dualk(device), _batch_on(device, case, mode)
        arrays = operands(library, case, mode, batch)
        call = dualk_call(direction, arrays, precision=MODES[mode].precision, **options(case))
        call()
        part, expected = expected_part(case, direction, mode, batch)
        actual = getattr(arrays, RESULT_OF[direction])[part].numpy()
        error = assert_near(actual, expected, MODES[mode].tolerance)
        return {"seconds": library.seconds(call), "error": error}

    def cost(self, case: str, mode: str, direction: str, name: str) -> tuple[int, int]:
        x, w, y = shapes(case, CPU_BATCH if is_on_cpu(name) else None)
        nbytes = sum(map(math.prod, (x, w, y))) * dtype_named(MODES[mode].dtype).itemsize
        return nbytes, 2 * math.prod(y) * math.prod(w[1:])


class Conv2dPeers(Conv2d):
    params: ClassVar = [*Conv2d.params[:3], ["cudnn", "torch:cpu"]]
    param_names: ClassVar = ["case", "mode", "direction", "peer"]

    def measure(self, case: str, mode: str, direction: str, peer: str) -> dict[str, float]:
        library, batch = Torch(is_on_cpu(peer)), _batch_on(peer, case, mode)
        if is_on_cpu(peer) and mode != "float32":
            raise Absent("on a CPU, PyTorch is measured in float32")
        library.torch.backends.cudnn.benchmark = True
        library.torch.backends.cudnn.allow_tf32 = mode == "tf32"
        if libraries.rehearsing:
            # cuDNN keeps its choice for a shape, and must not make it on a busy GPU.
            _torch_call(library, case, direction, operands(library, case, mode, batch=2))()
            raise Absent("a rehearsal only loads cuDNN")
        call = _torch_call(library, case, direction, operands(library, case, mode, batch))
        part, expected = expected_part(case, direction, mode, batch)
        error = assert_near(library.download(call()[part]), expected, _PEER_TOLERANCE)
        return {"seconds": library.seconds(call), "error": error}


class FittingLayers(Conv2d):
    """Convolution on layers of real networks: the half to which models of time may be fitted."""

    params: ClassVar = [half("fit"), *Conv2d.params[1:]]


class FittingLayersPeers(Conv2dPeers):
    params: ClassVar = [half("fit"), *Conv2dPeers.params[1:]]


class HeldOutLayers(Conv2d):
    """Convolution on layers of real networks: the half to which nothing is fitted."""

    params: ClassVar = [half("held_out"), *Conv2d.params[1:]]


class HeldOutLayersPeers(Conv2dPeers):
    params: ClassVar = [half("held_out"), *Conv2dPeers.params[1:]]


def _torch_call(library: Torch, name: str, direction: str, arrays: Operands) -> Call:
    (x, w, y), torch = arrays, library.torch
    if direction == "forward":
        return partial(torch.nn.functional.conv2d, x, w, **options(name))
    stride, padding, groups = options(name).values()
    geometry = _pair(stride), _pair(padding), [1, 1], False, [0, 0], groups
    wanted = [direction == "input", direction == "weight", False]
    backward = partial(torch.ops.aten.convolution_backward, y, x, w, None, *geometry, wanted)
    return lambda: backward()[wanted.index(True)]
