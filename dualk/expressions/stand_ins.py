"""What a function is given in place of its operands while it is traced.

An `Element` stands for an array, and a `HostScalar` for a scalar. They pass what is done to them
on to their trace, and refuse what no program can do.
"""

from __future__ import annotations

import inspect
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy._core import umath
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.expressions.program import Node

CLIP: np.ufunc = vars(umath)["clip"]
"""The ufunc behind `np.clip`."""
WEAK = int, float
_FAST_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
"""What NumPy's `**` does with these exponents."""


def refuse(reason: str, error: type[Exception] = TypeError) -> NoReturn:
    """Raise an error that shows the line of the user's function."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("dualk", "numpy"):
            (where,) = traceback.extract_stack(frame, limit=1)
            reason += f'\n  File "{where.filename}", line {where.lineno}, in {where.name}'
            reason += f"\n    {where.line}" if where.line else ""
            break
    raise error(reason) from None


def type_of(value: Any) -> Any:
    """A dtype; or `int` or `float` for Python's own, which give way to any dtype of their kind."""
    if isinstance(value, Element):
        return value.dtype
    value = value.value if isinstance(value, HostScalar) else value
    if isinstance(value, complex):
        refuse("the scalars give a complex number")
    return type(value) if type(value) in WEAK else np.asarray(value).dtype


def can_assign(kind: Any, dtype: np.dtype) -> bool:
    """NumPy's rule "same_kind", under which all floats are one kind."""
    source = dtypes.kind(np.dtype(kind))
    order = "buif" if kind is not int else "biuf"
    return order.index(source) <= order.index(dtypes.kind(dtype))


class Notes(Protocol):
    """What a stand-in asks of its trace."""

    nodes: dict[Node, int]

    def checked(self, value: Any) -> Any: ...
    def element(self, value: Any, dtype: np.dtype) -> Element: ...
    def on_host(self, function: Callable[..., Any], *args: Any) -> Any: ...
    def ufunc(self, ufunc: np.ufunc, args: Sequence[Any], dtype: DTypeLike | None = ...) -> Any: ...
    def where(self, condition: Any, x: Any, y: Any) -> Any: ...
    def clip(self, x: Any, low: Any, high: Any) -> Any: ...


class StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """What elements and scalars have in common: NumPy's protocols, and what they refuse."""

    trace: Notes
    position: int

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any
    ) -> Any:
        name = ufunc.__name__
        if method != "__call__" or ufunc.signature or getattr(np, name, CLIP) is not ufunc:
            prefix = "np." * hasattr(np, name)
            self._refuse_function(prefix + name + f".{method}" * (method != "__call__"))
        if unknown := options.keys() - {"dtype"}:
            refuse(f"np.{name} cannot take {min(unknown)}= in an elementwise function")
        result = self.trace.ufunc(ufunc, [*map(self.trace.checked, args)], **options)
        if out is None:
            return result
        if len(out) > 1 or not isinstance(out[0], Element):
            refuse(f"np.{name} cannot write to out= in an elementwise function; return its result")
        if not can_assign(type_of(result), out[0].dtype):
            refuse(f"a result of {result.dtype} cannot go into {out[0].dtype} in place")
        out[0].position = self.trace.element(result, out[0].dtype).position
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self.trace.where(*map(self.trace.checked, args))
        if function is np.clip:
            bounds = {name.removeprefix("a_"): bound for name, bound in options.items()}
            return StandIn.clip(*args, **bounds)
        if function is np.astype:
            return self.astype(*args[1:], **options)
        self._refuse_function(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}")

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        notes = next(each.trace for each in (self, min, max) if isinstance(each, StandIn))
        return notes.clip(*(v if v is None else notes.checked(v) for v in (self, min, max)))

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        if isinstance(self, Element):
            return self.trace.element(self, np.dtype(dtype))
        return self.trace.on_host(lambda value: np.asarray(value).astype(dtype)[()], self)

    def __bool__(self) -> NoReturn:
        refuse(
            "an elementwise function cannot branch on its operands: use np.where for `if`, "
            "np.maximum and np.minimum for max and min, and &, | and ~ for and, or and not"
        )

    def _refuse_number(self, *args: Any, **options: Any) -> NoReturn:
        refuse(
            "an operand of an elementwise function cannot become a number or an ndarray, as this "
            "line needs: use NumPy's ufuncs (np.exp, not math.exp), and .astype to cast"
        )

    def _refuse_items(self, *args: Any) -> NoReturn:
        refuse("an elementwise function sees one element, so it cannot index; use np.where")

    __float__ = __int__ = __index__ = __complex__ = __array__ = _refuse_number
    __round__ = __trunc__ = __floor__ = __ceil__ = _refuse_number
    __getitem__ = __setitem__ = __iter__ = __len__ = _refuse_items

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an operand has no attribute {name!r}")
        self._refuse_function(f".{name}")

    def _refuse_function(self, name: str) -> NoReturn:
        refuse(
            f"{name} cannot be part of an elementwise function, which may use operators, "
            ".astype, NumPy's ufuncs, np.where and np.clip"
        )


class Element(StandIn):
    """The stand-in for an array."""

    def __init__(self, trace: Notes, position: int, dtype: np.dtype):
        self.trace, self.position, self.dtype = trace, position, dtype

    def __pow__(self, exponent: Any) -> Any:
        ufunc = _FAST_POWERS.get((type(exponent), exponent)) if type(exponent) in WEAK else None
        if ufunc is np.square or (ufunc and self.dtype.kind == "f"):
            return ufunc(self)
        return np.power(self, exponent)

    def __repr__(self) -> str:
        return f"<an element of {self.dtype}>"


class HostScalar(StandIn):
    """The stand-in for a scalar operand, or for what is computed from those alone."""

    def __init__(self, trace: Notes, position: int, value: Any):
        self.trace, self.position, self.value = trace, position, value

    @property
    def dtype(self) -> np.dtype:
        return np.asarray(self.value).dtype

    def __repr__(self) -> str:
        return f"<a scalar of {type(self.value).__name__}>"


def _python_operator(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    """A method of HostScalar. Unlike a ufunc, it leaves a Python number weak."""

    def method(self: HostScalar, *others: Any) -> Any:
        if any(isinstance(other, Element) for other in others):
            return NotImplemented
        args = [self, *map(self.trace.checked, others)]
        return self.trace.on_host(function, *(args[::-1] if is_reflected else args))

    return method


for _name in "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__", divmod)
    setattr(HostScalar, f"__{_name}__", _python_operator(_function))
    setattr(HostScalar, f"__i{_name}__", _python_operator(_function))
    setattr(HostScalar, f"__r{_name}__", _python_operator(_function, is_reflected=True))
for _name in "lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert":
    setattr(HostScalar, f"__{_name}__", _python_operator(getattr(operator, _name)))
