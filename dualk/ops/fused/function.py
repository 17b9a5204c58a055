"""`dualk.elementwise`, which makes a kernel of a Python function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from dualk.arrays.hints import ArraysLike
from dualk.arrays.layout import Axes
from dualk.dispatch.op import PreparedCall
from dualk.expressions.stand_ins import refuse
from dualk.expressions.traceable import Traceable
from dualk.expressions.tracing import is_tracing
from dualk.ops.fused.apply import APPLY
from dualk.ops.fused.apply_reduce import APPLY_REDUCE
from dualk.ops.reduction.problem import Reduction
from dualk.runtime.discovery import DeviceLike


def elementwise(function: Callable[..., Any]) -> Elementwise:
    """Make one kernel, for every device, of a function that is written for NumPy arrays.

    Parameters
    ----------
    function : callable
        It may use operators, `abs`, `.astype`, NumPy's ufuncs, `np.where`, `np.clip`, other such
        functions, and loops and branches on constants. It returns a value, or a tuple of them.

    Notes
    -----
    The function runs once for each combination of its operands' types, at the first such call.
    That is when its globals, closure and defaults are read: pass what changes as an operand.

    Examples
    --------
    >>> @dualk.elementwise
    ... def leaky_relu(x, slope):
    ...     return np.where(x > 0, x, slope * x)
    >>> leaky_relu(np.array([-2.0, 3.0], "f4"), 0.25)
    array([-0.5,  3. ], dtype=float32)
    """
    return Elementwise(function)


class Elementwise(Traceable):
    """A function that runs as one kernel. Make one with `dualk.elementwise`."""

    def __init__(self, function: Callable[..., Any]):
        super().__init__(function.function if isinstance(function, Traceable) else function)
        functools.update_wrapper(self, self.function, updated=())
        self._by_keywords: dict[tuple[str, ...], Elementwise] = {}

    def __call__(
        self,
        /,
        *operands: ArraysLike,
        out: ArraysLike | None = None,
        inc: bool = False,
        device: DeviceLike = None,
        variant: str | None = None,
        **named: ArraysLike,
    ) -> Any:
        """Apply the function to each element.

        Parameters
        ----------
        *operands, **named : scalar, array_like, Ragged or list
            The function's arguments, which broadcast together. With a Ragged or a list of arrays,
            there is a call for each item, and a list of numbers has a scalar for each.
        out : array, Ragged, list of arrays, or a tuple with one of those for each result, optional
            The results are cast to it as by `np.copyto`. By default they are allocated.
        inc : bool, default False
            Add to the outputs instead: `out += result`.
        device : Device or str, optional
            Where the call runs if no operand is on a device.
        variant : str, optional
            One of the names that `ops.variants` gives for the call.

        Returns
        -------
        array, Ragged or list; or a tuple of them, if the function returns a tuple
        """
        if is_tracing.get():
            if out is not None or inc:
                refuse("inside an elementwise function, another one cannot take out or inc")
            return self.function(*operands, **named)
        if named:
            return APPLY.run(*self._by_position(operands, named), out, inc, device, variant)
        return APPLY.run(self, operands, out, inc, device, variant)

    def reduce(
        self,
        /,
        *operands: ArraysLike,
        op: Reduction = "sum",
        axis: Axes = None,
        keepdims: bool = False,
        out: ArraysLike | None = None,
        device: DeviceLike = None,
        variant: str | None = None,
        **named: ArraysLike,
    ) -> Any:
        """Reduce the function's values as they are computed, so that they never reach memory.

        Parameters
        ----------
        *operands, **named
            As in a call. The function must return one value.
        op, axis, keepdims, out, device, variant
            As in `ops.reduce`, of which the result is that for the function's values.

        Examples
        --------
        >>> distance = dualk.elementwise(lambda a, b: (a - b) ** 2)
        >>> distance.reduce(np.array([[1.0, 2.0], [4.0, 6.0]]), np.array([1.0, 2.0]), axis=1)
        array([ 0., 25.])
        """
        if is_tracing.get():
            refuse("inside an elementwise function, another one cannot reduce")
        function, operands = self._by_position(operands, named) if named else (self, operands)
        return APPLY_REDUCE.run(function, operands, op, axis, keepdims, out, device, variant)

    def prepare_call(self, /, *operands: Any, **named: Any) -> PreparedCall:
        """Check a call, and write nothing. This serves `dualk.tune` and `ops.variants`."""
        options = {n: named.pop(n) for n in ("out", "inc", "device", "variant") if n in named}
        function, operands = self._by_position(operands, named) if named else (self, operands)
        return APPLY.prepare_call(function, operands, **options)

    def _by_position(
        self, operands: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Elementwise, tuple[Any, ...]]:
        """A function that takes the named operands after the others, and all of those."""
        function, names = self.function, tuple(named)
        if names not in self._by_keywords:

            def by_position(*values: Any) -> Any:
                last = zip(names, values[-len(names) :], strict=True)
                return function(*values[: -len(names)], **dict(last))

            by_position.__name__ = by_position.__qualname__ = self._name
            self._by_keywords[names] = Elementwise(by_position)
        return self._by_keywords[names], (*operands, *named.values())

    @property
    def _name(self) -> str:
        return str(getattr(self.function, "__qualname__", self.function))

    def __repr__(self) -> str:
        return f"<Elementwise {self._name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, it has taken the name by which pickle would look for its function.
        with suppress(AttributeError, KeyError):
            if attrgetter(self._name)(sys.modules[self.__module__]) is self:
                # Dask must send a script's function itself, since its workers lack the script.
                return (
                    (Elementwise, (self._alias,)) if self.__module__ == "__main__" else self._name
                )
        return Elementwise, (self.function,)

    @functools.cached_property
    def _alias(self) -> Callable[..., Any]:
        """The function, under a name by which pickle finds it."""
        function = self.function
        alias = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
        alias.__qualname__ += "._alias"
        return alias
