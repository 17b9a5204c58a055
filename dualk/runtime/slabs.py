"""Cutting small blocks from large buffers, and joining them again."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable

from dualk.runtime.memory import Buffer, DevicePointer

Hole = tuple[int, int]
"""The size and the address of a free stretch."""

_SMALL_SHARE = 1 / 512
_HEADROOM_SHARE = 1 / 32
"""This much of each slab is kept for small blocks. So those gather in the oldest slab, and the few
that outlive the rest do not keep every slab from being freed."""


class Slabs:
    """Buffers of one size, and the holes in them. The oldest slab with room is used first."""

    def __init__(self, slab_bytes: int):
        self.slab_bytes = slab_bytes
        self._holes: dict[Buffer, list[Hole]] = {}
        """For each slab, in ascending order."""

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._holes

    def add(self, slab: Buffer) -> None:
        self._holes[slab] = [(slab.nbytes, slab.address)]

    def remove(self, slab: Buffer) -> None:
        del self._holes[slab]

    def empty_ones(self) -> list[Buffer]:
        return [
            slab for slab, holes in self._holes.items() if holes == [(slab.nbytes, slab.address)]
        ]

    def cut(self, size: int) -> DevicePointer | None:
        """A block from the smallest hole that fits it; None if there is none."""
        is_small = size <= _SMALL_SHARE * self.slab_bytes
        reserved = 0 if is_small else _HEADROOM_SHARE * self.slab_bytes
        for slab, holes in self._holes.items():
            for index in range(bisect_left(holes, (size, 0)), len(holes)):
                room, address = holes[index]
                if address + size + reserved <= slab.address + slab.nbytes:
                    del holes[index]
                    if room > size:
                        insort(holes, (room - size, address + size))
                    return DevicePointer(slab, address)
        return None

    def give_back(self, blocks: Iterable[tuple[DevicePointer, int]]) -> None:
        """Make holes of blocks, given with their sizes, and join the holes that touch."""
        returned: defaultdict[Buffer, list[Hole]] = defaultdict(list)
        for (slab, address), size in blocks:
            returned[slab].append((size, address))
        for slab, holes in returned.items():
            joined: list[Hole] = []
            for size, address in sorted(holes + self._holes[slab], key=lambda hole: hole[1]):
                if joined and sum(joined[-1]) == address:
                    joined[-1] = joined[-1][0] + size, joined[-1][1]
                else:
                    joined.append((size, address))
            self._holes[slab] = sorted(joined)
