"""Where a thread's calls go: to the device at once, or into a recording."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from dualk.runtime.device import Device
from dualk.runtime.memory import Block


class Recorder(Protocol):
    """What the layers below recordings need of one."""

    device: Device

    def add_call(self, op: Any, device: Any, variant: str | None, arguments: dict[str, Any]) -> Any:
        """Check a call and keep it. Returns its result, which has no values yet."""

    def temporary(self, nbytes: int) -> Block:
        """Memory that only the call being recorded needs, and that later calls may use too."""


class _Active(threading.local):
    recorder: Recorder | None = None


active = _Active()


@contextmanager
def diverted(recorder: Recorder | None) -> Iterator[None]:
    """Send this thread's calls to a recorder, or to none."""
    outer = active.recorder
    try:
        active.recorder = recorder
        yield
    finally:
        active.recorder = outer


def paused() -> AbstractContextManager[None]:
    """Run this thread's calls at once, even inside a recording."""
    return diverted(None)


def refuse(action: str) -> None:
    """Raise if this thread is recording. `action` is as in "values cannot be read"."""
    if active.recorder is not None:
        raise RuntimeError(f"{action} inside a recording, which runs nothing")
