"""Many arrays of any shapes, described by tables so that a kernel can take them all at once."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from dualk.arrays.array import Array, Named
from dualk.arrays.layout import VECTOR_BYTES, Layout, as_items, padded, tabulate
from dualk.runtime.device import Device
from dualk.runtime.memory import Block, DevicePointer


class Ragged(Named):
    """Arrays of one dtype on one device. Make one with `dualk.ragged` or `Ragged.from_views`."""

    def __init__(
        self,
        device: Device,
        dtype: np.dtype,
        layout: Layout,
        bases: tuple[DevicePointer, ...],
        blocks: Sequence[Block],
        block_of: np.ndarray,
        writeable: bool = True,
    ):
        super().__init__()
        self.device = device
        self.dtype = dtype
        self.layout = layout
        self.bases = bases
        """What the offsets of the layout start from: a place for each of its buffers."""
        self.blocks = blocks
        self.block_of = block_of
        """Which of the blocks holds each item."""
        self.writeable = writeable

    @classmethod
    def from_views(cls, views: Iterable[Array]) -> Ragged:
        """Gather existing arrays, without copying them."""
        views = list(views)
        if not views:
            raise ValueError("views is empty; dualk.ragged([]) makes a Ragged with no items")
        first = views[0]
        for index, view in enumerate(views):
            if not isinstance(view, Array):
                raise TypeError(f"item {index} is a {type(view).__name__}, not a dualk Array")
            if view.device is not first.device:
                raise ValueError(
                    f"item {index} is on {view.device.name}, and item 0 on {first.device.name}"
                )
            if view.dtype != first.dtype:
                raise TypeError(f"item {index} is {view.dtype}, and item 0 is {first.dtype}")
        blocks, block_of = _number([view.block for view in views])
        addresses = np.array([view.pointer.address for view in views], np.int64)
        bases, buffers, offsets = _rebase(first.device, blocks, block_of, addresses)
        itemsize = first.dtype.itemsize
        ranks, shapes = tabulate([view.shape for view in views], padding=1)
        _, strides = tabulate([view.strides for view in views], padding=0)
        layout = Layout(ranks, shapes, strides // itemsize, offsets // itemsize, buffers)
        writeable = all(view.writeable for view in views)
        return cls(first.device, first.dtype, layout, bases, blocks, block_of, writeable)

    @classmethod
    def from_stack(cls, stack: Array) -> Ragged:
        """The items `stack[0]`, `stack[1]` and so on, without a Python object for each."""
        view = stack.layout
        items = as_items(view._replace(shape=view.shape[1:], strides=view.strides[1:]), len(stack))
        offsets = items.offsets + view.strides[0] * np.arange(len(stack))
        layout = Layout(items.ranks, items.shapes, items.strides, offsets, items.buffers)
        base = stack.pointer.moved(-view.misalignment * view.dtype.itemsize)
        return cls(
            stack.device, view.dtype, layout, (base,), [stack.block], items.buffers, stack.writeable
        )

    @classmethod
    def allocate(cls, device: Device, dtype: np.dtype, layout: Layout) -> Ragged:
        """New memory, with undefined contents, for a packed layout."""
        block = device.pool.take(int(layout.extents[1].max(initial=0)) * dtype.itemsize)
        return cls(device, dtype, layout, (block.pointer,), [block], layout.buffers)

    @cached_property
    def addresses(self) -> np.ndarray:
        """Of each item's first element."""
        bases = np.array([base.address for base in self.bases], np.int64)
        return bases[self.layout.buffers] + self.layout.offsets * self.dtype.itemsize

    @cached_property
    def item_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The address of each item's lowest byte, and one past its highest."""
        low, high = (
            self.addresses + (edge - self.layout.offsets) * self.dtype.itemsize
            for edge in self.layout.extents
        )
        return low, high

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low, high = self.item_bounds
        return (int(low.min()), int(high.max())) if len(self) else (0, 0)

    def __repr__(self) -> str:
        return f"<Ragged of {len(self)} {self.dtype} on {self.device.name}>"

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> Any:
        from dualk.arrays import pickling

        return pickling.load_ragged, (pickling.ragged_state(self),)

    def __copy__(self) -> Ragged:
        from dualk.arrays import pickling

        return pickling.load_ragged(pickling.ragged_state(self), self.device)

    def __deepcopy__(self, memo: Any) -> Ragged:
        return self.__copy__()

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Ragged: ...
    def __getitem__(self, index: int | slice) -> Array | Ragged:
        if isinstance(index, slice):
            return self.take(np.arange(len(self))[index])
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} is out of range for {self!r}")
        shape = self.layout.shape(index)
        row = (self.layout.strides[index] * self.dtype.itemsize).tolist()
        strides = tuple(row[len(row) - len(shape) :])
        block = self.blocks[self.block_of[index]]
        place = DevicePointer(block.pointer.buffer, int(self.addresses[index]))
        return Array(self.device, block, place, shape, strides, self.dtype, self.writeable)

    def __setitem__(self, index: int, values: Any) -> None:
        self[operator.index(index)][...] = values

    def take(self, items: np.ndarray) -> Ragged:
        """The items at an array of positions, without copying them."""
        return self._with(self.layout.take(items), self.block_of[items])

    def broadcast_to(self, ranks: np.ndarray, shapes: np.ndarray) -> Ragged:
        """Items that repeat their axes of length 1, for a table of shapes that they fit."""
        layout = self.layout
        strides = padded(layout.strides * (layout.shapes != 1), shapes.shape[1], 0)
        return self._with(
            Layout(ranks, shapes, strides, layout.offsets, layout.buffers), self.block_of
        )

    def _with(self, layout: Layout, block_of: np.ndarray) -> Ragged:
        return Ragged(
            self.device, self.dtype, layout, self.bases, self.blocks, block_of, self.writeable
        )

    def numpy(self) -> list[np.ndarray]:
        """Wait for the device, and copy the items to the host."""
        from dualk.arrays.transfer import download_items

        return download_items(self)


def _number(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each value's position among them."""
    positions: dict[Any, int] = {}
    numbers = [positions.setdefault(value, len(positions)) for value in values]
    return list(positions), np.array(numbers, np.int64)


def _rebase(
    device: Device, blocks: list[Block], block_of: np.ndarray, addresses: np.ndarray
) -> tuple[tuple[DevicePointer, ...], np.ndarray, np.ndarray]:
    """A base for each pointer that a kernel needs; and each item's base and bytes from it."""
    reached = [blocks[0] if device.flat_addresses else block for block in blocks]
    buffers, buffer_of = _number([block.pointer.buffer for block in reached])
    buffer_of = buffer_of[block_of]
    lowest = np.full(len(buffers), addresses.max())
    np.minimum.at(lowest, buffer_of, addresses)
    lowest -= lowest % VECTOR_BYTES
    return (
        tuple(map(DevicePointer, buffers, lowest.tolist())),
        buffer_of,
        addresses - lowest[buffer_of],
    )
