"""Running a Python function on stand-ins for its operands, which note what NumPy would do.

An `Element` stands for an array, and what is done to it becomes a node. A `HostScalar` stands for
a scalar operand. Arithmetic on scalars alone is Python's, so it is noted as steps that the host
takes again for each call, and the results become the program's inputs.
"""

from __future__ import annotations

import inspect
import operator
import traceback
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy._core import umath
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.expressions.program import Node, Program

MOST_STEPS = 5000
"""In one trace. Compilers take minutes over many more."""

is_tracing = ContextVar("is_tracing", default=False)

_CLIP: np.ufunc = vars(umath)["clip"]
"""The ufunc behind `np.clip`."""
_WEAK = int, float
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_FAST_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
"""What NumPy's `**` does with these exponents."""
_DTYPES = {dtype: dtype for dtype in dtypes.ALL}


class Step(NamedTuple):
    """One operation on scalars. Its arguments are positions among the operands and the steps."""

    function: Callable[..., Any]
    args: tuple[int, ...]
    kind: type
    """Of its result, which can depend on the values: `2 ** n`."""


class Traced(NamedTuple):
    """What a function does to operands of certain types."""

    program: Program
    steps: tuple[Step, ...]
    sources: tuple[int, ...]
    """For each of the program's inputs, its position among the operands and the steps."""
    is_tuple: bool
    """Whether the function returns a tuple."""

    def arguments(self, operands: Sequence[Any]) -> list[Any] | None:
        """The program's inputs: arrays as they are given, and NumPy scalars.

        None if these scalars lead to other types, and so need a trace of their own.
        """
        values = list(operands)
        if self.steps:
            with np.errstate(all="ignore"):
                for function, args, kind in self.steps:
                    values.append(function(*[values[arg] for arg in args]))
                    if type(values[-1]) is not kind:
                        return None
        return [values[source] for source in self.sources]


def trace(
    function: Callable[..., Any],
    operands: Sequence[Any],
    out: Sequence[np.dtype | None] | None = None,
    inc: bool = False,
) -> Traced:
    """Find out what a function does.

    Parameters
    ----------
    operands : sequence
        A dtype for each array, and the value of each scalar.
    out : sequence of dtype, optional
        What the results are cast to, as by `np.copyto`; None leaves one as it is.
    inc : bool
        Whether the results are added to the outputs, which then follow the operands as inputs.
    """
    given = [*operands, *(out if out and inc else ())]
    notes = Trace(len(given))
    stand_ins = [
        notes.input(each, source) if isinstance(each, np.dtype) else HostScalar(notes, source, each)
        for source, each in enumerate(given)
    ]
    token = is_tracing.set(True)
    try:
        with np.errstate(all="ignore"):
            returned = function(*stand_ins[: len(operands)])
            results = list(returned) if isinstance(returned, tuple) else [returned]
            outputs = _outputs(notes, results, out, stand_ins[len(operands) :])
    finally:
        is_tracing.reset(token)
    whole = Program.pruned((), [*notes.nodes], [each.position for each in outputs])
    inputs = {node.number: node.dtype for node in whole.nodes if node.op == "input"}
    places = {source: place for place, source in enumerate(inputs)}
    nodes = (n._replace(number=places[n.number]) if n.op == "input" else n for n in whole.nodes)
    program = Program(tuple(inputs.values()), tuple(nodes), whole.outputs)
    return Traced(program, tuple(notes.steps), tuple(inputs), isinstance(returned, tuple))


def _outputs(
    notes: Trace, results: list[Any], out: Sequence[np.dtype | None] | None, olds: Sequence[Any]
) -> list[Element]:
    if not results or any(isinstance(each, list | tuple | None) for each in results):
        raise TypeError("an elementwise function must return a value, or a tuple of values")
    results = [*map(notes.checked, results)]
    if out is not None and len(out) != len(results):
        raise ValueError(
            f"out must be a tuple with an entry for each of the function's {len(results)} results, "
            f"and has {len(out)}"
        )
    pairs = zip(results, out or [None] * len(results), strict=True)
    targets = [np.dtype(_type_of(result)) if dtype is None else dtype for result, dtype in pairs]
    if olds:
        results = [*map(np.add, olds, results)]
    for position, (result, dtype) in enumerate(zip(results, targets, strict=True)):
        if not _can_assign(_type_of(result), dtype):
            name = "out" if len(targets) == 1 else f"out[{position}]"
            raise TypeError(
                f"{name} is {dtype}, and cannot take a result of {np.dtype(_type_of(result))}; "
                "the function can cast it with .astype"
            )
    return [*map(notes.element, results, targets)]


def _can_assign(kind: Any, dtype: np.dtype) -> bool:
    """NumPy's rule "same_kind", under which all floats are one kind."""
    source = dtypes.kind(np.dtype(kind))
    order = "buif" if kind is not int else "biuf"
    return order.index(source) <= order.index(dtypes.kind(dtype))


def refuse(reason: str, error: type[Exception] = TypeError) -> NoReturn:
    """Raise an error that shows the line of the user's function."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("dualk", "numpy"):
            (where,) = traceback.extract_stack(frame, limit=1)
            reason += f'\n  File "{where.filename}", line {where.lineno}, in {where.name}'
            reason += f"\n    {where.line}" if where.line else ""
            break
    raise error(reason) from None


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
        if isinstance(value, _StandIn):
            if value.trace is not self:
                refuse("this value was kept from another call of an elementwise function")
            _type_of(value)
            return value
        if type(value) in (bool, *_WEAK):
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
        kinds = [*map(_type_of, args)]
        if ufunc in _COMPARISONS and int in map(_weak_type, kinds):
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
        if ufunc is _CLIP and any(isinstance(bound, Element) for bound in args[1:]):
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
            for kind in map(_type_of, (x, y))
        )
        try:
            dtype = np.where(True, *examples).dtype
        except TypeError as error:
            refuse(str(error))

        def as_where_converts(value: Any) -> Any:
            return np.where(True, value, np.zeros((), dtype))[()]

        x, y = (
            each
            if isinstance(each, Element) or _type_of(each) is dtype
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
            if low is not None and _type_of(low) is int:
                low = self.on_host(max, low, limits.min)
            if high is not None and _type_of(high) is int:
                high = self.on_host(min, high, limits.max)
        if low is None:
            return np.positive(x) if high is None else np.minimum(x, high)
        return np.maximum(x, low) if high is None else self.ufunc(_CLIP, (x, low, high))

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


def _type_of(value: Any) -> Any:
    """A dtype; or `int` or `float` for Python's own, which give way to any dtype of their kind."""
    if isinstance(value, Element):
        return value.dtype
    value = value.value if isinstance(value, HostScalar) else value
    if isinstance(value, complex):
        refuse("the scalars give a complex number")
    return type(value) if type(value) in _WEAK else np.asarray(value).dtype


def _weak_type(kind: Any) -> type | None:
    """A dtype is equal to the Python type that it comes from."""
    return None if isinstance(kind, np.dtype) else kind


class _StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """What elements and scalars have in common: NumPy's protocols, and what they refuse."""

    trace: Trace
    position: int

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any
    ) -> Any:
        name = ufunc.__name__
        if method != "__call__" or ufunc.signature or getattr(np, name, _CLIP) is not ufunc:
            prefix = "np." * hasattr(np, name)
            self._refuse_function(prefix + name + f".{method}" * (method != "__call__"))
        if unknown := options.keys() - {"dtype"}:
            refuse(f"np.{name} cannot take {min(unknown)}= in an elementwise function")
        result = self.trace.ufunc(ufunc, [*map(self.trace.checked, args)], **options)
        if out is None:
            return result
        if len(out) > 1 or not isinstance(out[0], Element):
            refuse(f"np.{name} cannot write to out= in an elementwise function; return its result")
        if not _can_assign(_type_of(result), out[0].dtype):
            refuse(f"a result of {result.dtype} cannot go into {out[0].dtype} in place")
        out[0].position = self.trace.element(result, out[0].dtype).position
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self.trace.where(*map(self.trace.checked, args))
        if function is np.clip:
            bounds = {name.removeprefix("a_"): bound for name, bound in options.items()}
            return _StandIn.clip(*args, **bounds)
        if function is np.astype:
            return self.astype(*args[1:], **options)
        self._refuse_function(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}")

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        notes = next(each.trace for each in (self, min, max) if isinstance(each, _StandIn))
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


class Element(_StandIn):
    """The stand-in for an array."""

    def __init__(self, trace: Trace, position: int, dtype: np.dtype):
        self.trace, self.position, self.dtype = trace, position, dtype

    def __pow__(self, exponent: Any) -> Any:
        ufunc = _FAST_POWERS.get((type(exponent), exponent)) if type(exponent) in _WEAK else None
        if ufunc is np.square or (ufunc and self.dtype.kind == "f"):
            return ufunc(self)
        return np.power(self, exponent)

    def __repr__(self) -> str:
        return f"<an element of {self.dtype}>"


class HostScalar(_StandIn):
    """The stand-in for a scalar operand, or for what is computed from those alone."""

    def __init__(self, trace: Trace, position: int, value: Any):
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
