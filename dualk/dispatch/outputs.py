"""The rule for outputs: no byte may be written as part of two elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dualk.arrays.array import Array
from dualk.arrays.layout import stacked
from dualk.arrays.overlap import (
    Footprint,
    first_duplicates,
    first_overlapping_item,
    is_nested,
    overlaps_itself,
)
from dualk.arrays.ragged import Ragged
from dualk.runtime.lru import LruCache

_duplicates: LruCache[np.ndarray] = LruCache(max_entries=256, max_bytes=16 << 20)


def check_array(name: str, array: Array | np.ndarray) -> None:
    """Raise unless one array may be written."""
    check_writeable(name, array.writeable if isinstance(array, Array) else array.flags.writeable)
    if not is_nested(array) and overlaps_itself(_footprint(array)):
        raise ValueError(f"{name} is an output, and overlaps itself")


def check_writeable(name: str, writeable: bool) -> None:
    if not writeable:
        raise ValueError(f"{name} is an output, and is read-only")


def duplicates_among(name: str, items: Ragged) -> np.ndarray:
    """For each item, the first that is the same view; a ValueError if any overlap otherwise."""
    duplicates = _duplicates.get(items.view_key)
    if duplicates is None:
        duplicates = check_items(name, Footprint.of(items))
        _duplicates.put(items.view_key, duplicates, duplicates.nbytes)
    return duplicates


def check_items(name: str, footprint: Footprint) -> np.ndarray:
    """`duplicates_among`, for items anywhere."""
    duplicates = first_duplicates(footprint)
    distinct = np.flatnonzero(duplicates == np.arange(len(duplicates)))
    if overlaps_itself(footprint := footprint.take(distinct)):
        item = distinct[first_overlapping_item(footprint)]
        raise ValueError(f"{name}[{item}] overlaps itself or an earlier item of {name}")
    return duplicates


def check_apart(outputs: Mapping[str, Any]) -> None:
    """Raise if two outputs share a byte. Each is an array or many, on the host or a device."""
    parts = {
        name: value if isinstance(value, list | tuple) else [value]
        for name, value in outputs.items()
    }
    parts = {name: each for name, each in parts.items() if each}
    spans = sorted(bounds_of(part) for each in parts.values() for part in each)
    if all(end <= start for (_, end), (start, _) in pairwise(spans)):
        return
    footprints = []
    for each in parts.values():
        whole = _joined([_footprint(part).in_bytes(part.dtype.itemsize) for part in each])
        footprints.append(whole.take(np.unique(first_duplicates(whole))))
    if overlaps_itself(every := _joined(footprints)):
        ends = np.cumsum([len(each.addresses) for each in footprints])
        later = int(np.searchsorted(ends, first_overlapping_item(every), side="right"))
        pairs = (_joined([each, footprints[later]]) for each in footprints)
        earlier = next(index for index, pair in enumerate(pairs) if overlaps_itself(pair))
        raise ValueError(f"{[*parts][later]} overlaps {[*parts][earlier]}")


def bounds_of(array: Array | Ragged | np.ndarray) -> tuple[int, int]:
    """The address of the lowest byte, and one past the highest."""
    return byte_bounds(array) if isinstance(array, np.ndarray) else array.bounds


def _footprint(array: Array | Ragged | np.ndarray) -> Footprint:
    return Footprint.of_host([array]) if isinstance(array, np.ndarray) else Footprint.of(array)


def _joined(footprints: Sequence[Footprint]) -> Footprint:
    """One footprint for the items of many, which count in bytes."""
    addresses, ranks, shapes, strides, _ = zip(*footprints, strict=True)
    return Footprint(
        np.concatenate(addresses), np.concatenate(ranks), stacked(shapes, 1), stacked(strides, 0), 1
    )
