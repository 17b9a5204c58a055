"""Making arrays on a device."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.imports import borrow_host, imported
from dualk.arrays.layout import MAX_RANK, Layout, Shape, axis_order, dense_strides, tabulate
from dualk.arrays.ragged import Ragged
from dualk.runtime import discovery
from dualk.runtime.device import Device


def empty(
    shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, device: Device | str | None = None
) -> Array:
    """A new array in C order, with undefined contents."""
    lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if min(lengths, default=0) < 0:
        raise ValueError(f"shape {lengths} has a negative length")
    device = discovery.device(device)
    return allocate(device, lengths, dtypes.supported(dtype, device, "the array"))


def zeros(
    shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, device: Device | str | None = None
) -> Array:
    """A new array of zeros in C order."""
    array = empty(shape, dtype, device=device)
    if array.size:
        array.device.clear(array.pointer, array.nbytes)
    return array


def asarray(
    data: Any,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Array:
    """`data` on a device, with its axes in the same order in memory.

    Host data is copied. An array on a device, dualk's or another library's, is shared unless it
    has to change. `copy=True` always copies; `copy=False` shares memory or raises a ValueError.
    """
    data = imported(data, "data")
    if type(data) is Array and dtype is None and device is None and not copy:
        return data
    if isinstance(data, Ragged):
        raise TypeError("data is a Ragged; take one of its items")
    target = discovery.device(data.device if isinstance(data, Array) and device is None else device)
    if isinstance(data, Array) and data.device is target:
        return _convert(data, dtype, copy)
    if dtype is not None:
        dtype = dtypes.supported(dtype, target, "data")
    if copy is False:
        return _share(data, dtype, target)
    return upload(np.asarray(data, dtype), target, "data")


def ragged(
    arrays: Iterable[Any], dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Ragged:
    """Copy arrays of any shapes into one buffer. Each keeps the order of its axes in memory."""
    items = [imported(item, "arrays") for item in arrays]
    if device is None and items and isinstance(items[0], Array):
        device = items[0].device
    target = discovery.device(device)
    if dtype is not None:
        dtype = dtypes.supported(dtype, target, "arrays")
    return upload_items([np.asarray(item, dtype) for item in items], target, "arrays", dtype)


def allocate(
    device: Device, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None
) -> Array:
    """A new dense array, with its axes in `order` from outermost to innermost."""
    block = device.pool.take(math.prod(shape) * dtype.itemsize)
    strides = tuple(stride * dtype.itemsize for stride in dense_strides(shape, order))
    return Array(device, block, block.pointer, shape, strides, dtype)


def upload(data: np.ndarray, device: Device, name: str) -> Array:
    dtype = dtypes.supported(data.dtype, device, name)
    order = _memory_order(data)
    array = allocate(device, data.shape, dtype, order)
    if array.size:
        device.upload(array.pointer, np.ascontiguousarray(data.transpose(order), dtype))
    return array


def upload_items(
    items: Sequence[np.ndarray], device: Device, name: str, dtype: DTypeLike | None = None
) -> Ragged:
    if dtype is None:
        dtype = items[0].dtype if items else np.float32
    dtype = dtypes.supported(dtype, device, name)
    layout, packed = pack_items(items, dtype, name)
    result = Ragged.allocate(device, dtype, layout)
    if packed.size:
        device.upload(result.bases[0], packed)
    return result


def pack_items(
    items: Sequence[np.ndarray], dtype: np.dtype, name: str
) -> tuple[Layout, np.ndarray]:
    """Host arrays in one, each with its axes in the same order in memory."""
    ranks, shapes = tabulate([item.shape for item in items], padding=1)
    if shapes.shape[1] > MAX_RANK:
        raise ValueError(f"{name}[{ranks.argmax()}] has more than {MAX_RANK} axes")
    items = list(items)
    strides = Layout.packed(ranks, shapes, dtype.itemsize).strides.copy()
    for index, item in enumerate(items):
        if item.dtype != dtype and item.dtype.newbyteorder("=") != dtype:
            raise TypeError(f"{name}[{index}] is {item.dtype}, and {name}[0] is {dtype}")
        if not item.flags.c_contiguous:
            order = _memory_order(item)
            strides[index, -item.ndim :] = dense_strides(item.shape, order)
            items[index] = item.transpose(order)
    layout = Layout.packed(ranks, shapes, dtype.itemsize, strides)
    packed = np.zeros(layout.extents[1].max(initial=0), dtype)
    for item, offset in zip(items, layout.offsets.tolist(), strict=True):
        packed[offset : offset + item.size] = item.ravel()
    return layout, packed


def _memory_order(data: np.ndarray) -> list[int]:
    if data.flags.c_contiguous or 0 in data.strides:
        return list(range(data.ndim))
    return axis_order(data.strides)


def _convert(array: Array, dtype: DTypeLike | None, copy: bool | None) -> Array:
    from dualk import ops

    dtype = dtypes.supported(array.dtype if dtype is None else dtype, array.device, "data")
    if dtype == array.dtype and not copy:
        return array
    if copy is False:
        raise ValueError(f"{array!r} cannot become {dtype} without a copy")
    return ops.reset(allocate(array.device, array.shape, dtype, axis_order(array.strides)), array)


def _share(data: Any, dtype: DTypeLike | None, device: Device) -> Array:
    if not (device.shares_host and isinstance(data, np.ndarray)):
        raise ValueError(f"a {type(data).__name__} cannot go to {device.name} without a copy")
    dtype = dtypes.supported(data.dtype if dtype is None else dtype, device, "data")
    shared = borrow_host(data, device, "data") if data.dtype == dtype else None
    if shared is None:
        raise ValueError(f"data cannot become aligned, native {dtype} in one buffer without a copy")
    return shared
