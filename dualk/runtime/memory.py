"""Pooled device memory.

All of dualk's work on a device runs in the order it was submitted, so a block may be handed out
again as soon as Python drops it: its next user is queued behind its last.
"""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from dualk.runtime import forks

if TYPE_CHECKING:
    from dualk.runtime.device import Device

Result = TypeVar("Result")

ALIGNMENT = 256
SLAB_BYTES = 32 << 20
LARGEST_IN_SLAB = 4 << 20
IDLE_ALLOWANCE = 256 << 20
MADE_UP_ADDRESSES = 1 << 58
"""A buffer whose driver hides its address gets a range from here, beyond any real one."""


@dataclass(eq=False)
class Buffer:
    """One allocation of the driver. Addresses are unique on a device, so they show overlap."""

    handle: Any
    address: int
    nbytes: int
    blocks_in_use: int = 0


class DevicePointer(NamedTuple):
    """A byte of device memory."""

    buffer: Buffer
    address: int

    @property
    def offset(self) -> int:
        return self.address - self.buffer.address

    def moved(self, nbytes: int) -> DevicePointer:
        return DevicePointer(self.buffer, self.address + nbytes)


NULL = DevicePointer(Buffer(None, 0, 0), 0)


class Block:
    """A stretch of a buffer, in use for as long as something refers to it."""

    __slots__ = ("nbytes", "pointer", "returns")

    def __init__(
        self,
        pointer: DevicePointer,
        nbytes: int,
        returns: deque[tuple[DevicePointer, int]] | None = None,
    ):
        self.pointer = pointer
        self.nbytes = nbytes
        self.returns = returns

    def __del__(self) -> None:
        # The collector can run while the pool's lock is held, so this only leaves a note.
        if self.returns is not None:
            self.returns.append((self.pointer, self.nbytes))


class Pool:
    """Cuts small blocks from shared slabs, gives large ones a buffer each, and reuses both."""

    def __init__(self, device: Device):
        self._device = device
        self._lock = forks.new_lock()
        self._returns: deque[tuple[DevicePointer, int]] = deque()
        self._exported_returns: deque[tuple[DevicePointer, int]] = deque()
        self._free: defaultdict[int, list[DevicePointer]] = defaultdict(list)
        self._buffers: list[Buffer] = []
        self._uncut = NULL

    @property
    def reserved(self) -> int:
        """The bytes that the pool holds from the driver, in use or not."""
        return sum(buffer.nbytes for buffer in self._buffers)

    def take(self, nbytes: int) -> Block:
        limit = self._device.max_allocation
        if nbytes > limit:
            raise MemoryError(
                f"{nbytes:,} bytes do not fit on {self._device.name}, "
                f"whose largest allocation is {limit:,} bytes"
            )
        return self.with_room(self._take, min(_size_class(nbytes), limit))

    def take_for_one_call(self, nbytes: int) -> Block:
        """Any idle large block will do, so that layers of many sizes share one."""
        if nbytes <= LARGEST_IN_SLAB:
            return self.take(nbytes)
        with self._lock:
            self._collect()
            idle = [size for size, places in self._free.items() if places and size >= nbytes]
        return self.take(min(idle, default=nbytes))

    def with_room(self, attempt: Callable[..., Result], *arguments: Any) -> Result:
        """Call what allocates on the device. If that fails, free all that can go, and retry."""
        try:
            return attempt(*arguments)
        except MemoryError:
            self._make_room()
        return attempt(*arguments)

    def _make_room(self) -> None:
        from dualk.dispatch import forget_plans

        forget_plans()
        # Arrays may be held by cycles, and other libraries' by work that is still queued.
        gc.collect()
        self._device.synchronize()
        self.release()

    def _take(self, size: int) -> Block:
        with self._lock:
            self._collect()
            if self._exported_returns and not self._free[size] and not self._has_room(size):
                self._collect_exported()
            pointer = self._free[size].pop() if self._free[size] else self._cut(size)
            pointer.buffer.blocks_in_use += 1
        return Block(pointer, size, self._returns)

    def export(self, block: Block) -> None:
        """Note that another library may still use a block, on any stream, after it is dropped."""
        if type(block) is Block and block.returns is self._returns:
            block.returns = self._exported_returns

    def release(self) -> None:
        """Give every buffer that is not in use back to the driver."""
        with self._lock:
            self._collect_exported()
            self._release_idle(keep=0)

    def _collect(self) -> None:
        while self._returns:
            pointer, size = self._returns.popleft()
            pointer.buffer.blocks_in_use -= 1
            self._free[size].append(pointer)

    def _collect_exported(self) -> None:
        """This waits for the device, so it is put off until the pool would have to grow."""
        if count := len(self._exported_returns):
            self._device.drain()
            self._returns.extend(self._exported_returns.popleft() for _ in range(count))
        self._collect()

    def _has_room(self, size: int) -> bool:
        return size <= LARGEST_IN_SLAB and self._uncut.offset + size <= self._uncut.buffer.nbytes

    def _cut(self, size: int) -> DevicePointer:
        if size > LARGEST_IN_SLAB:
            return self._reserve(size)
        pointer = self._uncut if self._has_room(size) else self._reserve(SLAB_BYTES)
        self._uncut = pointer.moved(size)
        return pointer

    def _reserve(self, size: int) -> DevicePointer:
        busy = sum(buffer.nbytes for buffer in self._buffers if buffer.blocks_in_use)
        self._release_idle(keep=max(IDLE_ALLOWANCE, busy))
        try:
            buffer = self._device.allocate(size)
        except MemoryError as error:
            raise MemoryError(
                f"{self._device.name} has no room for {size:,} more bytes, "
                f"with {busy:,} held for dualk's arrays: {error}"
            ) from error
        self._buffers.append(buffer)
        return DevicePointer(buffer, buffer.address)

    def _release_idle(self, keep: int) -> None:
        """Free idle buffers, oldest first, until at most `keep` bytes of them are left."""
        idle = [buffer for buffer in self._buffers if not buffer.blocks_in_use]
        released = set()
        for buffer in reversed(idle):
            keep -= buffer.nbytes
            if keep < 0:
                released.add(buffer)
        if not released:
            return
        self._device.synchronize()
        self._buffers = [buffer for buffer in self._buffers if buffer not in released]
        for places in self._free.values():
            places[:] = [pointer for pointer in places if pointer.buffer not in released]
        if self._uncut.buffer in released:
            self._uncut = NULL
        for buffer in released:
            self._device.free(buffer)


def _size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that similar requests share their free blocks."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return max(-(-nbytes // step), 1) * step
