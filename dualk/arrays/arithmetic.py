"""Array's operators and reductions, which run on its device."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dualk import operators
from dualk.arrays import dtypes
from dualk.arrays.hints import ArrayLike
from dualk.arrays.layout import Axes
from dualk.arrays.strided import Strided

Result = TypeVar("Result")

_PLAIN_OPERANDS = Strided, int, float, np.generic, np.ndarray, list, tuple
_PROTOCOLS = "__array__", "__dlpack__", "__cuda_array_interface__", "base_data"


class _Operator(Protocol):
    """A method that gives an array of its own class."""

    def __get__(self, array: Result, owner: type, /) -> Callable[[ArrayLike], Result]: ...

    def __call__(self, array: Result, other: ArrayLike, /) -> Result: ...


def _is_operand(value: object) -> bool:
    return isinstance(value, _PLAIN_OPERANDS) or any(hasattr(type(value), n) for n in _PROTOCOLS)


@cache
def _cast_to(dtype: np.dtype) -> Callable[[Any], Any]:
    return operator.methodcaller("astype", dtype)


@lru_cache(typed=True)
def _power_of(exponent: float) -> Callable[[Any], Any]:
    return lambda x: x**exponent


def _unary(ufunc: np.ufunc) -> Callable[[Result], Result]:
    def method(self: Any) -> Any:
        return operators.get().apply(ufunc, (self,))

    return method


def _binary(ufunc: np.ufunc, form: str = "plain") -> _Operator:
    """An operator in one of its forms: "plain", "reflected" or "in place"."""

    def method(self: Any, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        operands = (other, self) if form == "reflected" else (self, other)
        out = self if form == "in place" else None
        if ufunc is np.matmul:
            return operators.get().matmul(*operands, out=out)
        if form == "reflected":
            return operators.get().apply(ufunc, operands)
        # NumPy makes these powers a product, a quotient and a root, which are quick and exact.
        if ufunc is np.power and type(other) in (int, float) and other in (2, -1, 0.5):
            return operators.get().apply(_power_of(other), (self,), out=out)
        return operators.get().apply(ufunc, operands, out=out)

    return method


def _all_forms(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    return _binary(ufunc), _binary(ufunc, "reflected"), _binary(ufunc, "in place")


class Arithmetic(Strided):
    """The part of an Array that computes. Results and dtypes are NumPy's."""

    __slots__ = ()
    __hash__ = Strided.__hash__
    __array_priority__ = -1.0
    """Below an ndarray's and above a NumPy scalar's, so `np.float32(2) * a` stays on the device."""

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    __eq__ = _binary(np.equal)  # type: ignore[assignment]
    __ne__ = _binary(np.not_equal)  # type: ignore[assignment]
    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)

    __add__, __radd__, __iadd__ = _all_forms(np.add)
    __sub__, __rsub__, __isub__ = _all_forms(np.subtract)
    __mul__, __rmul__, __imul__ = _all_forms(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _all_forms(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _all_forms(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_forms(np.floor_divide)
    __mod__, __rmod__, __imod__ = _all_forms(np.remainder)
    __pow__, __rpow__, __ipow__ = _all_forms(np.power)
    __lshift__, __rlshift__, __ilshift__ = _all_forms(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _all_forms(np.right_shift)
    __and__, __rand__, __iand__ = _all_forms(np.bitwise_and)
    __or__, __ror__, __ior__ = _all_forms(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _all_forms(np.bitwise_xor)

    def __divmod__(self, other: ArrayLike) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Self, Self]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """The values in another dtype. Without `copy`, an array that has it is returned itself."""
        dtype = dtypes.supported(dtype, self.device, "the result")
        if dtype == self.dtype and not copy:
            return self
        result: Self = operators.get().apply(_cast_to(dtype), (self,))
        return result

    def copy(self) -> Self:
        """A new array of the same values, in C order."""
        copy = self.allocate(self.device, self.shape, self.dtype)
        operators.get().reset(copy, self)
        return copy

    def sum(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """The sum, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("sum", axis, keepdims, out)

    def mean(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """The mean, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("mean", axis, keepdims, out)

    def min(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """The least element, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("min", axis, keepdims, out)

    def max(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """The greatest element, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("max", axis, keepdims, out)

    def any(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """Whether any element is true, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("any", axis, keepdims, out)

    def all(self, axis: Axes = None, *, keepdims: bool = False, out: Self | None = None) -> Self:
        """Whether every element is true, over some axes or all, as `ops.reduce` gives it."""
        return self._reduced("all", axis, keepdims, out)

    def _reduced(self, op: str, axis: Axes, keepdims: bool, out: Self | None) -> Self:
        result: Self = operators.get().reduce(self, op, axis, keepdims=keepdims, out=out)
        return result
