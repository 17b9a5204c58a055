"""Helpers for tables of records.

A record's schema is a NamedTuple, from which the kernels of both back ends take its field names.
The planner holds a whole table in one such tuple, with an array (or one number) in each field.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

Field: TypeAlias = Any
"""An integer, or an array with one for each record."""
Record = TypeVar("Record", bound=tuple[Any, ...])


def mapped(function: Callable[[Field], Field], records: Record) -> Record:
    """The records with `function` applied to each field."""
    return type(records)(*map(function, records))


def reordered(records: Record, order: Sequence[int] | np.ndarray) -> Record:
    """The records of a flat table, in another order."""
    return mapped(lambda field: np.take(field, order), records)


def broadcast(records: Record) -> Record:
    """The records with all their fields as views of one shape."""
    return type(records)(*np.broadcast_arrays(*records))


def joined(tables: Sequence[Record]) -> Record:
    """The records of several tables, one table after another, with flat fields."""
    flat = [mapped(np.ravel, broadcast(each)) for each in tables]
    if len(flat) == 1:
        return flat[0]
    return type(flat[0])(*map(np.concatenate, zip(*flat, strict=True)))


def positions(schema: Any, spacing: int = 1) -> Any:
    """A record whose fields say where each of them lies, if they lie `spacing` apart."""
    return schema(*range(0, len(schema._fields) * spacing, spacing))
