"""Reading and writing the values of arrays that exist."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk import ops, recording
from dualk.arrays.array import Array
from dualk.arrays.creation import allocate
from dualk.arrays.groups import group_by
from dualk.arrays.layout import axis_order
from dualk.arrays.ragged import Ragged
from dualk.runtime.device import Device
from dualk.runtime.memory import Block, DevicePointer


def download(array: Array) -> np.ndarray:
    refuse_while_recording()
    if not array.size:
        return np.empty(array.shape, array.dtype)
    low, high = array.bounds
    if not _worth_reading_whole(high - low, array.nbytes):
        compact = allocate(array.device, array.shape, array.dtype, axis_order(array.strides))
        return download(ops.copy(array, compact))
    span = _read(array.device, array.block, low, high)
    view = np.ndarray(
        array.shape, array.dtype, span.data, array.pointer.address - low, array.strides
    )
    return view if view.flags.forc else view.copy("K")


def download_items(items: Ragged) -> list[np.ndarray]:
    refuse_while_recording()
    layout, dtype = items.layout, items.dtype
    lows, highs = items.item_bounds
    results: list[Any] = [None] * len(items)
    for members in group_by(items.block_of):
        low, high = int(lows[members].min()), int(highs[members].max())
        if not _worth_reading_whole(high - low, layout.sizes[members].sum() * dtype.itemsize):
            for index in members.tolist():
                results[index] = download(items[index])
            continue
        span = _read(items.device, items.blocks[items.block_of[members[0]]], low, high).data
        for index, rank, shape, strides, offset in zip(
            members.tolist(),
            layout.ranks[members].tolist(),
            layout.shapes[members].tolist(),
            (layout.strides[members] * dtype.itemsize).tolist(),
            (items.addresses[members] - low).tolist(),
            strict=True,
        ):
            first = len(shape) - rank
            results[index] = np.ndarray(shape[first:], dtype, span, offset, strides[first:]).copy(
                "K"
            )
    return results


def _worth_reading_whole(span_bytes: int, wanted_bytes: int) -> bool:
    return span_bytes <= 2 * wanted_bytes + (64 << 10)


def _read(device: Device, block: Block, low: int, high: int) -> np.ndarray:
    span = np.empty(high - low, np.uint8)
    if span.size:
        device.download(DevicePointer(block.pointer.buffer, low), span)
    return span


def refuse_while_recording() -> None:
    if recording.active.recording is not None:
        raise RuntimeError("values cannot be read inside a recording, which runs nothing")
