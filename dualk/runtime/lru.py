"""A least-recently-used cache that is bounded both in entries and in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from dualk.runtime import forks

Value = TypeVar("Value")


@dataclass(eq=False, slots=True)
class _Entry(Generic[Value]):
    value: Value
    nbytes: int


class LruCache(Generic[Value]):
    """A cache that drops the entries that were used longest ago, and always keeps the newest."""

    def __init__(self, max_entries: int, max_bytes: int):
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._entries: dict[Hashable, _Entry[Value]] = {}
        # Ordered by entry, not by key, so that a hit hashes its long key only once.
        self._by_age: OrderedDict[_Entry[Value], Hashable] = OrderedDict()
        self._bytes = 0
        self._lock = forks.new_lock()

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        try:  # noqa: SIM105 (this is on the path of every call)
            self._by_age.move_to_end(entry)
        except KeyError:
            pass  # Another thread has just dropped it.
        return entry.value

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        entry, by_age = _Entry(value, nbytes), self._by_age
        with self._lock:
            # An entry with this key may be there already. It keeps its share until it ages out.
            self._bytes += nbytes
            while by_age and (len(by_age) >= self._max_entries or self._bytes > self._max_bytes):
                oldest, its_key = by_age.popitem(last=False)
                self._bytes -= oldest.nbytes
                if self._entries.get(its_key) is oldest:
                    del self._entries[its_key]
            by_age[entry] = key
            self._entries[key] = entry

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._by_age.clear()
            self._bytes = 0
