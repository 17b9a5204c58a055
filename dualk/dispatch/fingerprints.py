"""Keys by which a call is known again: by its very operands, or by their layouts."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.imports import torch_view
from dualk.arrays.ragged import Ragged
from dualk.arrays.terms import Terms
from dualk.runtime.device import Device

Operand = Array | Ragged

_PLAIN = frozenset({int, str})
_MOST_OPERANDS = 12
"""With more, comparing each pair would take too long."""
_view_key = attrgetter("view_key")


def fingerprint(
    head: Hashable, values: Sequence[Any], key_of: Callable[[Operand], Hashable] = _view_key
) -> Hashable:
    """A key that is equal only for the same operands and values; None if they can change."""
    key: list[object] = [head]
    for value in values:
        kind = type(value)
        if value is None or kind is int or kind is str:
            key.append(value)
        elif kind is Array or kind is Ragged:
            key.append(key_of(value))
        elif kind is bool:
            # With its type, since True == 1.
            key.append((kind, value))
        elif kind is float:
            # Not the value, since 0.0 == -0.0 and 1.0 == 1.
            key.append(struct.pack("d", value))
        elif kind is tuple and {*map(type, value)} <= _PLAIN:
            key.append((kind, value))
        elif kind is Terms:
            key.append((kind, value.digest))
        elif kind is list and {*map(type, value)} == {Array}:
            key.append((kind, *map(key_of, value)))
        elif (other := _other_key(value, key_of)) is not None:
            key.append(other)
        else:
            return None
    return tuple(key)


def _other_key(value: Any, key_of: Callable[[Operand], Hashable]) -> object:
    if isinstance(value, Device):
        return value
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if isinstance(value, tuple):
        return fingerprint(type(value), value, key_of)
    return torch_view(value)


def layout_fingerprint(head: Hashable, values: Sequence[Any]) -> tuple[Hashable, list[Operand]]:
    """A key that is equal for calls that differ only in where their operands lie; and those.

    It holds all that an op's checks may learn from addresses, which is how the operands overlap.
    """
    operands: list[Operand] = []

    def key_of(operand: Operand) -> Hashable:
        operands.append(operand)
        return operand.layout_key

    key = fingerprint(head, values, key_of)
    if key is None or not 0 < len(operands) <= _MOST_OPERANDS:
        return None, operands
    spans = [(*operand.bounds, *operand.bases[0]) for operand in operands]
    is_flat = operands[0].device.flat_addresses
    overlap = [
        (
            other - address if low < other_high and other_low < high else None,
            is_flat or buffer is its,
        )
        for (low, high, buffer, address), (other_low, other_high, its, other) in combinations(
            spans, 2
        )
    ]
    return (key, *overlap), operands
