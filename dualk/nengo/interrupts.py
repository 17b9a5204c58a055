"""Putting off Ctrl-C until a block of steps is whole."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_PATIENCE = 1.0
"""Another Ctrl-C after this many seconds is not put off: a user's function may be stuck."""


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """A with block at whose end a Ctrl-C takes effect."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrivals: list[float] = []

    def put_off(number: int, frame: FrameType | None) -> None:
        arrivals.append(time.monotonic())
        if arrivals[-1] - arrivals[0] > _PATIENCE:
            arrivals.clear()
            handler(number, frame)

    try:
        signal.signal(signal.SIGINT, put_off)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrivals:
            handler(signal.SIGINT, None)
