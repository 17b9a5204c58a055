"""A strided view of device memory: the part of an Array that never touches its values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from types import EllipsisType
from typing import Any, Self, SupportsIndex

import numpy as np

from dualk.arrays.layout import (
    MAX_RANK,
    VECTOR_BYTES,
    ArrayLayout,
    Shape,
    byte_bounds,
    dense_strides,
    view_of_address,
)
from dualk.runtime.device import Device
from dualk.runtime.memory import MADE_UP_ADDRESSES, Block, DevicePointer

IndexPart = SupportsIndex | slice | EllipsisType | None
Index = IndexPart | tuple[IndexPart, ...]


class LayoutKey:
    """All that is true of an array wherever it lies. Like arrays share one, quick to hash."""

    def __init__(
        self,
        device: Device,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        misaligned_bytes: int,
        writeable: bool,
    ):
        # `device` and `writeable` serve only to tell keys apart, in the cache below.
        if len(shape) > MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
        self._parts = shape, strides, dtype, misaligned_bytes
        self.reach = byte_bounds(0, shape, strides, dtype.itemsize)
        """The bounds of an array whose first element is at address 0."""

    @cached_property
    def layout(self) -> ArrayLayout:
        shape, strides, dtype, misaligned_bytes = self._parts
        steps = tuple(stride // dtype.itemsize for stride in strides)
        return ArrayLayout(shape, steps, dtype, misaligned_bytes // dtype.itemsize)


_layout_key = lru_cache(maxsize=8192)(LayoutKey)


class Strided:
    """A shape, strides and a dtype over a block of device memory."""

    __slots__ = (
        "_dtype",
        "_shape",
        "_strides",
        "_writeable",
        "block",
        "device",
        "layout_key",
        "movable_blocks",
        "pointer",
        "view_key",
    )

    def __init__(
        self,
        device: Device,
        block: Block,
        pointer: DevicePointer,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        writeable: bool = True,
        layout_key: LayoutKey | None = None,
    ):
        self.device = device
        self.block = block
        self.pointer = pointer
        """To the first element."""
        self.movable_blocks = (block,) if block.may_move else ()
        """The blocks that must be checked before each use."""
        self._writeable = writeable
        self._shape = shape
        self._strides = strides
        self._dtype = dtype
        address = pointer[1]
        self.layout_key = key = layout_key or _layout_key(
            device, shape, strides, dtype, address % VECTOR_BYTES, writeable
        )
        self.view_key: object = key, block.memory_id, address
        """Equal only for the same view of the same memory."""

    @classmethod
    def allocate(
        cls,
        device: Device,
        shape: Shape,
        dtype: np.dtype,
        order: Sequence[int] | None = None,
        take: Callable[[int], Block] | None = None,
    ) -> Self:
        """A new dense array, with its axes in `order` from outermost to innermost.

        Its memory comes from `take`, or else from the device's pool.
        """
        block = (take or device.pool.take)(math.prod(shape) * dtype.itemsize)
        strides = tuple(stride * dtype.itemsize for stride in dense_strides(shape, order))
        return cls(device, block, block.pointer, shape, strides, dtype)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next, along each axis."""
        return self._strides

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @property
    def writeable(self) -> bool:
        """Whether it may be an output."""
        return self._writeable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        layout = self._shape, self._strides, self._dtype
        Strided.__init__(self, self.device, self.block, self.pointer, *layout, value)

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
    def T(self) -> Self:
        """The view with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """The view with its last two axes exchanged, which transposes each matrix of a stack."""
        return self._view(operator.attrgetter("mT"))

    @property
    def layout(self) -> ArrayLayout:
        """The shape, strides and alignment, in elements, as plans need them."""
        return self.layout_key.layout

    @property
    def bases(self) -> tuple[DevicePointer, ...]:
        """The pointers that a kernel gets: one, where a Ragged may have several."""
        return (self.pointer,)

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of the lowest byte, and one past the highest."""
        (low, high), address = self.layout_key.reach, self.pointer[1]
        return address + low, address + high

    @property
    def is_on_host(self) -> bool:
        """Whether its address is one of the host's, which NumPy can use."""
        return self.device.shares_host and self.pointer.address < MADE_UP_ADDRESSES

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._shape} {self._dtype} on {self.device.name}>"

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Index) -> Self:
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        # With an ellipsis, NumPy returns a view even of one element, and so reads nothing.
        index = tuple(parts if ... in parts else [*parts, ...])
        return self._view(operator.itemgetter(index))

    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex] | None) -> Self:
        """The view with its axes in another order, as `numpy.ndarray.transpose` gives."""
        return self._view(operator.methodcaller("transpose", *axes))

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> Self:
        """The view of another shape; a ValueError where NumPy would copy."""
        return self._view(operator.methodcaller("reshape", *shape, copy=False))

    def broadcast_to(self, shape: Sequence[SupportsIndex]) -> Self:
        """The view that repeats elements, by NumPy's rules."""
        lengths = tuple(map(operator.index, shape))
        if lengths == self._shape:
            return self
        if np.broadcast_shapes(self._shape, lengths) != lengths:
            raise ValueError(f"shape {self._shape} does not broadcast to {lengths}")
        kept = [0 if n == 1 else step for n, step in zip(self._shape, self._strides, strict=True)]
        return self.unchecked_view(lengths, (0,) * (len(lengths) - self.ndim) + tuple(kept))

    def sliding_window_view(
        self, window_shape: int | Sequence[int], axis: int | Sequence[int] | None = None
    ) -> Self:
        """The view of every window, as `numpy.lib.stride_tricks.sliding_window_view` gives.

        Parameters
        ----------
        window_shape : int or sequence of int
            The window's length along each of `axis`. These become the view's last axes.
        axis : int or sequence of int, optional
            By default, all of them.

        Returns
        -------
        Array
            It can be an output once it is sliced so that its windows do not overlap.

        Examples
        --------
        >>> images = dualk.zeros((8, 3, 32, 32))
        >>> pooled = images.sliding_window_view((3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
        """
        windows: Any = np.lib.stride_tricks.sliding_window_view
        # The windows of a stand-in would lose bfloat16, so they are taken of its bits.
        return self._view(lambda view: windows(view.view(f"u{view.itemsize}"), window_shape, axis))

    def restrided(
        self,
        shape: Sequence[SupportsIndex],
        strides: Sequence[SupportsIndex],
        offset: SupportsIndex = 0,
    ) -> Self:
        """Any view of the same memory, as `numpy.lib.stride_tricks.as_strided` gives.

        Parameters
        ----------
        shape, strides : sequence of int
            The strides are in bytes, and must be whole elements.
        offset : int
            The bytes from this array's first element to the view's.

        Raises
        ------
        ValueError
            If the view reaches outside the array that this one was cut from.

        Examples
        --------
        >>> windows = dualk.zeros(8).restrided((6, 3), (4, 4))
        """
        lengths, steps = tuple(map(operator.index, shape)), tuple(map(operator.index, strides))
        offset, itemsize = operator.index(offset), self._dtype.itemsize
        if len(lengths) != len(steps) or min(lengths, default=0) < 0:
            raise ValueError(f"shape {lengths} and strides {steps} do not make a view")
        if math.prod(filter(None, lengths)) * itemsize >> 63 or any(abs(n) >> 63 for n in steps):
            raise ValueError(f"shape {lengths} with strides {steps} does not fit in 64 bits")
        if any(nbytes % itemsize for nbytes in (offset, *steps)):
            raise ValueError(f"strides {steps} and offset {offset} must be multiples of {itemsize}")
        view = self.unchecked_view(lengths, steps, offset if all(lengths) else 0)
        (low, high), (start, end) = view.bounds, self.block.bounds
        if view.size and not start <= low < high <= end:
            raise ValueError(
                f"the view reaches bytes {low - start} to {high - start} "
                f"of an array of {end - start}"
            )
        return view

    def unchecked_view(self, shape: Shape, strides: Shape, offset: int = 0) -> Self:
        """`restrided`, for Python integers that are known to stay inside the block."""
        pointer = self.pointer.moved(offset) if offset else self.pointer
        return type(self)(
            self.device, self.block, pointer, shape, strides, self._dtype, self._writeable
        )

    def _view(self, transform: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The view that NumPy works out, on a stand-in whose memory is never touched."""
        address = self.pointer.address
        view = transform(view_of_address(address, self._shape, self._strides, self._dtype))
        offset = view.ctypes.data - address if view.size else 0
        return self.unchecked_view(view.shape, view.strides, offset)


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    raise IndexError(
        f"an Array takes integers, slices, ... and None as indices, not {type(part).__name__}; "
        "ops.copy takes index arrays"
    )
