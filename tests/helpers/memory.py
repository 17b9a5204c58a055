"""Measuring the host's memory."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def traced_memory():
    """After the block, `kept` and `peak` are the bytes that it allocated."""
    used = SimpleNamespace()
    tracemalloc.start()
    try:
        yield used
        used.kept, used.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
