"""What an op's spec says about one call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A call that has passed its checks."""

    problem: Hashable
    """All that a plan depends on, such as layouts and options; None if there is nothing to do."""
    arguments: dict[str, Any]
    """Arrays, Raggeds, scalars and options: plans take them by name, and so does the reference."""
    result: Any
    """An Array, a Ragged, or a tuple of them."""
    then: Callable[[], object] | None = None
    """For a merged call, a function that makes the further calls that complete it."""
    scalars: Callable[..., dict[str, Any] | None] | None = None
    """For an op with `without_scalars`: takes another call's arguments, and gives its scalars by
    name, or None if they need another plan. It must keep no operand alive."""


class Cost(NamedTuple):
    """The least that a problem takes."""

    bytes: int
    """Each input read once, and each output written once."""
    flops: int
