"""What a recording holds, before and after its calls are merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dualk.dispatch.merging import Part
    from dualk.dispatch.op import Call
    from dualk.dispatch.plans import Plan
    from dualk.recording.host import RoundTrip

HOST = "host"
"""In place of an op, for a Python function."""


class Entry(NamedTuple):
    """A call as it was recorded."""

    op: str
    part: Part
    tuned: str | None = None
    """Its variant, if it stays alone."""
    call: Call | None = None
    """Absent if it was recognised without being prepared."""
    work: Sequence[Launch | RoundTrip] | None = None
    """Present if it is planned already, and so merges with nothing."""
    follows: bool = False
    """Whether it must stay behind the last entry that has this too, whatever memory they use."""


class Launch(NamedTuple):
    """A planned call, which may be several kernels."""

    op: str
    plan: Plan
    call: Call
    calls: int
    """How many recorded calls it stands for: none, if it only serves another launch."""
