"""The line that a terminal shows while a program waits for the compiler."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE = 2.0
"""The seconds of a wait that pass in silence."""
_LONGEST_PAUSE = 1.0
"""Compiles that follow each other within so many seconds are one wait."""
_REFRESH = 0.5


class _Wait:
    """A series of compiles, such as those of a network's first step."""

    def __init__(self) -> None:
        self.start, self.end, self.kernels = time.monotonic(), -math.inf, 0

    def show(self, until: threading.Event) -> None:
        """Keep the line up to date, and then wipe it, since the program may print next."""
        line, delay = "", max(self.start + PATIENCE - time.monotonic(), 0)
        while not until.wait(delay):
            kernels = f"{self.kernels} kernel{'s' * (self.kernels > 1)}"
            seconds, delay = time.monotonic() - self.start, _REFRESH
            line = f"dualk is compiling for its cache: {kernels}, {seconds:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


_wait = _Wait()
_line = threading.Lock()
"""Held by the compile that is shown. Those inside or beside it stay silent."""


@contextmanager
def compiling() -> Iterator[None]:
    """Show progress on a terminal, once the block and those just before it have taken long."""
    global _wait
    if not (sys.stderr and sys.stderr.isatty() and _line.acquire(blocking=False)):
        yield
        return
    done = threading.Event()
    if time.monotonic() - _wait.end > _LONGEST_PAUSE:
        _wait = _Wait()
    _wait.kernels += 1
    writer = threading.Thread(target=_wait.show, args=[done], daemon=True)
    try:
        # While Python exits, it refuses to start a thread.
        with suppress(RuntimeError):
            writer.start()
        yield
    finally:
        done.set()
        _wait.end = time.monotonic()
        _line.release()
        if writer.is_alive():
            writer.join()
