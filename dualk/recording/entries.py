"""What a recording holds: entries for the calls as they came, and the work that they become."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.merging import Part
from dualk.dispatch.op import Op
from dualk.dispatch.plans import Plan
from dualk.recording.round_trips import RoundTrip


class Reported(Protocol):
    """The part of an Op that reports need."""

    @property
    def name(self) -> str: ...

    def cost(self, problem: Any, /) -> Cost: ...


class Step(NamedTuple):
    """A planned call, which may be several launches."""

    op: Reported
    plan: Plan
    call: Call
    calls: int
    """How many recorded calls it stands for: none, if it only helps another step."""
    most_turns: int = 1
    """How often its kernels can run it in one launch."""
    turns: int = 1
    """How often they do."""
    is_beside: bool = False
    """Whether it may run at once with the step before it."""
    workspace_offset: int = 0

    def looped(self, turns: int) -> Step:
        call = self.call._replace(arguments={**self.call.arguments, "turns": self.turns * turns})
        return self._replace(
            call=call, most_turns=self.most_turns // turns, turns=self.turns * turns
        )

    @property
    def work(self) -> int:
        """About how long it runs, as `Device.submit` wants to know."""
        return self.plan.work * self.turns


class Loop(NamedTuple):
    """The work of a recording that was called many times inside another."""

    body: Sequence[Work]
    times: int


Work = Step | RoundTrip | Loop


def unrolled(work: Sequence[Work], times: int = 1) -> Iterator[tuple[Step | RoundTrip, int]]:
    """Each step and round trip, inside loops too, with how often it runs."""
    for each in work:
        if isinstance(each, Loop):
            yield from unrolled(each.body, times * each.times)
        else:
            yield each, times


class Entry(NamedTuple):
    """A call as it was recorded."""

    op: Op | None
    """None for a host function, and for another recording."""
    part: Part
    tuned: str | None = None
    """Its variant, if it stays alone."""
    call: Call | None = None
    """Absent if it was recognised without being prepared."""
    work: Sequence[Work] | None = None
    """Present if it is planned already, and so merges with nothing."""
    is_ordered: bool = False
    """Whether it must stay behind the last entry that has this too, whatever memory they use."""

    @property
    def is_host_function(self) -> bool:
        return self.op is None and self.work is None
