"""Recorded moves merge into a move of many items, whose sums are made in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import Shape, axis_order
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call
from dualk.dispatch.merging import (
    MOST_ITEMS,
    Merging,
    Part,
    gathered,
    is_input,
    is_output,
    plain_scalar,
)
from dualk.dispatch.staging import Stage
from dualk.fusion.statements import Statement
from dualk.ops.elementwise.indices import checked_positions, select
from dualk.ops.elementwise.operands import move
from dualk.ops.elementwise.problem import SOURCES, Triangle
from dualk.ops.elementwise.statements import move_statement
from dualk.runtime.device import Device

_MOST_ELEMENTS = 1 << 22
_MOST_TRANSPOSED = 1 << 16
"""Past these, the kernels for a single array gain more than a launch costs."""


@dataclass(eq=False)
class _Picks:
    src: np.ndarray | None
    dst: np.ndarray | None


class _Item(NamedTuple):
    dst: Array
    sources: tuple[Array, ...]
    scalar: bytes | None = None
    """The value, or the scale of the sources."""
    factor: Array | None = None
    picks: _Picks | None = None


class _Kind(NamedTuple):
    dtypes: tuple[np.dtype, ...]
    inc: bool
    triangle: Triangle | None
    indexed: bool
    scaled: bool
    has_factors: bool
    scale: bytes | None
    """Set where factors cannot hold each item's own: they are in use, or too narrow."""

    @property
    def scalar_dtype(self) -> np.dtype:
        return dtypes.accumulator(self.dtypes[0]) if self.scaled else self.dtypes[0]

    def combine(self, stage: Stage, items: Sequence[_Item]) -> Call:
        outputs, inputs, scalars, device_factors, picks = zip(*items, strict=True)
        dst = _together(outputs)
        sources = [_together(column) for column in zip(*inputs, strict=True)]
        scalar = indices = None
        factors: Any = None
        if scalars[0] is not None:
            scalar = gathered(scalars, self.scalar_dtype)
        if isinstance(scalar, np.ndarray):
            values = stage.constant("values", scalar.astype(dst.dtype))
            if self.scaled:
                scalar, factors = self.scalar_dtype.type(1), values
            else:
                scalar, sources = None, [Ragged.from_stack(values)]
        if self.has_factors:
            count = len(dst) if isinstance(dst, Ragged) else None
            alpha = gathered(device_factors, dst.dtype)
            factors = stage.coefficient("alpha", alpha, dst.dtype, count)
        if self.indexed:
            both: Any = [each.src for each in picks], [each.dst for each in picks]
            src_index, dst_index = both if isinstance(dst, Ragged) else (picks[0].src, picks[0].dst)
            indices = select(stage, sources[0], dst, src_index, dst_index, self.inc)
        options: dict[str, Any] = {"scalar": scalar, "factors": factors, "indices": indices}
        return move(stage, dst, sources, inc=self.inc, triangle=self.triangle, **options)

    def statements(self, item: _Item) -> list[Statement | None]:
        dst, sources, scalar, factor, _ = item
        if self.triangle or self.indexed or transposes(dst, sources):
            return []
        factors: list[Any] = [*sources] if factor is None else [factor, *sources]
        if scalar is not None:
            value = np.frombuffer(scalar, self.scalar_dtype)[0]
            if not self.scaled or value != 1 or value.dtype != dst.dtype:
                factors.insert(0, value)
        return [move_statement(dst, factors, self.inc)]


def _together(arrays: Sequence[Array]) -> Array | Ragged:
    return arrays[0] if len(arrays) == 1 else Ragged.from_views(arrays)


def _part(items: tuple[_Item, ...], inc: bool, triangle: Triangle | None = None) -> Part:
    reads: list[Array] = []
    is_large = False
    for item in items:
        is_large = is_large or is_better_alone(item.dst, item.sources)
        reads += item.sources if item.factor is None else (*item.sources, item.factor)
    dst, sources, scalar, factor, picks = items[0]
    scaled = scalar is not None and bool(sources)
    is_narrow = dst.dtype in dtypes.NARROW_FLOATS
    is_fixed = scaled and (factor is not None or (is_narrow and not _fits(scalar, dst.dtype)))
    kind = _Kind(
        (dst.dtype, *[source.dtype for source in sources]),
        inc,
        triangle,
        picks is not None,
        scaled,
        factor is not None,
        scalar if is_fixed else None,
    )
    # A narrow sum is rounded once for each call, so two calls are not one.
    adds = inc and not is_narrow
    return Part(kind, items, reads, [item.dst for item in items], adds, is_large)


def _fits(scale: Any, dtype: np.dtype) -> bool:
    wide = np.frombuffer(scale, dtypes.accumulator(dtype))
    with np.errstate(over="ignore"):
        return bool(wide.astype(dtype).astype(wide.dtype).tobytes() == scale)


def is_better_alone(dst: Array, sources: Sequence[Array]) -> bool:
    """Whether an item is large enough for the kernels of a single array."""
    return dst.size > _MOST_ELEMENTS or transposes(dst, sources)


def transposes(dst: Array, sources: Sequence[Array]) -> bool:
    """Whether an item needs the kernels that transpose in tiles."""
    if (size := dst.size) <= _MOST_TRANSPOSED:
        return False
    full = [source for source in sources if source.size == size]
    return len({axis_order(array.strides)[-1] - array.ndim for array in (dst, *full)}) > 1


def _describe(call: Call) -> Part | None:
    given = call.arguments
    count = len(given["dst"]) if isinstance(given["dst"], Ragged) else 1
    if count > MOST_ITEMS:
        return None
    sources = [given[name] for name in SOURCES if given[name] is not None]
    scalar = given["scalar"].tobytes() if given["scaled"] or not sources else None
    factors, src_index, dst_index = given["factors"], given["src_index"], given["dst_index"]
    items = tuple(
        _Item(
            _item(given["dst"], index),
            tuple(_item(source, index) for source in sources),
            scalar,
            factors[index] if factors is not None and factors.ndim else factors,
            src_index and _Picks(src_index[index], dst_index[index]),
        )
        for index in range(count)
    )
    return _part(tuple(item for item in items if item.dst.size), given["inc"], given["triangle"])


def _item(operand: Array | Ragged, index: int) -> Array:
    return operand if isinstance(operand, Array) else operand[index]


def _is_source(value: Any, dst: Array) -> bool:
    if not is_input(value, dst.device, dst.dtype):
        return False
    if value.shape == dst.shape:
        return True
    pairs = zip(reversed(value.shape), reversed(dst.shape), strict=False)
    return value.ndim <= dst.ndim and all(length in (1, wanted) for length, wanted in pairs)


def _recognise_reset(device: Device, x: Any, value: Any, inc: Any) -> Part | None:
    if type(inc) is not bool or not is_output(x, device):
        return None
    if _is_source(value, x):
        return _part((_Item(x, (value,)),), inc)
    scalar = plain_scalar(value, device, x.dtype) if x.dtype in dtypes.FLOATS else None
    return _part((_Item(x, (), scalar),), inc) if isinstance(scalar, bytes) else None


def _recognise_copy(
    device: Device,
    src: Any,
    dst: Any,
    inc: Any,
    src_index: Any,
    dst_index: Any,
    triangle: Any,
    k: Any,
) -> Part | None:
    if triangle is not None or type(k) is not int or k:
        return None
    if src_index is None and dst_index is None:
        return _recognise_reset(device, dst, src, inc)
    if not (type(inc) is bool and is_output(dst, device) and is_input(src, device, dst.dtype)):
        return None
    try:
        reads, src_shape = _picked_rows(src_index, src)
        writes, dst_shape = _picked_rows(dst_index, dst)
    except IndexError:
        return None
    repeats = writes is not None and not inc and len({*writes.tolist()}) < len(writes)
    if repeats or src_shape != dst_shape or 0 in dst_shape:
        return None
    return _part((_Item(dst, (src,), picks=_Picks(reads, writes)),), inc)


def _picked_rows(index: Any, array: Array) -> tuple[np.ndarray | None, Shape]:
    """Positions, and the shape that they pick. An IndexError unless the index is a plain vector."""
    if index is None:
        return None, array.shape
    is_list = type(index) is list and {*map(type, index)} == {int}
    if not (is_list or (type(index) is np.ndarray and index.ndim == 1)):
        raise IndexError
    positions = checked_positions("index", index, "array", array.shape)
    return positions, positions.shape + array.shape[1:]


def _recognise_product(device: Device, a: Any, x: Any, y: Any, alpha: Any) -> Part | None:
    if not (is_output(y, device) and y.dtype in dtypes.FLOATS and _is_source(x, y)):
        return None
    given, wide = plain_scalar(alpha, device, y.dtype), dtypes.accumulator(y.dtype).type
    if given is None:
        return None
    factor = given if isinstance(given, Array) else None
    scale = wide(1 if factor is not None else y.dtype.type(alpha))
    if _is_source(a, y):
        return _part((_Item(y, (a, x), scale.tobytes(), factor),), inc=True)
    if isinstance(plain_scalar(a, device, y.dtype), bytes):
        return _part((_Item(y, (x,), (scale * y.dtype.type(a)).tobytes(), factor),), inc=True)
    return None


RESET = Merging(_recognise_reset, _describe)
COPY = Merging(_recognise_copy, _describe)
ELEMENTWISE_INC = Merging(_recognise_product, _describe)
