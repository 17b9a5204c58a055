"""An array on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dualk import operators
from dualk.arrays import dtypes, exports, printing, transfer
from dualk.arrays.arithmetic import Arithmetic
from dualk.arrays.hints import ArrayLike
from dualk.arrays.layout import axis_order
from dualk.arrays.strided import Index
from dualk.runtime import discovery, recorder
from dualk.runtime.device import Device

_CALL_METHODS = np.sum, np.mean, np.min, np.max, np.amin, np.amax, np.any, np.all
"""NumPy's functions that would call a method of the same name."""


class Array(Arithmetic):
    """An array on a device. Make one with `dualk.asarray`, `dualk.empty` or `dualk.zeros`.

    Indexing, `T`, `mT`, `transpose`, `reshape`, `broadcast_to` and `sliding_window_view` give
    views, and assigning to an index writes on the device. Operators, `astype`, `copy` and
    reductions such as `sum` run there too. `numpy`, `item`, `tolist` and `print` wait for the
    device, and copy values to the host.
    """

    __slots__ = ()

    @classmethod
    def upload(cls, data: np.ndarray, device: Device, name: str) -> Array:
        """A copy of host data, with its axes in the same order in memory. Errors call it `name`."""
        dtype = dtypes.supported(data.dtype, device, name)
        order = transfer.memory_order(data)
        array = cls.allocate(device, data.shape, dtype, order)
        if array.size:
            device.upload(array.pointer, np.ascontiguousarray(data.transpose(order), dtype))
        return array

    def numpy(self) -> np.ndarray:
        """Wait for the device, and copy the values to the host."""
        recorder.refuse("values cannot be read")
        if not self.size:
            return np.empty(self.shape, self.dtype)
        low, high = self.bounds
        if not transfer.is_worth_reading_whole(high - low, self.nbytes):
            return self.copied_now(self.dtype).numpy()
        span = transfer.read_span(self.device, self.block, low, high)
        offset = self.pointer.address - low
        view = np.ndarray(self.shape, self.dtype, span.data, offset, self.strides)
        return view if view.flags.forc else view.copy("K")

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"item takes an array of one element, not {self!r}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
        return self.numpy().tolist()

    def copied_now(self, dtype: np.dtype) -> Array:
        """A dense copy on the same device, which is made at once even inside a recording."""
        copy = Array.allocate(self.device, self.shape, dtype, axis_order(self.strides))
        with recorder.paused():
            operators.get().reset(copy, self)
        return copy

    def to_pyopencl(self) -> Any:
        """A `pyopencl.array.Array` of the same memory, on the queue that dualk uses."""
        if self.device.backend != "opencl":
            raise ValueError(f"{self!r} is not on an OpenCL device")
        return discovery.opencl_interchange().export(self)

    def __setitem__(self, key: Index, values: ArrayLike) -> None:
        operators.get().reset(self[key], values)

    def __contains__(self, value: ArrayLike) -> bool:
        matches: Any = self == value
        return matches is not False and bool(matches.size and matches.max())

    def __str__(self) -> str:
        if recorder.active.recorder is not None:
            return repr(self)
        return printing.formatted(self, Array.numpy)

    def __format__(self, spec: str) -> str:
        if spec and self.ndim:
            raise TypeError(f"only a 0-d array takes a format such as {spec!r}, not {self!r}")
        return format(self.item(), spec) if spec else str(self)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __copy__(self) -> Array:
        return self.copied_now(self.dtype)

    def __deepcopy__(self, memo: object) -> Array:
        return self.copied_now(self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            return np.asarray(exports.host_view(self), dtype, copy=False)
        return np.asarray(self.numpy(), dtype)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """NumPy's functions compute on the host, and give NumPy's arrays."""
        if not all(issubclass(each, Array | np.ndarray) for each in types):
            return NotImplemented
        if function in _CALL_METHODS and args and args[0] is self:
            args = self.numpy(), *args[1:]
        return getattr(function, "_implementation", function)(*args, **options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exports.cuda_array_interface(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(self)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        def copied(to_host: bool) -> Array:
            if to_host:
                return Array.upload(self.numpy(), discovery.device("numpy"), "the array")
            return self.copied_now(self.dtype)

        return exports.to_dlpack(self, stream, max_version, dl_device, copy, copied)
