"""A hash of functions and values, and of all the code and constants that they use.

It reads the objects in memory, not their files, so it serves a notebook and generated code too.
Comments, docstrings, line numbers and a module's other functions are no part of it.
"""

from __future__ import annotations

import dataclasses
import dis
import hashlib
import importlib.util
import re
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

_COMPILERS = frozenset({"cuda", "llvmlite", "numba", "numba_cuda"})
_LIBRARIES = sys.stdlib_module_names | _COMPILERS | {"ml_dtypes", "numpy"}
"""What these define counts by its name alone, so a key needs their versions too."""
_REGISTRARS = frozenset(
    {"extending", "lower_builtin", "overload", "overload_attribute", "overload_method"}
)
_DEEPEST = 40
"""Deeper data is put off, as definitions are, so that a long expression fits on the stack."""
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def fingerprint(*values: Any) -> str:
    """The same in every process, until something changes that the values can reach."""
    walk = _Walk()
    digests = [walk.digest(values)]
    # The list grows while it is read.
    digests += (walk.digest(tuple(_contents(each))) for each in walk.definitions)
    return _hashed(digests)


class _Walk:
    """Data is hashed by value. Definitions may refer to each other, so they get numbers."""

    def __init__(self) -> None:
        self.definitions: list[Any] = []
        self._depth = 0
        # Each value is kept beside its digest, so that no other gets its id.
        self._known: dict[int, tuple[str, Any]] = {}

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, str, bytes):
            return repr(value)
        if type(value) is float:
            return f"float {struct.pack('d', value).hex()}"
        if id(value) not in self._known:
            self._known[id(value)] = "a cycle", value
            self._depth += 1
            self._known[id(value)] = self._first_digest(value), value
            self._depth -= 1
        return self._known[id(value)][0]

    def _first_digest(self, value: Any) -> str:
        if isinstance(value, FunctionType | type | ModuleType) or self._depth > _DEEPEST:
            self.definitions.append(value)
            return f"definition {len(self.definitions)}"
        return _hashed(map(self.digest, (type(value), *_state(value))))


def _state(value: Any) -> Iterable[Any]:
    """What tells an object from others of its class."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=fingerprint)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, cached_property):
        return (value.func,)
    if hasattr(value, "__wrapped__"):
        # A cached function, a class's method, or a device function or intrinsic of Numba's.
        return value.__wrapped__, getattr(value, "targetoptions", None)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    if _package(type(value)) not in _COMPILERS:
        with suppress(Exception):  # Whatever an object raises that cannot be pickled.
            pickled = value.__reduce_ex__(4)
            if not isinstance(pickled, str):
                return [list(part) if isinstance(part, Iterator) else part for part in pickled]
    return (_ADDRESS.sub("", repr(value)),)


def _contents(definition: Any) -> Iterator[Any]:
    """All that a numbered value consists of."""
    if not isinstance(definition, FunctionType | type | ModuleType):
        yield from (type(definition), *_state(definition))
    elif _package(definition) in _LIBRARIES:
        yield _module_name(definition), getattr(definition, "__qualname__", None)
        if isinstance(definition, FunctionType) and "<locals>" in definition.__qualname__:
            # What a decorator was told, as in `cuda.jit(fastmath=True)`.
            yield _closure(definition)
    elif isinstance(definition, FunctionType):
        yield from _function_contents(definition)
    elif isinstance(definition, type):
        yield definition.__name__, definition.__bases__, _members(definition)
    else:
        yield _members(definition)


def _function_contents(function: FunctionType) -> Iterator[Any]:
    code, namespace = _read(function.__code__), function.__globals__
    yield code.digest, function.__defaults__, function.__kwdefaults__
    used = [*_closure(function), *(namespace.get(name) for name in code.globals)]
    for module, names in code.imports:
        module = importlib.util.resolve_name(module, namespace.get("__package__"))
        used += _imported(module, names)
    for value in used:
        yield _attributes(value, code.words) or value
    # A kernel's annotations say which of its arguments are fields of a named tuple.
    annotations = *function.__annotations__.values(), *code.strings
    kinds = (namespace.get(each) if isinstance(each, str) else each for each in annotations)
    yield [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, tuple)]
    if not namespace.keys().isdisjoint(_REGISTRARS):
        # Operators and overloads are registered with Numba, and no kernel calls them by name.
        name = namespace.get("__name__")
        definitions = (each for each in namespace.values() if isinstance(each, FunctionType | type))
        yield [each for each in definitions if _module_name(each) == name]


def _attributes(value: Any, names: tuple[str, ...]) -> list[Any]:
    """Of a module, only what the code names."""
    if not isinstance(value, ModuleType) or _package(value) in _LIBRARIES:
        return []
    found = []
    for name in names:
        attribute = getattr(value, name, value)
        if isinstance(attribute, ModuleType):
            others = tuple(other for other in names if other != name)
            found += [] if attribute is value else _attributes(attribute, others)
        else:
            found.append((name, attribute))
    return found


def _imported(module: str, names: tuple[str, ...]) -> list[Any]:
    """What an import inside a function gives, whether it has run yet or not."""
    if module.partition(".")[0] not in _LIBRARIES:
        with suppress(ImportError):
            found = __import__(module, fromlist=names)
            return [getattr(found, name, None) for name in names] or [found]
    return []


def _closure(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has not been assigned.
            values.append(cell.cell_contents)
    return values


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in vars(owner).items()
        if not isinstance(value, ModuleType)
        and (not name.startswith("__") or isinstance(value, FunctionType | staticmethod))
    ]


def _module_name(definition: FunctionType | type | ModuleType) -> str:
    if isinstance(definition, FunctionType):
        return definition.__globals__.get("__name__", "")
    return definition.__name__ if isinstance(definition, ModuleType) else definition.__module__


def _package(definition: FunctionType | type | ModuleType) -> str:
    return _module_name(definition).partition(".")[0]


class _Code(NamedTuple):
    """What a function's bytecode does and names, with that of the functions inside it."""

    digest: str
    globals: tuple[str, ...]
    imports: tuple[tuple[str, tuple[str, ...]], ...]
    """Each module, and the names that are taken from it."""
    strings: tuple[str, ...]
    words: tuple[str, ...]
    """All that may name an attribute."""


@cache
def _read(code: CodeType) -> _Code:
    steps = list(_steps(code))
    names, imports, words = [], [], []
    strings: list[str] = []
    for place, (operation, argument) in enumerate(steps):
        if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(argument)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            words.append(argument)
        elif operation == "IMPORT_NAME":
            level, taken = (each for _, each in steps[place - 2 : place])
            imports.append(("." * level + argument, taken or ()))
        elif operation == "LOAD_CONST":
            constants = argument if isinstance(argument, tuple) else (argument,)
            strings += (each for each in constants if isinstance(each, str))
    digest = _hashed([repr(steps)])
    return _Code(digest, _unique(names), tuple(imports), _unique(strings), _unique(words + strings))


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    parameters = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_freevars
    yield "function", (*parameters, code.co_exceptiontable)
    for instruction in dis.get_instructions(code):
        # Python 3.11 leaves the names of a call's keywords out of `argval`.
        is_keywords = instruction.opname == "KW_NAMES"
        argument = code.co_consts[instruction.arg or 0] if is_keywords else instruction.argval
        if isinstance(argument, CodeType):
            yield from _steps(argument)
        elif isinstance(argument, frozenset):
            yield instruction.opname, sorted(map(repr, argument))
        elif instruction.opname != "EXTENDED_ARG":
            yield instruction.opname, argument
    yield "end", None


def _unique(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _hashed(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
