"""Many arrays of any shapes, described by tables so that a kernel can take them all at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, overload

import numpy as np

from dualk.arrays import dtypes, transfer
from dualk.arrays.array import Array
from dualk.arrays.groups import group_by
from dualk.arrays.hints import ArrayLike
from dualk.arrays.layout import (
    MAX_RANK,
    VECTOR_BYTES,
    Layout,
    as_items,
    dense_strides,
    padded,
    tabulate,
)
from dualk.runtime import recorder
from dualk.runtime.device import Device
from dualk.runtime.memory import Block, DevicePointer


class Ragged:
    """Many arrays of any shapes and one dtype on one device, which an op takes in one launch.

    Make one with `dualk.ragged`, which copies, or `Ragged.from_views`, which does not. An integer
    index gives an item as an Array, and a slice gives a Ragged.
    """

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
        self.device = device
        self.dtype = dtype
        self.layout = layout
        self.bases = bases
        """What the offsets of the layout start from: a pointer for each of its buffers."""
        self.blocks = blocks
        self.block_of = block_of
        """Which of the blocks holds each item."""
        self.writeable = writeable
        self.movable_blocks = tuple([block for block in blocks if block.may_move])
        """The blocks that must be checked before each use."""

    @classmethod
    def from_views(cls, views: Iterable[Array]) -> Ragged:
        """A Ragged of existing arrays, which are not copied."""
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
    def allocate(
        cls,
        device: Device,
        dtype: np.dtype,
        layout: Layout,
        take: Callable[[int], Block] | None = None,
    ) -> Ragged:
        """New items in a packed layout. Their memory comes from `take`, or else from the pool."""
        block = (take or device.pool.take)(layout.end * dtype.itemsize)
        return cls(device, dtype, layout, (block.pointer,), [block], layout.buffers)

    @classmethod
    def upload(
        cls, items: Sequence[np.ndarray], device: Device, name: str, dtype: np.dtype | None = None
    ) -> Ragged:
        """Copies of host arrays, in one buffer. Errors call them `name`."""
        given = (items[0].dtype if items else np.float32) if dtype is None else dtype
        dtype = dtypes.supported(given, device, name)
        layout, packed = pack_items(items, dtype, name)
        result = cls.allocate(device, dtype, layout)
        if packed.size:
            device.upload(result.bases[0], packed)
        return result

    @cached_property
    def layout_key(self) -> object:
        """Equal for Raggeds that differ only in where they lie."""
        if len(self.blocks) > 1:
            # Their blocks could lie at any distance from each other.
            return object()
        return _interned(self.device, self.dtype, self.layout.digest, self.writeable)

    @cached_property
    def view_key(self) -> object:
        """Equal only for the same views of the same memory."""
        return self.layout_key, self.blocks[0].memory_id, self.bases[0].address

    @cached_property
    def addresses(self) -> np.ndarray:
        """The address of each item's first element."""
        bases = np.array([base.address for base in self.bases], np.int64)
        return np.asarray(bases[self.layout.buffers] + self.layout.offsets * self.dtype.itemsize)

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
        """The address of the lowest byte of all, and one past the highest."""
        low, high = self.item_bounds
        return (int(low.min()), int(high.max())) if len(self) else (0, 0)

    def __repr__(self) -> str:
        return f"<Ragged of {len(self)} {self.dtype} on {self.device.name}>"

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __copy__(self) -> Ragged:
        with recorder.paused():
            layout, values = self.packed()
        copy = Ragged.allocate(self.device, self.dtype, layout)
        if values.size:
            self.device.upload(copy.bases[0], values)
        return copy

    def __deepcopy__(self, memo: object) -> Ragged:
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
        pointer = DevicePointer(block.pointer.buffer, int(self.addresses[index]))
        return Array(self.device, block, pointer, shape, strides, self.dtype, self.writeable)

    def __setitem__(self, index: int, values: ArrayLike) -> None:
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
        recorder.refuse("values cannot be read")
        layout, dtype = self.layout, self.dtype
        lows, highs = self.item_bounds
        results: list[Any] = [None] * len(self)
        for members in group_by(self.block_of):
            low, high = int(lows[members].min()), int(highs[members].max())
            wanted = layout.sizes[members].sum() * dtype.itemsize
            if not transfer.is_worth_reading_whole(high - low, wanted):
                for index in members.tolist():
                    results[index] = self[index].numpy()
                continue
            block = self.blocks[self.block_of[members[0]]]
            span = transfer.read_span(self.device, block, low, high).data
            for index, rank, shape, strides, offset in zip(
                members.tolist(),
                layout.ranks[members].tolist(),
                layout.shapes[members].tolist(),
                (layout.strides[members] * dtype.itemsize).tolist(),
                (self.addresses[members] - low).tolist(),
                strict=True,
            ):
                first = len(shape) - rank
                view = np.ndarray(shape[first:], dtype, span, offset, strides[first:])
                results[index] = view.copy("K")
        return results

    def packed(self) -> tuple[Layout, np.ndarray]:
        """The values in one host array, and the items' layout in it. Each element is there once."""
        layout = self.layout
        views = np.column_stack(
            [self.addresses, layout.ranks, layout.shapes, layout.strides * (layout.shapes > 1)]
        )
        _, firsts, kinds = np.unique(views, return_index=True, return_inverse=True, axis=0)
        distinct, positions = np.unique(firsts[kinds.ravel()], return_inverse=True)
        steps = layout.strides != 0
        shapes = np.where(steps, layout.shapes, np.minimum(layout.shapes, 1))
        stored = self.broadcast_to(layout.ranks, shapes).take(distinct)
        packed, values = pack_items(stored.numpy(), self.dtype, "items")
        packed = packed.take(positions)
        width = packed.shapes.shape[1]
        shapes, strides = layout.shapes[:, -width:], packed.strides * steps[:, -width:]
        return Layout(layout.ranks, shapes, strides, packed.offsets, packed.buffers), values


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
            order = transfer.memory_order(item)
            strides[index, -item.ndim :] = dense_strides(item.shape, order)
            items[index] = item.transpose(order)
    layout = Layout.packed(ranks, shapes, dtype.itemsize, strides)
    packed = np.zeros(layout.end, dtype)
    for item, offset in zip(items, layout.offsets.tolist(), strict=True):
        packed[offset : offset + item.size] = item.ravel()
    return layout, packed


@lru_cache(maxsize=8192)
def _interned(*parts: object) -> object:
    """One object for equal parts, which is quicker to hash than they are."""
    return object()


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
