"""DLPack's capsules, as dlpack.h 1.x lays them out."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.layout import Shape, dense_strides

VERSION = (1, 0)
CPU, CUDA, CUDA_HOST, OPENCL, CUDA_MANAGED = 1, 2, 3, 4, 13
_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}
"""By NumPy's kind, which for bfloat16 is V."""

_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def unpack(capsule: Any, name: str) -> tuple[int, Shape, Shape, np.dtype, bool]:
    """The address, shape, strides in bytes, dtype, and whether the memory may be written.

    The capsule is not consumed: the memory lasts as long as it does. One from before version 1
    cannot say that it may be written, and a write to a copy would be lost.
    """
    tensor, header = _open(capsule)
    kind = tensor.code, tensor.bits, tensor.lanes
    dtype = next((each for each in dtypes.ALL if _kind(each) == kind), None)
    if dtype is None:
        raise TypeError(f"{name} has a dtype that dualk lacks: DLPack's (code, bits, lanes) {kind}")
    shape = tuple(tensor.shape[: tensor.rank])
    steps = tensor.strides[: tensor.rank] if tensor.strides else dense_strides(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    writeable = header is not None and not header.flags & (_READ_ONLY | _IS_COPIED)
    return tensor.data + tensor.byte_offset, shape, strides, dtype, writeable


def pack(
    view: np.ndarray, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool
) -> Any:
    """A capsule of a view whose memory may be on any device.

    NumPy makes it, since its deleter is in C, and so is safe on any thread and during exit.
    """
    capsule = view.view(dtypes.bits(view.dtype)).__dlpack__(max_version=max_version)
    tensor, header = _open(capsule)
    tensor.device, tensor.code = device, _CODES[view.dtype.kind]
    if header is not None and is_copy:
        header.flags |= _IS_COPIED
    return capsule


def _kind(dtype: np.dtype) -> tuple[int, int, int]:
    return _CODES[dtype.kind], 8 * dtype.itemsize, 1


def _open(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    name = _get_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_get_pointer(capsule, name)), None
    header = _Versioned.from_address(_get_pointer(capsule, b"dltensor_versioned"))
    if header.major != VERSION[0]:
        raise BufferError(f"dualk reads DLPack {VERSION[0]}.x, not {header.major}.{header.minor}")
    return header.tensor, header
