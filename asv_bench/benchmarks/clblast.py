"""CLBlast in float32, on dualk's arrays and queue. Its Python package lacks the convolution."""

import ctypes
import ctypes.util
from functools import partial
from typing import Any

import numpy as np

import dualk

from .common import Absent
from .libraries import Call, Dualk, back_to_back, peer_module, seconds_per_call

_ROW_MAJOR, _AS_IS, _TRANSPOSED, _CROSS_CORRELATION = map(ctypes.c_int, (101, 111, 112, 151))


class CLBlast(Dualk):
    """The peer "clblast:gpu" or "clblast:cpu". Its methods give calls that are ready to make."""

    def __init__(self, peer: str):
        device = peer.replace("clblast", "opencl")
        peer_module("pyopencl", beside=device)
        if (file := ctypes.util.find_library("clblast")) is None:
            raise Absent("CLBlast's library is not installed")
        super().__init__(device)
        self._library = ctypes.CDLL(file)

    def seconds(self, call: Call) -> float:
        return seconds_per_call(back_to_back(call, self.device.synchronize))

    def matmul(self, a: dualk.Array, b: dualk.Array, out: dualk.Array, beta: float = 0.0) -> Call:
        """GEMV for a vector, GEMM for a matrix, and strided batches for a stack."""
        if a.ndim == 1:
            a, b = b.T, a
        if b.ndim == 1:
            order, pitch = _order_and_pitch(a)
            shape = a.shape if order is _AS_IS else a.shape[::-1]
            return self._call("gemv", _ROW_MAJOR, order, *shape, 1.0, a, pitch, b, 1, beta, out, 1)
        if b.ndim == 2:
            a, out = (each.reshape(-1, each.shape[-1]) for each in (a, out))
        if out.ndim > 3:
            shortest = int(np.argmin(out.shape[:-2]))
            places = ((slice(None),) * shortest + (i,) for i in range(out.shape[shortest]))
            calls = [self.matmul(a[place], b[place], out[place], beta) for place in places]
            return lambda: [call() for call in calls]
        (a_order, _), (b_order, _) = map(_order_and_pitch, (a, b))
        left, right, target = (
            (each, _order_and_pitch(each)[1], *each.layout.strides[:-2]) for each in (a, b, out)
        )
        sizes, count = (*out.shape[-2:], a.shape[-1]), out.shape[:-2]
        arguments = a_order, b_order, *sizes, 1.0, *left, *right, beta, *target, *count
        return self._call("gemmStridedBatched" if count else "gemm", _ROW_MAJOR, *arguments)

    def conv2d(
        self, x: dualk.Array, w: dualk.Array, y: dualk.Array, stride: int, padding: int
    ) -> Call:
        geometry = *x.shape[1:], *w.shape[2:], padding, padding, stride, stride, 1, 1
        return self._call("convgemm", _CROSS_CORRELATION, *geometry, len(w), len(x), x, w, y)

    def _call(self, routine: str, *arguments: Any) -> Call:
        queue = ctypes.byref(ctypes.c_void_p(self.device.queue.int_ptr))
        function = getattr(self._library, f"CLBlastS{routine}")
        values = [value for each in arguments for value in _in_c(each)]
        return partial(_checked, partial(function, *values, queue, None), routine, arguments)


def _checked(call: Call, routine: str, kept_alive: tuple) -> None:
    if status := call():
        raise RuntimeError(f"CLBlast's {routine} failed with status {status}")


def _order_and_pitch(matrices: dualk.Array) -> tuple[ctypes.c_int, int]:
    down, across = matrices.layout.strides[-2:]
    return (_AS_IS, down) if across == 1 else (_TRANSPOSED, across)


def _in_c(value: Any) -> list[Any]:
    """An array is a buffer and an offset."""
    if isinstance(value, dualk.Array):
        array = value.to_pyopencl()
        offset = array.offset // array.dtype.itemsize
        return [ctypes.c_void_p(array.base_data.int_ptr), ctypes.c_size_t(offset)]
    if isinstance(value, ctypes.c_int):
        return [value]
    return [ctypes.c_float(value) if isinstance(value, float) else ctypes.c_size_t(value)]
