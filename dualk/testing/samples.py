"""Calls that an op must get right, and calls that it must refuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.testing.sampler import Sampler


class Sample(NamedTuple):
    """A call that every variant must get right."""

    name: str
    arguments: Callable[[Sampler], dict[str, Any]]
    large: bool = False
    """Too slow for simulators."""
    dtypes: Sequence[np.dtype] | None = None
    """By default, all of its suite's."""


class Refusal(NamedTuple):
    """A call that must fail, with nothing written."""

    name: str
    arguments: Callable[[Sampler], dict[str, Any]]
    error: type[Exception]
    message: str
    """A regular expression."""


class Suite(NamedTuple):
    """All the samples of one op, from which its tests are generated."""

    dtypes: Sequence[np.dtype]
    samples: Sequence[Sample]
    refusals: Sequence[Refusal]
