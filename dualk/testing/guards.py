"""Device memory with every byte around it watched."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.dispatch import forget_plans
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT, Block, Buffer, DevicePointer
from dualk.testing.sampler import POISON

Fence = Callable[[DevicePointer, int], AbstractContextManager[object]]
"""A function that keeps kernels out of some bytes, on a device that can be told to."""

_GUARD = ALIGNMENT
_LARGEST_SPARE = 32 << 10
_spares: defaultdict[tuple[Device, int], list[Buffer]] = defaultdict(list)
"""Buffers by device and size. A GPU takes longer to allocate one than to run a small call."""


def no_fence(pointer: DevicePointer, nbytes: int) -> AbstractContextManager[None]:
    return nullcontext()


@contextmanager
def pool_that_takes(device: Device, take: Callable[[int], Block]) -> Iterator[None]:
    """Let a function stand in for a device's pool."""
    forget_plans()
    try:
        with mock.patch.multiple(
            device.pool, take=lambda nbytes, for_plan=False: take(nbytes), workspace=take
        ):
            yield
    finally:
        forget_plans()
        device.synchronize()


@contextmanager
def guarded_pool(device: Device, fence: Fence = no_fence) -> Iterator[None]:
    """Make each block a poisoned buffer of its own, whose margins must stay as they were."""
    blocks: list[Block] = []
    fences = ExitStack()

    def take(nbytes: int) -> Block:
        size = -(-nbytes // _GUARD) * _GUARD + 2 * _GUARD
        buffer = spares.pop() if (spares := _spares[device, size]) else device.allocate(size)
        start = DevicePointer(buffer, buffer.address)
        device.upload(start, np.full(size, POISON, np.uint8))
        blocks.append(Block(start.moved(_GUARD), nbytes))
        for first, count in gaps([(_GUARD, _GUARD + nbytes)], size):
            fences.enter_context(fence(start.moved(first), count))
        return blocks[-1]

    try:
        with pool_that_takes(device, take), fences:
            yield
        for block in blocks:
            content = np.empty(block.nbytes + 2 * _GUARD, np.uint8)
            device.download(block.pointer.moved(-_GUARD), content)
            margins = np.append(content[:_GUARD], content[-_GUARD:])
            assert (margins == POISON).all(), "a kernel wrote beside a buffer"
    finally:
        for buffer in (block.pointer.buffer for block in blocks):
            if buffer.nbytes <= _LARGEST_SPARE:
                _spares[device, buffer.nbytes].append(buffer)
            else:
                device.free(buffer)


def gaps(spans: Iterable[tuple[int, int]], nbytes: int) -> Iterator[tuple[int, int]]:
    """The start and length of each stretch that shares no aligned vector with any of the spans."""
    covered = 0
    for low, high in [*sorted(spans), (nbytes, nbytes)]:
        if (end := low - low % VECTOR_BYTES) > covered:
            yield covered, end - covered
        covered = max(covered, high + -high % VECTOR_BYTES)
