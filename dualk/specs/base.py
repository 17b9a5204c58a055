"""The parts of a spec."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from dualk.specs.merging import Merging
    from dualk.specs.sampler import Sampler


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


class Sample(NamedTuple):
    """A call that every variant must get right."""

    name: str
    arguments: Callable[[Sampler], dict[str, Any]]
    large: bool = False
    """Too slow for simulators."""
    dtypes: Sequence[np.dtype] | None = None
    """By default, all of the spec's."""


class Refusal(NamedTuple):
    """A call that must fail, with nothing written."""

    name: str
    arguments: Callable[[Sampler], dict[str, Any]]
    error: type[Exception]
    message: str
    """A regular expression."""


class Spec(NamedTuple):
    prepare: Callable[..., Call]
    """Takes a Stage and the op's arguments."""
    reference: Callable[..., None]
    """Takes a Call's arguments as ndarrays and lists, works in float64, and writes the outputs."""
    tolerance: Callable[..., list[Any]] | None
    """Takes the same, and gives the error allowed in each output array. None: the same bits."""
    cost: Callable[[Any], Cost]
    dtypes: Sequence[np.dtype]
    samples: Sequence[Sample]
    refusals: Sequence[Refusal]
    merging: Merging | None = None
    """Without it, each recorded call keeps its own launches."""
