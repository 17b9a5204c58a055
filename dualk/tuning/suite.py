"""What `python -m dualk tune` tunes: common calls of each op."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from dualk import ops
from dualk.arrays.array import Array
from dualk.arrays.creation import asarray
from dualk.dispatch import tuned
from dualk.runtime.device import Device
from dualk.tuning.search import tune

LAYERS = [
    # channels, image, filters, filter, stride, groups
    (3, 224, 64, 7, 2, 1),
    *((channels, 3584 // channels, channels, 3, 1, 1) for channels in (64, 128, 256, 512)),
    *((channels, 7168 // channels, channels, 3, 2, 1) for channels in (128, 256, 512)),
    *((4 * channels, 3584 // channels, channels, 1, 1, 1) for channels in (64, 128, 256, 512)),
    *((channels, 3584 // channels, 4 * channels, 1, 1, 1) for channels in (64, 128, 256, 512)),
    (96, 56, 96, 7, 1, 96),
]
"""ResNet-50's stem and blocks, and a depthwise layer of ConvNeXt."""
_SIDE = 2048
PRODUCTS = [(512, 512, 512), (_SIDE, _SIDE, _SIDE), (16, _SIDE, _SIDE), (64, 32 * _SIDE, 64)]
"""Rows, terms and columns: two squares, a thin product and a deep one."""

Random = Callable[..., Array]


class Job(NamedTuple):
    op: Callable[..., Any]
    arguments: Callable[[Random], dict[str, Any]]


def jobs(batch: int) -> Iterator[Job]:
    yield Job(ops.reset, lambda new: {"x": new(_SIDE, _SIDE)})
    yield Job(ops.copy, lambda new: {"src": new(_SIDE, _SIDE), "dst": new(_SIDE, _SIDE)})
    yield Job(ops.copy, lambda new: {"src": new(_SIDE, _SIDE).T, "dst": new(_SIDE, _SIDE)})
    yield Job(
        ops.elementwise_inc,
        lambda new: {"a": new(_SIDE, 1), "x": new(_SIDE), "y": new(_SIDE, _SIDE)},
    )
    yield Job(ops.multi_gemv, lambda new: {"A": new(_SIDE, _SIDE), "x": new(_SIDE)})
    yield Job(ops.random, lambda new: {"out": new(_SIDE, _SIDE)})
    for op in ops.apply, ops.apply_reduce:
        yield Job(op, lambda new: {"function": np.multiply, "operands": [new(_SIDE, _SIDE)] * 2})
    for axis in None, 0, 1:
        yield Job(ops.reduce, partial(_reduction, axis))
    for sizes in PRODUCTS:
        for transposed in "", "a", "b":
            yield Job(ops.matmul, partial(_product, *sizes, transposed))
    for layer in LAYERS:
        yield Job(ops.conv2d, partial(_convolution, batch, layer, False))
        yield Job(ops.conv2d_backward, partial(_convolution, batch, layer, True))
    yield Job(ops.conv2d_transpose, partial(_upsampling, batch))


def run(device: Device, only: list[str] | None, batch: int, dtype: str) -> None:
    rng = np.random.default_rng(0)

    def new(*shape: int) -> Array:
        return asarray(rng.standard_normal(shape, np.float32), dtype, device=device)

    chosen = [job for job in jobs(batch) if not only or job.op.__name__ in only]
    for op, arguments in tqdm(chosen, desc=f"tuning {device.name}", unit="call"):
        variant, seconds, kind = tune(op, **arguments(new))
        tqdm.write(f"{op.__name__} {kind}: {variant}, {seconds[variant] * 1e6:,.1f} µs")
    print(f"stored in {tuned.path()}")


def _reduction(axis: int | None, new: Random) -> dict[str, Any]:
    return {"x": new(_SIDE, _SIDE), "axis": axis}


def _product(rows: int, terms: int, columns: int, transposed: str, new: Random) -> dict[str, Any]:
    shapes = {"a": (rows, terms), "b": (terms, columns)}
    return {
        name: new(*shape[::-1]).T if name == transposed else new(*shape)
        for name, shape in shapes.items()
    }


def _upsampling(batch: int, new: Random) -> dict[str, Any]:
    return {"x": new(batch, 128, 28, 28), "w": new(128, 64, 4, 4), "stride": 2, "padding": 1}


def _convolution(batch: int, layer: tuple[int, ...], backward: bool, new: Random) -> dict[str, Any]:
    channels, image, filters, size, stride, groups = layer
    arguments = {
        "x": new(batch, channels, image, image),
        "w": new(filters, channels // groups, size, size),
        "stride": stride,
        "padding": size // 2,
        "groups": groups,
    }
    if backward:
        arguments["grad_y"] = new(batch, filters, image // stride, image // stride)
    return arguments
