"""The notes of a trace: NumPy's operations on stand-ins, with NumPy's own rules for dtypes.

What is done to an `Element` becomes a node. Arithmetic on scalars alone is Python's, so it is
noted as steps that the host takes again for each call, and the results become the program's inputs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.expressions.program import Node
from dualk.expressions.stand_ins import (
    CLIP,
    WEAK,
    Element,
    HostScalar,
    StandIn,
    refuse,
    type_of,
)

MOST_STEPS = 5000
"""In one trace. Compilers take minutes over many more."""

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_DTYPES = {dtype: dtype for dtype in dtypes.ALL}


class Step(NamedTuple):
    """One operation on scalars. Its arguments are positions among the operands and the steps."""

    function: Callable[..., Any]
    args: tuple[int, ...]
    kind: type
    """Of its result, which can depend on the values: `2 ** n`."""


class Trace:
    """The nodes and steps that have been noted so far."""

    most_steps = MOST_STEPS

    def __init__(self, operands: int = 0):
        self.nodes: dict[Node, int] = {}
        self.steps: list[Step] = []
        self._operands = operands
        self._converted: dict[tuple[int, np.dtype], int] = {}
        self._choices: dict[int, tuple[Element, Any, Any]] = {}
        """By position, the nodes that pick one of two scalars: the condition, and those."""

    def input(self, dtype: np.dtype, source: int) -> Element:
        return self._note(Node("input", self._held(dtype), (), source))

    def primitive(self, op: str, dtype: np.dtype, *args: Element, number: int = 0) -> Element:
        """A node as it stands."""
        return self._note(Node(op, self._held(dtype), tuple(a.position for a in args), number))

    def node(self, op: str, dtype: np.dtype, *args: Element, number: int = 0) -> Element:
        """A node, which lowering may replace with others."""
        return self.primitive(op, dtype, *args, number=number)

    def on_host(self, function: Callable[..., Any], *args: Any) -> Any:
        """A function of scalars: a constant if they all are, and otherwise a step."""
        value = function(*(arg.value if isinstance(arg, HostScalar) else arg for arg in args))
        if not any(isinstance(arg, HostScalar) for arg in args):
            return value
        scalars = [
            arg if isinstance(arg, HostScalar) else self._step(partial(_same, arg), [], arg)
            for arg in args
        ]
        result = self._step(function, scalars, value)
        if isinstance(value, tuple):
            return tuple(self.on_host(operator.itemgetter(each), result) for each in (0, 1))
        return result

    def element(self, value: Any, dtype: np.dtype) -> Element:
        """An element or a scalar, as an element of a dtype."""
        dtype = self._held(dtype)
        if isinstance(value, Element):
            if value.dtype == dtype:
                return Element(self, value.position, dtype)
            choice = self._for_both_values(partial(_converted, dtype), [value], dtype)
            return self.node("cast", dtype, value) if choice is None else choice
        if not isinstance(value, HostScalar):
            return self._note(Node.constant(_converted(dtype, value)))
        if type(value.value) is dtype.type:
            return self.input(dtype, value.position)
        if (key := (value.position, dtype)) not in self._converted:
            source = self.on_host(partial(_converted, dtype), value).position
            self._converted[key] = self.input(dtype, source).position
        return Element(self, self._converted[key], dtype)

    def checked(self, value: Any) -> Any:
        """Something that the function computes with: a stand-in, or a real scalar."""
        if isinstance(value, StandIn):
            if value.trace is not self:
                refuse("this value was kept from another call of an elementwise function")
            type_of(value)  # It refuses a complex scalar.
            return value
        if type(value) in (bool, *WEAK):
            return value
        if isinstance(value, np.generic | np.ndarray | int | float) and not np.ndim(value):
            self._held(np.asarray(value).dtype)
            return np.asarray(value)[()]
        refuse(
            f"an elementwise function computes with its operands and with real scalars, not with "
            f"a {type(value).__name__}; pass an array as an operand"
        )

    def ufunc(self, ufunc: np.ufunc, args: Sequence[Any], dtype: DTypeLike | None = None) -> Any:
        if not any(isinstance(arg, Element) for arg in args):
            return self.on_host(partial(ufunc, dtype=dtype), *args)
        kinds = [*map(type_of, args)]
        if ufunc in _COMPARISONS and any(kind is int for kind in kinds):
            array = args[isinstance(args[1], Element)]
            if array.dtype.kind in "iu":
                return self._comparison_with_integer(ufunc, args, array.dtype)
        results = (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        try:
            loop = ufunc.resolve_dtypes(
                (*kinds, *[None] * ufunc.nout), signature=(*[None] * ufunc.nin, *results)
            )
        except TypeError as error:
            refuse(str(error))
        if ufunc is np.power and loop[1].kind == "i" and not isinstance(args[1], Element):
            args = [args[0], self.on_host(_integer_exponent, args[1])]
        if ufunc.nout == 1:
            choice = self._for_both_values(partial(ufunc, signature=loop), args, loop[-1])
            if choice is not None:
                return choice
        elements: list[Any] = [*map(self.element, args, loop)]
        if ufunc is CLIP and any(isinstance(bound, Element) for bound in args[1:]):
            # NumPy has another loop for scalar bounds, which differs in the sign of a zero.
            return np.minimum(np.maximum(elements[0], elements[1]), elements[2])
        outputs = tuple(
            self.node(ufunc.__name__, each, *elements, number=number)
            for number, each in enumerate(loop[ufunc.nin :])
        )
        return outputs if ufunc.nout > 1 else outputs[0]

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        if not any(isinstance(arg, Element) for arg in (condition, x, y)):
            return self.on_host(lambda *args: np.where(*args)[()], condition, x, y)
        examples = (
            np.zeros(1, kind) if isinstance(kind, np.dtype) else kind()
            for kind in map(type_of, (x, y))
        )
        try:
            dtype = np.where(True, *examples).dtype
        except TypeError as error:
            refuse(str(error))

        def as_where_converts(value: Any) -> Any:
            return np.where(True, value, np.zeros((), dtype))[()]

        x, y = (
            each
            if isinstance(each, Element) or type_of(each) is dtype
            else self.on_host(as_where_converts, each)
            for each in (x, y)
        )
        condition = self.element(condition, np.dtype(bool))
        result = self.node("where", dtype, condition, *(self.element(v, dtype) for v in (x, y)))
        if not isinstance(x, Element) and not isinstance(y, Element):
            self._choices[result.position] = condition, x, y
        return result

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        if not isinstance(x, Element):
            x = self.on_host(lambda value: np.asarray(value)[()], x)
        if x.dtype.kind in "iu":
            # A Python integer may lie past the dtype's range, where it limits nothing.
            limits = np.iinfo(x.dtype)
            if low is not None and type_of(low) is int:
                low = self.on_host(max, low, limits.min)
            if high is not None and type_of(high) is int:
                high = self.on_host(min, high, limits.max)
        if low is None:
            return np.positive(x) if high is None else np.minimum(x, high)
        return np.maximum(x, low) if high is None else self.ufunc(CLIP, (x, low, high))

    def _for_both_values(
        self, function: Callable[..., Any], args: Sequence[Any], dtype: np.dtype
    ) -> Element | None:
        """A float function of scalars and of one element that has two values, as a choice.

        So `fired / dt` takes no division, nor the float64 in which NumPy divides a bool.
        """
        element, *others = (arg for arg in args if isinstance(arg, Element))
        if others or dtypes.kind(dtype) != "f":
            return None
        is_bool = element.dtype.kind == "b"
        choice = (element, np.True_, np.False_) if is_bool else self._choices.get(element.position)
        if choice is None:
            return None
        cases = ([value if arg is element else arg for arg in args] for value in choice[1:])
        result: Element = self.where(choice[0], *(self.on_host(function, *each) for each in cases))
        return result

    def _comparison_with_integer(
        self, ufunc: np.ufunc, args: Sequence[Any], dtype: np.dtype
    ) -> Any:
        """A Python integer past the dtype's range compares alike with every element."""
        limits, is_first = np.iinfo(dtype), isinstance(args[1], Element)
        integer = args[not is_first]

        def fits(value: int) -> bool:
            return limits.min <= value <= limits.max

        def beside(other: Any, value: Any) -> Any:
            return ufunc(value, other) if is_first else ufunc(other, value)

        held = self.on_host(lambda value: dtype.type(value if fits(value) else 0), integer)
        result = beside(args[is_first], held)
        if (is_inside := self.on_host(fits, integer)) is True:
            return result
        return self.where(is_inside, result, self.on_host(beside, dtype.type(0), integer))

    def _held(self, dtype: np.dtype) -> np.dtype:
        if dtype not in _DTYPES:
            refuse(f"dualk computes in bool, integers, {dtypes.FLOAT_NAMES}, and not in {dtype}")
        return _DTYPES[dtype]

    def _note(self, node: Node) -> Element:
        self._check_length()
        return Element(self, self.nodes.setdefault(node, len(self.nodes)), node.dtype)

    def _step(self, function: Callable[..., Any], args: list[HostScalar], value: Any) -> HostScalar:
        self._check_length()
        self.steps.append(Step(function, tuple(arg.position for arg in args), type(value)))
        return HostScalar(self, self._operands + len(self.steps) - 1, value)

    def _check_length(self) -> None:
        if len(self.nodes) + len(self.steps) >= self.most_steps:
            reason = f"the function takes more than {self.most_steps} operations, with its loops"
            refuse(f"{reason} unrolled; call a shorter one several times", ValueError)


def _same(value: Any) -> Any:
    return value


def _converted(dtype: np.dtype, value: Any) -> Any:
    """A Python integer that does not fit is an OverflowError, as it is for a ufunc."""
    return value.astype(dtype) if isinstance(value, np.generic) else dtype.type(value)


def _integer_exponent(value: Any) -> Any:
    if value < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return value
