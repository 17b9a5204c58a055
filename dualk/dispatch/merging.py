"""Merge rules, by which an op says that its recorded calls can become one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.overlap import is_nested
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.staging import Stage
from dualk.runtime.device import Device

MOST_ITEMS = 64
"""A call with more is merged already, and taking it apart would cost more than its launch."""

_NUMBERS = {int, float, np.float32, np.float64}
_LARGEST_PLAIN = 60_000
"""No floating-point dtype overflows below this."""


class Kind(Hashable, Protocol):
    """All that calls must have in common to merge.

    A kind whose calls can fuse also has `statements(item)`, which gives a list of the statements
    of `dualk.fusion`. If that is empty or holds a None, the call only merges.
    """

    def combine(self, stage: Stage, items: Sequence[Any]) -> Call:
        """One call for the items of many parts, in order."""


class Part(NamedTuple):
    """A recorded call, as its share of a merged one."""

    kind: Kind | None
    """None for a call that merges with no other."""
    items: tuple[Hashable, ...]
    """Equal only if they do the same. Scalars are held as bytes, since 0.0 == -0.0."""
    reads: Sequence[Any]
    """Arrays or Raggeds. An output that is read only to be updated need not be among them."""
    writes: Sequence[Any]
    adds: bool = False
    """Whether it may join an earlier part of its kind that writes the same view."""
    is_large: bool = False
    """Whether it is quicker alone than merged. It may still fuse."""

    @classmethod
    def apart(cls, call: Call) -> Part:
        """The part of a call that merges with no other."""
        results = call.result if isinstance(call.result, tuple) else [call.result]
        reads = [value for value in call.arguments.values() if isinstance(value, Array | Ragged)]
        return cls(None, (), reads, [result for result in results if result is not None])


class Merging(NamedTuple):
    """An op's merge rule: two ways to turn a call into a Part."""

    recognise: Callable[..., Part | None]
    """Takes a device and the op's arguments. It knows the plainest right calls in a tenth of the
    time that `prepare` takes, and leaves all others, and so all errors, to that. The call returns
    the first of the part's `writes`."""
    describe: Callable[[Call], Part | None]
    """For a call that `prepare` made; None if it is better left alone."""


def is_input(value: Any, device: Device, dtype: np.dtype) -> bool:
    """Whether it is surely an array of that device and dtype."""
    return type(value) is Array and value.device is device and value.dtype == dtype


def is_output(value: Any, device: Device) -> bool:
    """Whether it is surely an array that may be written, and is not empty."""
    is_here = type(value) is Array and value.device is device
    return is_here and value.writeable and 0 not in value.shape and is_nested(value)


def plain_scalar(value: Any, device: Device, dtype: np.dtype) -> bytes | Array | None:
    """The bytes of an ordinary number as a float, a scalar on the device, or else None."""
    if type(value) in _NUMBERS:
        return dtype.type(value).tobytes() if abs(value) < _LARGEST_PLAIN else None
    return value if is_input(value, device, dtype) and not value.ndim else None


def gathered(values: Sequence[Any], dtype: np.dtype) -> Any:
    """Values that are all bytes or all on the device, as an op takes them: one, or one each."""
    # In a set, arrays count by identity; `==` would compare their elements.
    distinct = values[:1] if len({*values}) == 1 else values
    if isinstance(values[0], Array):
        return values[0] if len(distinct) == 1 else Ragged.from_views(values)
    numbers = np.frombuffer(b"".join(distinct), dtype)
    return numbers[0] if len(distinct) == 1 else numbers


def gathered_inputs(
    stage: Stage, rows: Sequence[Sequence[Any]], dtypes: Sequence[np.dtype]
) -> list[Any]:
    """A program's inputs, from a row for each item. Scalars that differ go to the device."""
    return [
        Ragged.from_stack(stage.constant("scalars", each)) if isinstance(each, np.ndarray) else each
        for each in map(gathered, zip(*rows, strict=True), dtypes)
    ]
