"""The kinds of device memory: a driver's buffers, pointers into them, and blocks of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

ALIGNMENT = 256
MADE_UP_ADDRESSES = 1 << 58
"""A buffer whose driver hides its address gets a range from here, beyond any real one."""

new_memory_id = itertools.count().__next__


class Finalized:
    """An object that calls `self.__del__` when it goes, which is a function that it was given.

    That function must be one of C's, such as a partial of `list.append`. Python swallows any
    exception in a finalizer, and would so lose a Ctrl-C that came while one ran Python code.
    """

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


NO_FINALIZER: Callable[[], object] = tuple


class Buffer(Finalized):
    """One allocation of the driver. Addresses are unique on a device, so they show overlap."""

    def __init__(self, handle: Any, address: int, nbytes: int, *, releases_handle: bool = False):
        self.__del__ = handle.release if releases_handle else NO_FINALIZER
        self.handle = handle
        self.address = address
        self.nbytes = nbytes
        self.memory_id = new_memory_id()


class DevicePointer(NamedTuple):
    """The place of a byte in device memory."""

    buffer: Buffer
    address: int

    @property
    def offset(self) -> int:
        """The bytes from the start of its buffer."""
        return self.address - self.buffer.address

    def moved(self, nbytes: int) -> DevicePointer:
        return DevicePointer(self.buffer, self.address + nbytes)


NULL = DevicePointer(Buffer(None, 0, 0), 0)


class Block(Finalized):
    """A stretch of a buffer, in use for as long as something refers to it."""

    __slots__ = ("free_list", "memory_id", "nbytes", "pointer", "readers")

    may_move = False
    """Whether its owner can move the memory away, so that each use must `check` it."""

    def __init__(
        self, pointer: DevicePointer, nbytes: int, free_list: list[DevicePointer] | None = None
    ):
        self.__del__ = NO_FINALIZER if free_list is None else partial(free_list.append, pointer)
        self.pointer = pointer
        self.nbytes = nbytes
        self.free_list = free_list
        """Where the pool finds it again."""
        self.memory_id = pointer.buffer.memory_id
        """With an address, this names the same memory for as long as the process runs."""
        self.readers: tuple[Any, ...] = ()
        """The streams on which other libraries may use it; None for one that is not known."""

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of its first byte, and one past its last."""
        return self.pointer.address, self.pointer.address + self.nbytes

    def check(self) -> None:
        """Raise if the memory is gone."""
