"""The ops that lower layers call, as in `a[...] = 1`. The package's `__init__` passes them in."""

from collections.abc import Callable
from typing import Any, Protocol


class Operators(Protocol):
    """The part of `dualk.ops` that arrays, staging and recordings need."""

    def reset(self, x: Any, value: Any, /) -> object: ...

    def copy(self, src: Any, dst: Any, /, *, inc: bool = False) -> object: ...

    def apply(self, function: Any, operands: Any, /, *, out: Any = None) -> Any: ...

    def matmul(self, a: Any, b: Any, /, *, out: Any) -> Any: ...

    def reduce(self, x: Any, op: Any, axis: Any, /, *, keepdims: bool, out: Any) -> Any: ...


get: Callable[[], Operators]
