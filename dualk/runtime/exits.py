"""Leaving the process safely while other threads and devices are still at work."""

import atexit
import os
from collections.abc import Callable

_actions: list[tuple[int, Callable[[], object]]] = []


def last_thing(action: Callable[[], object]) -> None:
    """Call `action` after all `atexit` handlers, which may still use dualk. The newest goes first.

    Python stops daemon threads right afterwards, and one that is inside a driver or a compiler
    then takes the process down. So the usual action takes a lock, and never gives it back.
    """
    _actions.append((os.getpid(), action))


class _AfterHandlers:
    """An object that `atexit` drops, with the other handlers' arguments, once they have all run."""

    def __del__(self) -> None:
        while _actions:
            process, action = _actions.pop()
            # A forked child leaves its parent's devices and files alone.
            if process == os.getpid():
                action()


atexit.register(id, _AfterHandlers())
