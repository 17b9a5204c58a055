"""Device forms: the dualk calls that stand for one of Nengo's operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nengo.builder import Operator

import dualk
from dualk.nengo.feed import Feed, Source
from dualk.nengo.memory import Memory


class Context(NamedTuple):
    """What a form makes its calls with."""

    memory: Memory
    feed: Feed
    dt: float


class Form(NamedTuple):
    """How an operator runs on the device."""

    record: Callable[[Operator, Context], None]
    source: Source | None = None
    """The values that the host draws for it ahead of time."""


def inherited(instance: object, method: str, table: Mapping[type, Any]) -> Any:
    """The entry for an object's class or nearest base, unless a subclass has its own `method`."""
    for each in type(instance).__mro__:
        if each in table or method in vars(each):
            return table.get(each)
    return None


@dualk.elementwise
def scaled(x: Any, factor: Any) -> Any:
    return factor * x
