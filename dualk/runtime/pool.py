"""The pool of a device's memory.

All of dualk's work on a device runs in the order it was submitted, so a block may be handed out
again as soon as Python drops it: its next user is queued behind its last.
"""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

from dualk.runtime import forks
from dualk.runtime.memory import ALIGNMENT, Block, Buffer, DevicePointer
from dualk.runtime.slabs import Slabs

Result = TypeVar("Result")
FreeList = list[DevicePointer]

SLAB_BYTES = 32 << 20
LARGEST_IN_SLAB = 4 << 20
PLAN_SLAB_BYTES = 2 << 20
IDLE_ALLOWANCE = 256 << 20

cache_clearers: list[Callable[[], None]] = []
"""Functions that drop the caches which hold device memory. They are called when it runs out."""


class Allocator(Protocol):
    """The part of a Device that its pool uses."""

    name: str
    max_allocation: int

    def allocate(self, nbytes: int) -> Buffer: ...

    def free(self, buffer: Buffer) -> None: ...

    def wait_for(self, stream: Any) -> None: ...

    def synchronize(self) -> None: ...

    def drain(self) -> None: ...


class _Arena:
    """Slabs, and for each size the blocks that were dropped, which the next request takes as is."""

    def __init__(self, slab_bytes: int, largest_in_slab: int):
        self.slabs = Slabs(slab_bytes)
        self.largest_in_slab = largest_in_slab
        self.free: defaultdict[int, FreeList] = defaultdict(list)

    def find(self, size: int) -> DevicePointer | None:
        """A block from the memory that is there already."""
        if pointer := next(_emptied(self.free[size]), None):
            return pointer
        if size > self.largest_in_slab:
            return None
        if (pointer := self.slabs.cut(size)) is None:
            self.join_holes()
        return pointer or self.slabs.cut(size)

    def join_holes(self) -> None:
        self.slabs.give_back(
            (pointer, size)
            for size, free_list in [*self.free.items()]
            if size <= self.largest_in_slab
            for pointer in _emptied(free_list)
        )

    def idle_buffers(self) -> list[Buffer]:
        self.join_holes()
        large = [each for size, each in [*self.free.items()] if size > self.largest_in_slab]
        return self.slabs.empty_ones() + [pointer.buffer for each in large for pointer in [*each]]

    def withdraw(self, buffer: Buffer) -> bool:
        """Take out an idle buffer. False if another thread has taken it meanwhile."""
        if buffer in self.slabs:
            self.slabs.remove(buffer)
            return True
        with suppress(ValueError):
            self.free[buffer.nbytes].remove(DevicePointer(buffer, buffer.address))
            return True
        return False


class Pool:
    """A device's memory: small blocks share slabs, large ones have a buffer each."""

    def __init__(self, device: Allocator):
        self._device = device
        self._lock = forks.new_lock()
        self._arrays = _Arena(SLAB_BYTES, LARGEST_IN_SLAB)
        # Cached plans outlive the arrays, and would keep their slabs from being freed.
        self._plans = _Arena(PLAN_SLAB_BYTES, PLAN_SLAB_BYTES // 2)
        self._buffers: dict[Buffer, _Arena] = {}
        self._workspace: Block | None = None
        self._exported: deque[tuple[FreeList, DevicePointer, tuple[Any, ...]]] = deque()
        """Dropped blocks that other libraries may still be using, with their streams."""
        self._unordered: list[tuple[FreeList, DevicePointer]] = []
        """Those whose streams are not known."""

    @property
    def reserved(self) -> int:
        """The bytes that the pool holds from the driver, in use or not."""
        return sum(buffer.nbytes for buffer in [*self._buffers])

    def release(self) -> None:
        """Give every buffer that is not in use back to the driver."""
        with self._lock:
            self._workspace = None
            self._collect_exported(wait=True)
            self._release_idle(keep=0)

    def take(self, nbytes: int, for_plan: bool = False) -> Block:
        """A block of at least `nbytes`, with undefined contents."""
        limit = self._device.max_allocation
        if nbytes > limit:
            raise MemoryError(
                f"{nbytes:,} bytes do not fit on {self._device.name}, "
                f"whose largest allocation is {limit:,} bytes"
            )
        arena, size = self._plans if for_plan else self._arrays, _size_class(nbytes, limit)
        free_list = arena.free[size]
        try:
            return Block(free_list.pop(), nbytes, free_list)
        except IndexError:
            pass
        return Block(self.with_room(self._find_or_grow, arena, size), nbytes, free_list)

    def workspace(self, nbytes: int) -> Block:
        """The block that all calls share for their scratch space, since they run in order.

        The pool lets go of it whenever it runs short, so each call must ask for it anew.
        """
        block = self._workspace
        if block is None or block.nbytes < nbytes:
            # The old one goes first, to make room.
            block = self._workspace = None
            block = self._workspace = self.take(nbytes, for_plan=nbytes <= LARGEST_IN_SLAB)
        return block

    def export(self, block: Block, stream: Any) -> None:
        """Note that another library may use a block on a stream, even after it is dropped.

        `stream` must stay valid for as long as this refers to it. If it is None, the host waits for
        the whole device before the block is used again.
        """
        if block.free_list is not None and not any(stream is each for each in block.readers):
            block.readers += (stream,)
            note = block.free_list, block.pointer, block.readers
            block.__del__ = partial(self._exported.append, note)

    def with_room(self, attempt: Callable[..., Result], *arguments: Any) -> Result:
        """Call what allocates on the device. If that fails, free all that can go, and retry."""
        try:
            return attempt(*arguments)
        except MemoryError:
            for clear in cache_clearers:
                clear()
            # Arrays may be held by cycles, and other libraries' by work that is still queued.
            gc.collect()
            self._device.synchronize()
            self.release()
        return attempt(*arguments)

    def _find_or_grow(self, arena: _Arena, size: int) -> DevicePointer:
        with self._lock:
            for wait in False, True:
                self._collect_exported(wait)
                if pointer := arena.find(size):
                    return pointer
            if size > arena.largest_in_slab:
                buffer = self._grow(arena, size)
                return DevicePointer(buffer, buffer.address)
            arena.slabs.add(self._grow(arena, arena.slabs.slab_bytes))
            pointer = arena.slabs.cut(size)
            assert pointer is not None
            return pointer

    def _collect_exported(self, wait: bool) -> None:
        """Free exported blocks. Those on unknown streams only if the host may `wait`."""
        while self._exported:
            free_list, pointer, streams = self._exported.popleft()
            if any(stream is None for stream in streams):
                self._unordered.append((free_list, pointer))
                continue
            for stream in streams:
                self._device.wait_for(stream)
            free_list.append(pointer)
        if wait and self._unordered:
            self._device.drain()
            for free_list, pointer in _emptied(self._unordered):
                free_list.append(pointer)

    def _grow(self, arena: _Arena, size: int) -> Buffer:
        self._workspace = None
        busy = self.reserved - sum(buffer.nbytes for buffer in self._idle_buffers())
        self._release_idle(keep=max(IDLE_ALLOWANCE, busy))
        try:
            buffer = self._device.allocate(size)
        except MemoryError as error:
            raise MemoryError(
                f"{self._device.name} has no room for {size:,} more bytes, "
                f"with {busy:,} held for dualk's arrays: {error}"
            ) from error
        self._buffers[buffer] = arena
        return buffer

    def _idle_buffers(self) -> list[Buffer]:
        """The newest first."""
        idle = self._arrays.idle_buffers() + self._plans.idle_buffers()
        return sorted(idle, key=lambda buffer: -buffer.memory_id)

    def _release_idle(self, keep: int) -> None:
        """Free the oldest idle buffers, until at most `keep` bytes of them are left."""
        released = []
        for buffer in self._idle_buffers():
            keep -= buffer.nbytes
            if keep < 0 and self._buffers[buffer].withdraw(buffer):
                released.append(buffer)
        if released:
            self._device.synchronize()
        for buffer in released:
            del self._buffers[buffer]
            self._device.free(buffer)


def _emptied(items: list[Result]) -> Iterator[Result]:
    """The items, each taken out of a list that other threads may change at the same time."""
    with suppress(IndexError):
        while True:
            yield items.pop()


@lru_cache(maxsize=4096)
def _size_class(nbytes: int, limit: int) -> int:
    """The size rounded up by at most an eighth, so that similar requests share free blocks."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return min(max(-(-nbytes // step), 1) * step, limit)
