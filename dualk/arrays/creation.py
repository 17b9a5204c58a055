"""Making arrays on a device."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike
from dualk.arrays.imports import borrow_host, imported, pin_storage
from dualk.arrays.ragged import Ragged
from dualk.runtime import discovery, recorder
from dualk.runtime.device import Device
from dualk.runtime.discovery import DeviceLike

ShapeLike = SupportsIndex | Sequence[SupportsIndex]


def empty(shape: ShapeLike, dtype: DTypeLike = np.float32, *, device: DeviceLike = None) -> Array:
    """A new array in C order, with undefined contents.

    Parameters
    ----------
    shape : int or sequence of int
    dtype : dtype, default float32
    device : Device or str, optional
        By default, `dualk.device()`.
    """
    lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if min(lengths, default=0) < 0:
        raise ValueError(f"shape {lengths} has a negative length")
    target = discovery.device(device)
    return Array.allocate(target, lengths, dtypes.supported(dtype, target, "the array"))


def zeros(shape: ShapeLike, dtype: DTypeLike = np.float32, *, device: DeviceLike = None) -> Array:
    """A new array of zeros in C order.

    Parameters
    ----------
    shape : int or sequence of int
    dtype : dtype, default float32
    device : Device or str, optional
        By default, `dualk.device()`.
    """
    array = empty(shape, dtype, device=device)
    if array.size:
        array.device.clear(array.pointer, array.nbytes)
    return array


def asarray(
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Array:
    """`data` as an Array on a device, with its axes in the same order in memory.

    A copy is made at once, even inside a recording.

    Parameters
    ----------
    data : array_like
        Host data is copied. An array on a device, dualk's or another library's, is shared unless
        its dtype or device has to change.
    dtype : dtype, optional
    device : Device or str, optional
        By default the one that `data` is on, or else `dualk.device()`.
    copy : bool, optional
        True always copies. False shares memory, the host's too on a CPU, or raises a ValueError.

    Examples
    --------
    >>> a = dualk.asarray([[1, 2], [3, 4]], "float32")
    """
    values = imported(data, "data")
    if isinstance(values, Ragged):
        raise TypeError("data is a Ragged; take one of its items")
    is_on_device = isinstance(values, Array)
    target = discovery.device(values.device if is_on_device and device is None else device)
    wanted = None if dtype is None else dtypes.supported(dtype, target, "data")
    if isinstance(values, Array) and values.device is target:
        return _converted(values, values.dtype if wanted is None else wanted, copy)
    if copy is False:
        shared = _shared(values, wanted, target)
        pin_storage(data)
        return shared
    with recorder.paused():
        return Array.upload(np.asarray(values, wanted), target, "data")


def ragged(
    arrays: Iterable[ArrayLike], dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Ragged:
    """A Ragged with copies of arrays of any shapes, in one buffer.

    Parameters
    ----------
    arrays : iterable of array_like
        Each keeps the order of its axes in memory.
    dtype : dtype, optional
        By default that of the arrays, which must agree.
    device : Device or str, optional
        By default the one that the first array is on, or else `dualk.device()`.

    Examples
    --------
    >>> r = dualk.ragged([np.ones(3, "f4"), np.ones((2, 5), "f4")])
    """
    items = [imported(item, "arrays") for item in arrays]
    if device is None and items and isinstance(items[0], Array):
        device = items[0].device
    target = discovery.device(device)
    wanted = None if dtype is None else dtypes.supported(dtype, target, "arrays")
    with recorder.paused():
        return Ragged.upload([np.asarray(item, wanted) for item in items], target, "arrays", wanted)


def _converted(array: Array, dtype: np.dtype, copy: bool | None) -> Array:
    if dtype == array.dtype and not copy:
        return array
    if copy is False:
        raise ValueError(f"{array!r} cannot become {dtype} without a copy")
    return array.copied_now(dtype)


def _shared(data: object, dtype: np.dtype | None, device: Device) -> Array:
    if not (device.shares_host and isinstance(data, np.ndarray)):
        raise ValueError(f"a {type(data).__name__} cannot go to {device.name} without a copy")
    dtype = dtypes.supported(data.dtype if dtype is None else dtype, device, "data")
    shared = borrow_host(data, device, "data") if data.dtype == dtype else None
    if shared is None:
        raise ValueError(f"data cannot become aligned, native {dtype} in one buffer without a copy")
    return shared
