"""The parts of a spec."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from dualk.dispatch.merging import Merging


class Call(NamedTuple):
    """A call that has passed its checks."""

    problem: Hashable
    """All that a plan depends on; None when there is nothing to do."""
    arguments: dict[str, Any]
    """Arrays, Raggeds, scalars and options: plans take them by name, and so does the reference."""
    result: Any
    """An Array, a Ragged, or a named tuple of Arrays."""


class Cost(NamedTuple):
    bytes: int
    """Each input read once, and each output written once."""
    flops: int


class Spec(NamedTuple):
    prepare: Callable[..., Call]
    """Takes a Stage and the op's arguments."""
    reference: Callable[..., None]
    """Takes a Call's arguments as ndarrays and lists, works in float64, and writes the outputs."""
    tolerance: Callable[..., list[Any]] | None
    """Takes the same, and gives the error allowed in each output array. None: the same bits."""
    cost: Callable[[Any], Cost]
    merging: Merging | None = None
    """Without it, each recorded call keeps its own launches."""
