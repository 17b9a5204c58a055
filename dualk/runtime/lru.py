"""A cache that is bounded both in entries and in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from dualk.runtime import forks

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """Drops its oldest entries first, and always keeps the newest."""

    def __init__(self, max_entries: int, max_bytes: int):
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._values: dict[Hashable, Value] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._bytes = 0
        self._lock = forks.new_lock()
        self.get = self._values.get

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        with self._lock:
            self._bytes += nbytes - self._sizes.pop(key, 0)
            while self._sizes and (
                len(self._sizes) >= self._max_entries or self._bytes > self._max_bytes
            ):
                oldest, size = self._sizes.popitem(last=False)
                del self._values[oldest]
                self._bytes -= size
            self._values[key] = value
            self._sizes[key] = nbytes

    def clear(self) -> None:
        with self._lock:
            self._sizes.clear()
            self._values.clear()
            self._bytes = 0
