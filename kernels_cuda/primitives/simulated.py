"""The primitives in plain Python: what they mean, and what Numba's simulator runs.

They are strict where a GPU is silent: a stray or misaligned access raises, and memory that
nothing has written is poison.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from dualk.arrays.dtypes import NARROW_FLOATS, accumulator
from dualk.arrays.layout import VECTOR_BYTES, view_of_address
from dualk.expressions.evaluation import evaluate
from dualk.expressions.lowering import lower
from dualk.expressions.program import Program
from dualk.ops.sizes import WARP

__all__ = [
    "Pointer",
    "barrier",
    "cast",
    "device_function",
    "from_words",
    "group",
    "groups",
    "inline",
    "int32",
    "is_null",
    "let_next_start",
    "load",
    "load_or",
    "load_unless",
    "pinned",
    "pointer_to",
    "prefetch",
    "prefetch_if_cut",
    "program_function",
    "quotient",
    "record",
    "registers",
    "rough_cos_sin",
    "shared",
    "shuffle_xor",
    "store",
    "straight_line",
    "thread",
    "thread_memory",
    "times_inverse",
    "unrolled",
    "wait_for_previous",
]

Function = TypeVar("Function", bound=Callable[..., Any])
PATIENCE = 120
"""Seconds to wait for a thread that may never come."""


class Pointer:
    """A pointer, with `p + n`, `p[i]` and `p[i] = value` as in C. Narrow floats read as float32."""

    __slots__ = ("elements", "start")

    def __init__(self, elements: np.ndarray, start: int = 0):
        self.elements = elements
        self.start = start

    def __add__(self, count: int) -> Pointer:
        return Pointer(self.elements, self.start + int(count))

    def __getitem__(self, index: int) -> Any:
        value = self.elements[self._position(index)]
        return np.float32(value) if self.elements.dtype in NARROW_FLOATS else value

    def __setitem__(self, index: int, value: Any) -> None:
        if type(value) is not self.elements.dtype.type:
            with np.errstate(all="ignore"):
                value = np.asarray(value).astype(self.elements.dtype)
        self.elements[self._position(index)] = value

    def _position(self, index: int) -> int:
        position = self.start + int(index)
        if not 0 <= position < len(self.elements):
            raise IndexError(f"element {position} is outside {len(self.elements)}")
        return position


class _Record:
    __slots__ = ("_fields", "_start")

    def __init__(self, schema: Any, start: Pointer):
        self._fields, self._start = schema._fields, start

    def __getattr__(self, field: str) -> Any:
        return self._start[self._fields.index(field)]

    def __add__(self, count: int) -> Pointer:
        return self._start + count

    def __setitem__(self, index: int, value: Any) -> None:
        self._start[index] = value


class Group:
    """What the threads of one group have in common."""

    def __init__(self, grid: tuple[int, ...], threads: int):
        self.grid = (*grid, 1, 1)
        self.shared: dict[object, Pointer] = {}
        self.barrier = threading.Barrier(threads, timeout=PATIENCE)
        self.warps = [
            threading.Barrier(min(WARP, threads - first), timeout=PATIENCE)
            for first in range(0, threads, WARP)
        ]
        self.signals: dict[int, Any] = {}
        self.offers: list[Any] = [None] * threads


class _Running(threading.local):
    group: Group


running = _Running()


def device_function(function: Function) -> Function:
    """Marks a function that kernels call. It is compiled once, and then inlined by LLVM."""
    return function


def inline(function: Function) -> Function:
    """Marks a function that Numba inlines: its arguments may be constants. It compiles slowly."""
    return function


def thread() -> int:
    """This thread's position in its group."""
    return _simulated_thread().threadIdx.x


def group(axis: int) -> int:
    """This group's position along an axis of the grid."""
    return tuple(_simulated_thread().blockIdx)[axis]


def groups(axis: int) -> int:
    """The length of an axis of the grid."""
    return running.group.grid[axis]


def barrier() -> None:
    """Wait for all the group's threads, and see what they wrote."""
    running.group.barrier.wait()


def let_next_start() -> None:
    """Once all groups have called this, a kernel that `starts_early` may, from sm_90 on."""


def wait_for_previous() -> None:
    """Wait until the kernel before this one has ended, and see what it wrote."""


def shuffle_xor(value: Any, mask: int) -> Any:
    """The 32- or 64-bit `value` of lane `lane ^ mask`. Every lane of the warp must call."""
    return from_all_lanes(value)[thread() % WARP ^ mask]


def from_all_lanes(value: Any) -> list[Any]:
    """The `value` of each lane of the warp. Only the other simulated primitives use it."""
    me, common = thread(), running.group
    common.offers[me] = value
    common.warps[me // WARP].wait()
    received = common.offers[me - me % WARP :][:WARP]
    common.warps[me // WARP].wait()
    return received


def unrolled(count: int) -> range:
    """`range(count)` for a constant count, unrolled in full."""
    return range(count)


def int32(value: int) -> int:
    """Narrow an index. Numba widens all integer arithmetic to 64 bits, which costs registers."""
    if not -(2**31) <= value < 2**31:
        raise OverflowError(f"{value} does not fit in 32 bits")
    return int(value)


def cast(dtype: np.dtype, value: Any) -> Any:
    """`value` in the type that a pointer to `dtype` reads. A bare 0.0 would be a float64."""
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(accumulator(dtype))[()]


def quotient(dividend: int, divisor: int) -> int:
    """Division of numbers that are not negative, as wide as the dividend: cheaper than `//`."""
    if dividend < 0 or divisor <= 0:
        raise ValueError(f"quotient({dividend}, {divisor}) is not defined")
    return dividend // divisor


def times_inverse(number: int, inverse: int) -> int:
    """`number * inverse >> 31`, with the 32 bits of `inverse` unsigned: a division made cheap."""
    return int32(number) * (int(inverse) % 2**32) >> 31


def rough_cos_sin(angle: Any) -> tuple[Any, Any]:
    """The cosine and sine of a float32 from -π to π, to within 1e-6, in one instruction each."""
    if not abs(angle) <= np.float32(np.pi):
        raise ValueError(f"the angle {angle} is beyond π")
    return np.cos(np.float32(angle)), np.sin(np.float32(angle))


def registers(dtype: np.dtype, count: int) -> Pointer:
    """A thread's own array. It stays in registers if only constants and `unrolled` index it."""
    return _poison(accumulator(dtype), count)


def thread_memory(dtype: np.dtype, count: int) -> Pointer:
    """An array in the thread's own memory, for values that are too seldom used for `registers`."""
    return _poison(dtype, count)


def shared(dtype: np.dtype, count: int) -> Pointer:
    """An array that the group shares, aligned for vectors."""
    caller = sys._getframe(1)
    return running.group.shared.setdefault((caller.f_code, caller.f_lasti), _poison(dtype, count))


def record(schema: type, start: Pointer) -> Any:
    """The record at `start`, whose fields the NamedTuple `schema` names, in order.

    `task = record(Task, start)` makes `task.first` mean `start[Task._fields.index("first")]`, so a
    field is read where it is used. `start` may point to a table, or to `registers` that
    `load(task, ...)` fills. `task + n` is the plain pointer `start + n`.
    """
    return _Record(schema, start)


def load(into: Pointer, source: Pointer, count: int) -> None:
    """Read `count` neighbours into registers, as vectors; `source` must be aligned to them."""
    _check_aligned(source, count)
    for index in range(count):
        into[index] = source[index]


def load_or(into: Pointer, source: Pointer, count: int, is_there: bool, fill: Any) -> None:
    """`load` one vector of 4 to 16 bytes if it `is_there`, or else `fill` it.

    The load may move, so nothing may write there before its values are used.
    """
    if is_there:
        _check_aligned(source, count)
    for index in range(count):
        into[index] = source[index] if is_there else fill


def load_unless(flags: int, source: Pointer, index: int) -> Any:
    """`source[index]`, or 0 if any of 32 flags is set, with no branch.

    `source` is global memory that the kernel does not write, and `index` is not negative, which
    lets it stay in one register.
    """
    if index < 0:
        raise IndexError(f"index {index} is negative")
    return cast(source.elements.dtype, 0) if int32(flags) else source[index]


def is_null(pointer: Pointer) -> bool:
    """Whether the plan gave `Null` for it."""
    return not len(pointer.elements)


def pointer_to(dtype: np.dtype, low: int, high: int) -> Pointer:
    """The pointer to global memory whose address has these int32s for its halves."""
    address = int(from_words(np.dtype(np.int64), low, high))
    if address % dtype.itemsize:
        raise ValueError(f"address {address:#x} is not aligned for {dtype}")
    return Pointer(_all_memory(dtype), (address - VECTOR_BYTES) // dtype.itemsize)


@cache
def _all_memory(dtype: np.dtype) -> np.ndarray:
    return view_of_address(VECTOR_BYTES, ((1 << 56) // dtype.itemsize,), (dtype.itemsize,), dtype)


def from_words(dtype: np.dtype, low: int, high: int) -> Any:
    """The value whose bits come first in two int32s, as a pointer to `dtype` would read it."""
    return Pointer(np.array([low, high], np.int32).view(dtype))[0]


def pinned(value: Any) -> Any:
    """An int32, or a pointer to global memory, that is computed here and then kept.

    The compiler would otherwise be free to compute it again, in 64 bits, at each use in a loop.
    """
    return value if isinstance(value, Pointer) else int32(value)


def store(target: Pointer, values: Pointer, count: int) -> None:
    """Write `count` neighbours from registers, as vectors; `target` must be aligned to them."""
    _check_aligned(target, count)
    for index in range(count):
        target[index] = values[index]


def prefetch(source: Pointer) -> None:
    """A hint that this place in global memory will be read soon: fetch it to L2."""


def prefetch_if_cut(edge: Pointer) -> None:
    """A hint that a write starts or ends here: if inside a 32-byte sector, fetch that to L2."""


def straight_line(
    steps: Sequence[tuple[int, float, int]], results: Sequence[tuple[int, float]]
) -> Callable[[Pointer], None]:
    """Makes a function that changes an array of registers in place. Call this outside the kernel.

    The values start as the array's. A step `(i, c, j)` appends `values[i] + c * values[j]`, and a
    result `(i, c)` is `c * values[i]`. It compiles far sooner than loops that are `unrolled`.
    """

    def run(array: Pointer) -> None:
        values = [array[index] for index in range(len(results))]
        for base, factor, other in steps:
            values.append(values[base] + factor * values[other])
        for index, (source, scale) in enumerate(results):
            array[index] = scale * values[source]

    return run


def program_function(program: Program) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Makes a function from a tuple of a program's inputs to one of its outputs.

    Call this outside the kernel. A narrow float goes in and out as a float32, as pointers read it.
    """
    program = lower(program)
    return lambda inputs: tuple(evaluate(program, [*map(cast, program.inputs, inputs)]))


def _simulated_thread() -> Any:
    return threading.current_thread()


def _poison(dtype: np.dtype, count: int) -> Pointer:
    return Pointer(np.full(count * dtype.itemsize, 0xFF, np.uint8).view(dtype))


def _check_aligned(pointer: Pointer, count: int) -> None:
    itemsize = pointer.elements.itemsize
    if pointer.start * itemsize % min(count * itemsize, VECTOR_BYTES):
        raise ValueError(f"element {pointer.start} is not aligned for a vector of {count}")
