"""The primitives for tensor cores, in plain Python.

They work on words, which hold a float32, or two 16-bit floats with the first in the low half.
In a warp, lane `4 * g + t` holds these parts of matrices:

- of 16 rows of the left operand, 8 words deep: words `t` and then `t + 4`, of rows `g` and `g + 8`;
- of 8 columns of the right operand: words `t` and `t + 4` of column `g`;
- of their sums: rows `g` and then `g + 8`, at columns `2 * t` and `2 * t + 1`.

What is asynchronous happens as late as it may, so that a missing wait shows.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dualk.arrays.dtypes import BFLOAT16
from dualk.ops.sizes import WARP
from kernels_cuda.primitives import simulated
from kernels_cuda.primitives.simulated import PATIENCE, Pointer

__all__ = [
    "arrive",
    "arrive_after_copies",
    "async_fence",
    "await_older_wgmma",
    "await_signal",
    "await_wgmma",
    "copy_async",
    "copy_bulk",
    "dynamic_shared",
    "from_lane",
    "load_matrices",
    "load_words",
    "mma",
    "new_signal",
    "paired",
    "split",
    "store_sums",
    "to_tf32",
    "warp_barrier",
    "wgmma",
    "wgmma_of_tiles",
]

Copy = tuple[np.ndarray, np.ndarray]
_TF32_BITS = np.uint32(0xFFFFE000)
_LARGEST_BFLOAT16 = np.uint32(0x7F7F0000).view(np.float32)


class _Pending(threading.local):
    def __init__(self) -> None:
        self.copies: list[Copy] = []
        self.products: list[Callable[[], None]] = []


_pending = _Pending()


class _Signal:
    def __init__(self, count: int):
        self.count, self.turns, self.changed = count, 0, threading.Condition()
        self.arrivals: list[list[Copy]] = []


def dynamic_shared(dtype: np.dtype, first: int, total: int) -> Pointer:
    """Word `first` of the `total` that `Kernel.shared_bytes` asks for. They align to 1 KB."""
    poison = Pointer(np.full(total, 0xFFFFFFFF, np.uint32))
    words = simulated.running.group.shared.setdefault(dynamic_shared, poison)
    return Pointer(words.elements.view(dtype), first)


def warp_barrier() -> None:
    """Wait for the warp's threads, and see what they wrote."""
    simulated.running.group.warps[simulated.thread() // WARP].wait()


def from_lane(value: int, lane: int) -> int:
    """One lane's int32, for all the warp. The compiler knows that all lanes then have the same."""
    return int(_from_all_lanes(np.int32(value).view(np.uint32)).view(np.int32)[lane])


def load_words(into: Pointer, source: Pointer, index: int, count: int, flags: int) -> None:
    """The bits of `count` elements of an input from `index` on, or zeros if any flag is set."""
    raw = np.zeros(max(count * source.elements.itemsize, 4), np.uint8)
    if not simulated.int32(flags):
        found = _vector(source + index, count).view(np.uint8)
        raw[: len(found)] = found
    for position, word in enumerate(raw.view(np.uint32)):
        into[position] = word


def store_sums(target: Pointer, sums: Pointer, count: int) -> None:
    """`store` for one vector, with the conversions that came with tensor cores."""
    simulated.store(target, sums, count)


def paired(low: Any, high: Any, half: Any) -> Any:
    """A word of the first halves of two words, or of the second if `half` is 1."""
    return (
        np.array([low, high], np.uint32).view(np.uint16)[int(half) :: 2].copy().view(np.uint32)[0]
    )


def to_tf32(word: Any) -> np.uint32:
    """Tensor cores cut a float32 to 11 significant bits. This first adds about half of the last.

    It is one instruction, where exact rounding takes four.
    """
    return (np.uint32(word).view(np.float32) * np.float32(1 + 2**-11.5)).view(np.uint32)


def split(word: Any, is_left: bool) -> tuple[np.uint32, np.uint32]:
    """A float32 as its high part in TF32, and a correction: its low part and itself in bfloat16.

    Left and right corrections have them in opposite orders. What is not finite has zeros there.
    """
    whole = np.uint32(word).view(np.float32)
    x = whole if abs(whole) < _LARGEST_BFLOAT16 else np.float32(0)
    # The sum rounds off all but the first 11 bits of its small term.
    low = x - (np.float32(np.float64(x) * (1 + 2**-13)) - x) * np.float32(2**13)
    correction = np.array([low, x] if is_left else [x, low]).astype(BFLOAT16)
    return (whole - low).view(np.uint32), correction.view(np.uint32)[0]


def new_signal(signal: Pointer, count: int) -> None:
    """Make two words of shared memory a signal, which turns over after each `count` arrivals."""
    simulated.running.group.signals[signal.start] = _Signal(count)


def arrive(signal: Pointer) -> None:
    """Count one arrival at a signal."""
    _arrive(signal, [])


def await_signal(signal: Pointer, parity: int, may_sleep: bool) -> None:
    """Wait for a signal's first, third, ... turn if `parity` is 0, or else for its second, ...

    To sleep meanwhile takes compute capability 9.0.
    """
    state = simulated.running.group.signals[signal.start]
    with state.changed:
        if not state.changed.wait_for(lambda: state.turns % 2 != parity, PATIENCE):
            raise TimeoutError("a signal never turned over")


def copy_async(target: Pointer, source: Pointer, flags: int) -> None:
    """Start to copy 16 bytes from global to shared memory, or zeros if any flag is set."""
    words = _vector(target, 4).view(np.uint32)
    count = 16 // source.elements.itemsize
    _pending.copies.append((words, np.zeros_like(words) if flags else _vector(source, count)))
    words[:] = 0xFFFFFFFF


def arrive_after_copies(signal: Pointer) -> None:
    """Arrive once this thread's `copy_async` so far are done."""
    copies, _pending.copies = _pending.copies, []
    _arrive(signal, copies)


def copy_bulk(target: Pointer, source: Pointer, words: int, signal: Pointer) -> None:
    """Start to copy whole chunks from global to shared memory, and arrive when that is done."""
    _vector(target, 4), _vector(source, 4)  # These check the alignment.
    into, found = (each.elements[each.start :][:words].view(np.uint32) for each in (target, source))
    into[:] = 0xFFFFFFFF
    _arrive(signal, [(into, found)])


def async_fence() -> None:
    """Let later `wgmma` and bulk copies see shared memory as this thread does."""


def load_matrices(into: Pointer, chunk: Pointer, transposed: bool) -> None:
    """Four 8 × 8 matrices of 16-bit values. Lane `8 * m + i` points at row i of matrix m.

    Lane `4 * g + t` gets word t of row g of each, or of its transpose.
    """
    matrices = _from_all_lanes(_vector(chunk, 4).copy()).view(np.uint16).reshape(4, 8, 8)
    words = (matrices.mT.copy() if transposed else matrices).view(np.uint32).reshape(4, WARP)
    for index in range(4):
        into[index] = words[index, simulated.thread() % WARP]


def mma(kind: str, sums: Pointer, left: Pointer, right: Pointer) -> None:
    """Add to a warp's 16 × 8 sums. `kind` is "tf32", "f16" or "bf16"."""
    words = _from_all_lanes([*(left[i] for i in range(4)), right[0], right[1]])
    lines = words[:, 4:].reshape(8, 4, 2).swapaxes(1, 2).reshape(8, 8)
    _add_products(sums, _values(kind, _rows(words[:, :4])), _values(kind, lines), keep=True)


def wgmma(
    kind: str,
    sums: Pointer,
    left: Pointer,
    right: Pointer,
    columns: int,
    transposed: bool,
    keep: bool,
) -> None:
    """Start to multiply each warp's 16 rows by a whole tile, 32 words deep. Four warps call it.

    It adds to the sums if `keep`. The tile has a line of 32 words for each column, with chunk c of
    line i at `c ^ i % 8`. If `transposed`, each 64 columns have a line for each of 64 terms.
    """

    def multiply() -> None:
        rows = _values(kind, _rows(_from_all_lanes([left[i] for i in range(16)])))
        _add_products(sums, rows, _lines(kind, right, columns, transposed), keep)

    _pending.products.append(multiply)


def wgmma_of_tiles(
    kind: str,
    sums: Pointer,
    left: Pointer,
    right: Pointer,
    columns: int,
    left_transposed: bool,
    transposed: bool,
) -> None:
    """Start such a product, where the four warps' 64 rows are a tile in shared memory too."""

    def multiply() -> None:
        rows = _lines(kind, left, 64, left_transposed).reshape(4, 16, -1)[
            simulated.thread() // WARP % 4
        ]
        _add_products(sums, rows, _lines(kind, right, columns, transposed), keep=True)
        warp_barrier()

    _pending.products.append(multiply)


def await_older_wgmma(pending: int) -> None:
    """Wait for all but the latest `pending` of the started products."""
    while len(_pending.products) > pending:
        _pending.products.pop(0)()


def await_wgmma(sums: Pointer, count: int) -> None:
    """Wait for all started products. Until then, do not touch their sums or left words."""
    await_older_wgmma(0)


def _lines(kind: str, tile: Pointer, count: int, transposed: bool) -> np.ndarray:
    """The terms of each of a tile's rows or columns."""
    if tile.start % 256:
        raise ValueError(f"a tile at word {tile.start} is not aligned to 1 KB")
    line, chunk = np.indices((-(-count // 64) * 64 if transposed else count, 8), sparse=True)
    chunks = tile.elements[tile.start :][: 32 * line.size].reshape(-1, 8, 4)
    lines = _values(kind, chunks[line, chunk ^ line % 8].reshape(-1, 32))
    return lines.reshape(-1, 64, 64).mT.reshape(-1, 64)[:count] if transposed else lines


def _vector(pointer: Pointer, count: int) -> np.ndarray:
    if pointer.start % count or not 0 <= pointer.start <= len(pointer.elements) - count:
        raise IndexError(f"{count} elements from {pointer.start} are misaligned or outside")
    return pointer.elements[pointer.start : pointer.start + count]


def _from_all_lanes(words: Any) -> np.ndarray:
    return np.array(simulated.from_all_lanes(words), np.uint32)


def _rows(words: np.ndarray) -> np.ndarray:
    """The 16 rows of the left operand, from the words of each lane."""
    return words.reshape(8, 4, -1, 2).transpose(3, 0, 2, 1).reshape(16, -1)


def _values(kind: str, words: np.ndarray) -> np.ndarray:
    if kind == "tf32":
        return (words & _TF32_BITS).view(np.float32).astype(np.float64)
    narrow = np.ascontiguousarray(words).view(np.float16 if kind == "f16" else BFLOAT16)
    return narrow.astype(np.float64)


def _add_products(sums: Pointer, rows: np.ndarray, columns: np.ndarray, keep: bool) -> None:
    g, t = divmod(simulated.thread() % WARP, 4)
    mine = np.einsum("ik,bjk->bij", rows[g::8], columns.reshape(-1, 4, 2, rows.shape[1])[:, t])
    for index, value in enumerate(mine.ravel()):
        sums[index] = sums[index] + value if keep else value


def _arrive(signal: Pointer, copies: list[Copy]) -> None:
    state = simulated.running.group.signals[signal.start]
    with state.changed:
        state.arrivals.append(copies)
        if len(state.arrivals) == state.count:
            while state.arrivals:
                _land(state.arrivals.pop())
            state.turns += 1
            state.changed.notify_all()


def _land(copies: list[Copy]) -> None:
    for target, source in copies:
        target[:] = source.view(np.uint32)
