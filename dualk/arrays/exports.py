"""dualk's arrays as other libraries take them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.arrays import dlpack
from dualk.arrays.layout import view_of_address
from dualk.arrays.strided import Strided
from dualk.runtime import recorder

_HOST = dlpack.CPU, 0
_NO_STREAM = -1
"""A consumer that gives this keeps the order itself."""


def host_view(array: Strided) -> np.ndarray:
    """Wait for the device, and give its memory to NumPy."""
    if not array.is_on_host:
        raise ValueError(f"{array!r} cannot become a NumPy array without a copy")
    recorder.refuse("values cannot be read")
    array.device.synchronize()
    return _view(array)


def dlpack_device(array: Strided) -> tuple[int, int]:
    """DLPack's type and number of the device."""
    if array.is_on_host:
        return _HOST
    device = array.device
    return dlpack.CUDA if device.backend == "cuda" else dlpack.OPENCL, device.index


def to_dlpack(
    array: Strided,
    stream: int | None,
    max_version: tuple[int, int] | None,
    wanted: tuple[int, int] | None,
    copy: bool | None,
    copied: Callable[[bool], Strided],
) -> Any:
    """A DLPack capsule. `copied(to_host)` makes a copy of the array, if one is needed."""
    home = dlpack_device(array)
    target = home if wanted is None else (int(wanted[0]), int(wanted[1]))
    if target not in (home, _HOST) or target[0] == dlpack.OPENCL:
        raise BufferError(
            f"{array!r} cannot go to DLPack device {target}; use .numpy() or .to_pyopencl()"
        )
    if target == _HOST and stream not in (None, _NO_STREAM):
        raise ValueError(f"stream must be None for host memory, not {stream!r}")
    obstacle = "it is not on the host" if target != home else _obstacle(array, max_version)
    if obstacle and copy is False:
        raise BufferError(f"{array!r} cannot be exported without a copy: {obstacle}")
    is_copy = bool(copy or obstacle)
    if is_copy:
        recorder.refuse("values cannot be read")
        array = copied(target != home)
    view = host_view(array) if target == _HOST else _cuda_view(array, stream)
    return dlpack.pack(view, target, max_version, is_copy)


def cuda_array_interface(array: Strided) -> dict[str, Any]:
    device: Any = array.device
    if device.backend != "cuda" or device.shares_host:
        raise AttributeError(f"{array!r} is not on a CUDA device, so it has no CUDA interface")
    device.pool.export(array.block, None)
    return {
        "version": 3,
        "data": (array.pointer.address if array.size else 0, not array.writeable),
        "shape": array.shape,
        "strides": None if _view(array).flags.c_contiguous else array.strides,
        "typestr": array.dtype.str,
        "stream": device.submit(int),  # As a command, `int` gives the handle of its stream.
    }


def _obstacle(array: Strided, max_version: tuple[int, int] | None) -> str | None:
    if array.size and array.bounds[0] < array.pointer.address:
        return "it has a negative stride, on which some consumers abort"
    if not array.writeable and (max_version is None or max_version < dlpack.VERSION):
        return "it is read-only, which DLPack before version 1 cannot say"
    return None


def _cuda_view(array: Strided, handle: int | None) -> np.ndarray:
    device: Any = array.device
    stream = None
    if handle != _NO_STREAM:
        if not isinstance(handle, int | None) or (handle or 0) < 0:
            raise ValueError(f"stream must be None, -1 or a CUDA stream's handle, not {handle!r}")
        stream = device.stream_of(handle)
        device.signal(stream)
    # Any other stream may be destroyed before the memory is reused.
    device.pool.export(array.block, stream if stream is device.own_stream else None)
    return _view(array)


def _view(array: Strided) -> np.ndarray:
    array.block.check()
    # The stride of an axis that is never stepped along means nothing, so it need not be negative.
    strides = tuple(
        stride if length > 1 and array.size else abs(stride)
        for length, stride in zip(array.shape, array.strides, strict=True)
    )
    address = array.pointer.address
    return view_of_address(address, array.shape, strides, array.dtype, array.writeable, array)
