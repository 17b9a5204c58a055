"""What a forked child needs: it has none of its parent's other threads, a driver's included."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

ADVICE = (
    "drivers do not survive a fork, so start processes with multiprocessing's "
    "'spawn' or 'forkserver' method"
)

depth = 0
"""How many forks lie between this process and the one that imported dualk."""
_locks: WeakSet[Any] = WeakSet()


def new_lock(kind: Callable[[], Any] = threading.Lock) -> Any:
    """A lock that is free in a child, whichever thread held it in the parent."""
    lock = kind()
    _locks.add(lock)
    return lock


def before(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=action)


def may_be_child() -> bool:
    """Whether a driver may have been started before a fork, if only by another library."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return bool(depth) or multiprocessing.get_start_method() == "fork"
    return bool(depth)


def _enter_child() -> None:
    global depth
    depth += 1
    for lock in _locks:
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)
