"""A strided array on a device."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualk.arrays.layout import (
    MAX_RANK,
    VECTOR_BYTES,
    ArrayLayout,
    Shape,
    byte_bounds,
    view_of_address,
)
from dualk.runtime.device import Device
from dualk.runtime.memory import MADE_UP_ADDRESSES, Block, DevicePointer

_tokens = itertools.count()


class Named:
    """An operand whose layout never changes, so that a token, never reused, can stand for it."""

    __slots__ = ("token",)

    def __init__(self) -> None:
        self.token = next(_tokens)


class Array(Named):
    """A view of device memory. Make one with `dualk.asarray`, `dualk.empty` or `dualk.zeros`."""

    __slots__ = ("_dtype", "_shape", "_strides", "block", "device", "pointer", "writeable")

    def __init__(
        self,
        device: Device,
        block: Block,
        pointer: DevicePointer,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        writeable: bool = True,
    ):
        if len(shape) > MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
        super().__init__()
        self.device = device
        self.block = block
        self.pointer = pointer
        self.writeable = writeable
        self._shape = shape
        self._strides = strides
        self._dtype = dtype

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return self._strides

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def bases(self) -> tuple[DevicePointer, ...]:
        return (self.pointer,)

    @property
    def layout(self) -> ArrayLayout:
        itemsize = self._dtype.itemsize
        strides = tuple(stride // itemsize for stride in self._strides)
        return ArrayLayout(
            self._shape, strides, self._dtype, self.pointer.address % VECTOR_BYTES // itemsize
        )

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of the lowest byte, and one past the highest."""
        return byte_bounds(self.pointer.address, self._shape, self._strides, self._dtype.itemsize)

    @property
    def is_on_host(self) -> bool:
        """Whether its address is one of the host's, which NumPy can use."""
        return self.device.shares_host and self.pointer.address < MADE_UP_ADDRESSES

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from dualk.arrays import exports

        return exports.cuda_array_interface(self)

    def __repr__(self) -> str:
        return f"<Array {self._shape} {self._dtype} on {self.device.name}>"

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is not False:
            return np.asarray(self.numpy(), dtype)
        from dualk.arrays import exports

        return np.asarray(exports.host_view(self), dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from dualk.arrays import exports

        return exports.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        from dualk.arrays import exports

        return exports.dlpack_device(self)

    def __reduce__(self) -> Any:
        from dualk.arrays import pickling

        return pickling.load_array, (pickling.array_state(self),)

    def __copy__(self) -> Array:
        from dualk.arrays.creation import asarray

        return asarray(self, copy=True)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    def __getitem__(self, key: Any) -> Array:
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        # With an ellipsis, NumPy returns a view even of one element, and so reads nothing.
        index = tuple(parts if ... in parts else [*parts, ...])
        return self._view(operator.itemgetter(index))

    def __setitem__(self, key: Any, values: Any) -> None:
        from dualk import ops

        ops.reset(self[key], values)

    def transpose(self, *axes: Any) -> Array:
        return self._view(operator.methodcaller("transpose", *axes))

    def reshape(self, *shape: Any) -> Array:
        """A view of another shape; a ValueError where NumPy would copy."""
        return self._view(operator.methodcaller("reshape", *shape, copy=False))

    def broadcast_to(self, shape: Shape) -> Array:
        """A view that repeats elements, by NumPy's rules."""
        shape = tuple(map(operator.index, shape))
        if shape == self._shape:
            return self
        if np.broadcast_shapes(self._shape, shape) != shape:
            raise ValueError(f"shape {self._shape} does not broadcast to {shape}")
        kept = [0 if n == 1 else step for n, step in zip(self._shape, self._strides, strict=True)]
        return self.restrided(shape, (0,) * (len(shape) - self.ndim) + tuple(kept))

    def numpy(self) -> np.ndarray:
        """Wait for the device, and copy the values to the host."""
        from dualk.arrays.transfer import download

        return download(self)

    def to_pyopencl(self) -> Any:
        """A `pyopencl.array.Array` of the same memory, on the queue that dualk uses."""
        if self.device.backend != "opencl":
            raise ValueError(f"{self!r} is not on an OpenCL device")
        from kernels_cl.interchange import export

        return export(self)

    def restrided(self, shape: Shape, strides: Shape, offset: int = 0) -> Array:
        """Any view of the same block, in bytes. Nothing checks that it stays inside."""
        pointer = self.pointer.moved(offset)
        return Array(self.device, self.block, pointer, shape, strides, self._dtype, self.writeable)

    def _view(self, transform: Callable[[np.ndarray], np.ndarray]) -> Array:
        """Let NumPy work out the view, on a stand-in whose memory is never touched."""
        shape, strides, address = operator.attrgetter("shape", "strides", "ctypes.data")(
            transform(
                view_of_address(self.pointer.address, self._shape, self._strides, self._dtype)
            )
        )
        return self.restrided(shape, strides, address - self.pointer.address if all(shape) else 0)


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    raise IndexError(
        f"an Array takes integers, slices, ... and None as indices, not {type(part).__name__}; "
        "ops.copy takes index arrays"
    )
