"""Round trips: the host functions that run together share one download and one upload."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualk import operators
from dualk.arrays.array import Array
from dualk.arrays.combs import unions
from dualk.arrays.layout import VECTOR_BYTES
from dualk.dispatch.merging import Part
from dualk.runtime.device import Device
from dualk.runtime.memory import DevicePointer

Operand = Array | list[Array]
"""The items of a Ragged are a list."""


@dataclass(eq=False)
class HostFunction:
    """A recorded Python function, with its dense operands."""

    run: Callable[..., Any]
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def name(self) -> str:
        return getattr(self.run, "__name__", type(self.run).__name__)

    def store(self, name: str, values: Any, target: Any) -> None:
        """Write what the function returned to an ndarray, or to a list of such targets."""
        if not isinstance(target, list):
            try:
                return np.copyto(target, values)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{self.name} returned a wrong value for {name}: {error}") from None
        if not isinstance(values, list | tuple) or len(values) != len(target):
            raise ValueError(f"{self.name} must return {len(target)} values for {name}")
        for index, (value, item) in enumerate(zip(values, target, strict=True)):
            if isinstance(value, np.ndarray) and _is_like(item, value):
                item[...] = value
            else:
                self.store(f"{name}[{index}]", value, item)


def _is_like(target: Any, value: np.ndarray) -> bool:
    return type(target) is np.ndarray and (target.shape, target.dtype) == (value.shape, value.dtype)


class RoundTrip:
    """One download, some functions, and one upload.

    The functions work on a mirror of their arrays, in which views overlap as they do on the device.
    It holds first what is only read, then what is read and written, and then what is only written.
    """

    def __init__(self, device: Device, parts: Sequence[Part]):
        self.device = device
        functions: list[Any] = [part.items[0] for part in parts]
        self.names = [function.name for function in functions]
        inputs = _filled(array for part in parts for array in part.reads)
        outputs = _filled(array for part in parts for array in part.writes)
        self._offsets, nbytes = _mirror_offsets(inputs, outputs)
        self._mirror = np.zeros(nbytes, np.uint8)
        self._down, self._up = (self._transfer(each) for each in (inputs, outputs))
        self._calls = [
            (function, self._mirrored(function.inputs), self._mirrored(function.outputs))
            for function in functions
        ]

    @property
    def nbytes(self) -> int:
        return sum(way.data.nbytes for way in (self._down, self._up) if way)

    def __call__(self) -> None:
        if self._down:
            self.device.download(self._down.pointer, self._down.data)
        for function, inputs, outputs in self._calls:
            values = function.run(*map(_copied, inputs))
            if len(outputs) == 1:
                function.store("outputs[0]", values, outputs[0])
            elif outputs:
                function.store("outputs", values, outputs)
        if self._up:
            self.device.upload(self._up.pointer, self._up.data)

    def gather(self) -> None:
        """Make the call that brings the inputs together."""
        if self._down and self._down.packed:
            operators.get().copy(self._down.spans, self._down.packed)

    def scatter(self) -> None:
        """Make the call that takes the outputs to their arrays."""
        if self._up and self._up.packed:
            operators.get().copy(self._up.packed, self._up.spans)

    def _mirrored(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return [*map(self._mirrored, operand)]
        if not operand.size:
            return np.empty(operand.shape, operand.dtype)
        offset = operand.pointer.address + self._offsets[operand]
        return np.ndarray(operand.shape, operand.dtype, self._mirror.data, offset, operand.strides)

    def _transfer(self, arrays: list[Array]) -> _Transfer | None:
        if not arrays:
            return None
        labels, lows, highs = unions(*_bounds(arrays))
        owners = [arrays[index] for index in np.unique(labels, return_index=True)[1]]
        starts = lows + [self._offsets[owner] for owner in owners]
        first = starts.min()
        data = self._mirror[first : (starts + highs - lows).max()]
        if len(owners) == 1:
            return _Transfer(DevicePointer(owners[0].pointer.buffer, int(lows[0])), data, [], [])
        unit = np.dtype(f"u{min(array.dtype.itemsize for array in arrays)}")
        buffer = Array.allocate(self.device, (len(data) // unit.itemsize,), unit)
        spans, packed = [], []
        for owner, low, high, start in zip(owners, lows, highs, starts - first, strict=True):
            layout = (int(high - low) // unit.itemsize,), (unit.itemsize,)
            pointer = DevicePointer(owner.pointer.buffer, int(low))
            spans.append(Array(self.device, owner.block, pointer, *layout, unit))
            packed.append(buffer.unchecked_view(*layout, int(start)))
        return _Transfer(buffer.pointer, data, spans, packed)


@dataclass
class _Transfer:
    """A download or an upload."""

    pointer: DevicePointer
    data: np.ndarray
    """A stretch of the mirror."""
    spans: list[Array]
    packed: list[Array]
    """Where the spans lie at `pointer`. There are none if one span can travel by itself."""


def _copied(value: Any) -> Any:
    """A copy, since the function may keep or change what it gets."""
    return value.copy() if type(value) is np.ndarray else [item.copy() for item in value]


def _filled(arrays: Iterable[Any]) -> list[Array]:
    return [array for array in dict.fromkeys(arrays) if array.size]


def _bounds(arrays: list[Array]) -> np.ndarray:
    return np.array([array.bounds for array in arrays], np.int64).reshape(-1, 2).T


def _mirror_offsets(inputs: list[Array], outputs: list[Array]) -> tuple[dict[Array, int], int]:
    """What takes each array's addresses into the mirror, and the mirror's size."""
    labels, lows, highs = unions(*_bounds(inputs + outputs))
    lows -= lows % VECTOR_BYTES
    sizes = -((lows - highs) // VECTOR_BYTES) * VECTOR_BYTES
    is_read, is_written = (
        np.bincount(each, minlength=len(lows)) > 0 for each in np.split(labels, [len(inputs)])
    )
    order = np.lexsort((~is_read, is_written))
    starts = np.empty_like(sizes)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    offsets = (starts - lows)[labels].tolist()
    return dict(zip(inputs + outputs, offsets, strict=True)), int(sizes.sum())
