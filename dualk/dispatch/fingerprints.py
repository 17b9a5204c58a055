"""Keys by which a call is known again: by its very operands, or by their layouts."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.imports import torch_view
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse
from dualk.arrays.terms import Terms
from dualk.expressions.traceable import Traceable
from dualk.runtime.device import Device

ArrayOrRagged = Array | Ragged

_PLAIN = frozenset({int, str})
_pack_number = struct.Struct("?d").pack
_MOST_OPERANDS = 12
"""With more, comparing each pair would take too long."""


def fingerprint(
    head: object, values: Sequence[Any], operands: list[ArrayOrRagged] | None = None
) -> Hashable:
    """A key that is equal only for the same operands and values; None if they can change.

    Given a list, it puts the operands there, and only their layouts in the key.
    """
    key = [head]
    for value in values:
        if value is None or (kind := type(value)) is int:
            key.append(value)
        elif kind is Array or kind is Ragged:
            if operands is None:
                key.append(value.view_key)
            else:
                key.append(value.layout_key)
                operands.append(value)
        elif kind is str:
            key.append(value)
        elif kind is bool or kind is float:
            # As bytes, since True == 1 == 1.0 and 0.0 == -0.0.
            key.append(_pack_number(kind is bool, value))
        elif kind is tuple and _PLAIN.issuperset(map(type, value)):
            key.append(value)
        elif (other := _other_key(value, operands)) is not None:
            key.append(other)
        else:
            return None
    return tuple(key)


def _other_key(value: Any, operands: list[ArrayOrRagged] | None) -> object:
    kind = type(value)
    if kind is Terms:
        return value.digest
    if kind is tuple:
        return fingerprint(kind, value, operands)
    if isinstance(value, (Traceable, Device)):
        return value
    if kind is list and {*map(type, value)} == {Array}:
        if operands is None:
            return kind, *[item.view_key for item in value]
        operands += value
        return kind, *[item.layout_key for item in value[:_MOST_OPERANDS]]
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if kind is Sparse:
        return fingerprint(value.packing, [value.placeholder], operands)
    if isinstance(value, tuple) or (kind is list and Sparse in map(type, value)):
        return fingerprint(kind, value, operands)
    return torch_view(value) if operands is None else None


def layout_fingerprint(
    head: Hashable, values: Sequence[Any]
) -> tuple[Hashable, list[ArrayOrRagged]]:
    """A key that is equal for calls that differ only in where their operands lie; and those.

    It holds all that an op's checks may learn from addresses, which is how the operands overlap.
    """
    operands: list[ArrayOrRagged] = []
    key = fingerprint(head, values, operands)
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
