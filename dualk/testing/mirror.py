"""A sampler's arrays on a device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.creation import asarray
from dualk.arrays.sparse import Sparse, sparse
from dualk.runtime.discovery import DeviceLike
from dualk.testing.guards import Fence, gaps
from dualk.testing.sampler import Sampler


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Arguments, with `function` applied to all that is no dict, list or tuple."""
    if isinstance(value, dict):
        return {name: map_leaves(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([map_leaves(function, item) for item in value])
    return function(value)


class Mirror:
    """A sampler's arenas on a device, where its arrays keep strides, alignment and overlap."""

    def __init__(self, sampler: Sampler, device: DeviceLike):
        self.device = device
        self.originals = sampler.arenas
        self.arenas = [asarray(arena, device=device) for arena in self.originals]
        self.spans: list[list[tuple[int, int]]] = [[] for _ in self.arenas]
        self._starts = [arena.ctypes.data for arena in self.originals]

    def locate(self, value: Any) -> tuple[int, int] | None:
        """The arena and byte at which a host array starts, if it is in one."""
        if isinstance(value, np.ndarray):
            address = value.ctypes.data
            for index, start in enumerate(self._starts):
                if 0 <= address - start < self.originals[index].nbytes:
                    return index, address - start
        return None

    def of(self, arguments: Any) -> Any:
        """Arguments, with an Array in place of each of the sampler's arrays."""
        return map_leaves(self._mirrored, arguments)

    def _mirrored(self, value: Any) -> Any:
        if isinstance(value, Sparse):
            return sparse(value, device=self.device)
        if (location := self.locate(value)) is None:
            return value
        arena = self.arenas[location[0]]
        pointer = arena.pointer.moved(location[1])
        array = Array(arena.device, arena.block, pointer, value.shape, value.strides, value.dtype)
        low, high = (bound - arena.pointer.address for bound in array.bounds)
        self.spans[location[0]].append((low, high))
        return array

    @contextmanager
    def fenced(self, fence: Fence) -> Iterator[None]:
        """Keep kernels out of all that lies between the arrays that were asked for."""
        with ExitStack() as fences:
            for arena, spans in zip(self.arenas, self.spans, strict=True):
                for first, count in gaps(spans, arena.nbytes):
                    fences.enter_context(fence(arena.pointer.moved(first), count))
            yield

    def read(self, outputs: Sequence[Any]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The outputs' values, and the arenas' contents with the outputs' bytes set to zero."""
        contents = [arena.numpy() for arena in self.arenas]
        views = [self._within(contents, output) for output in outputs]
        values = [np.array(view) for view in views]
        for view in views:
            view[...] = 0
        return values, contents

    def _within(self, contents: list[np.ndarray], output: Any) -> np.ndarray:
        """An output as a view of the contents; or as a copy, if the call allocated it."""
        address = output.pointer.address if isinstance(output, Array) else output.ctypes.data
        for arena, content in zip(self.arenas, contents, strict=True):
            if output.size and 0 <= (offset := address - arena.pointer.address) < arena.nbytes:
                return np.ndarray(output.shape, output.dtype, content.data, offset, output.strides)
        return np.array(output)

    def restore(self) -> None:
        for arena, original in zip(self.arenas, self.originals, strict=True):
            arena.device.upload(arena.pointer, original)

    def assert_unchanged(self) -> None:
        for arena, original in zip(self.arenas, self.originals, strict=True):
            assert np.array_equal(arena.numpy(), original), "an operand was written"
