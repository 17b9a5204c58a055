"""A memory for Numba's choice among the overloads of an operator or a function.

Numba tries some thirty candidates for each `+`, in each round of type inference and again as it
emits the code. That is half of a kernel's compile time, and a kernel has few distinct questions.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from numba.cuda import types
from numba.cuda.core.compiler_lock import global_compiler_lock

_resolve = types.Function.get_call_type


@lru_cache(maxsize=1 << 14)
def _signature(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    return _resolve(function, context, arguments, dict(keywords))


def _resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    return _signature(function, context, tuple(arguments), tuple(dict(keywords).items()))


@contextmanager
def remembered_overloads() -> Iterator[None]:
    """Numba's lock is held throughout, so that other libraries' kernels compile as ever."""
    with global_compiler_lock:
        before, types.Function.get_call_type = types.Function.get_call_type, _resolve_once
        try:
            yield
        finally:
            types.Function.get_call_type = before
