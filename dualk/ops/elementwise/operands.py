"""From the arguments of a move to its checked call."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import ArrayLayout, Layout, Shape, as_items, padded
from dualk.arrays.overlap import identical, overlaps, overlaps_elsewhere
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import is_many, real_numbers
from dualk.dispatch.calls import Call
from dualk.dispatch.staging import Stage
from dualk.ops.duplicates import duplicates_of, shares_outputs
from dualk.ops.elementwise.planning.items import rounds
from dualk.ops.elementwise.planning.picks import tabulate_picks
from dualk.ops.elementwise.problem import SOURCES, Problem, Selection, Triangle

Operand = Array | Ragged
Convert = Callable[[str, Any, np.dtype], np.ndarray]
"""Makes an ndarray of the named host values, for an output of some dtype."""


class Indices(NamedTuple):
    """A copy's indices: for the kernels, and, an array or None for each item, for the reference."""

    selection: Selection | None = None
    rows: tuple[np.ndarray, ...] = ()
    """The picked rows of dst and of src, item by item, numbered in C order."""
    src: list[Any] | None = None
    dst: list[Any] | None = None


def target(stage: Stage, name: str, value: Any, *, is_read: bool) -> Operand:
    """An output of one item or many. Items that are read, and not just set, may be the same."""
    if is_many(value):
        return stage.outputs(name, value, may_repeat=is_read)
    return stage.output(name, value, is_read=is_read)


def numbers(name: str, value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """Host values, cast as NumPy's assignment casts them."""
    given = real_numbers(name, value, must="hold real numbers")
    if dtype is None:
        return given
    try:
        with np.errstate(all="ignore"):
            if isinstance(value, np.ndarray) or dtypes.kind(dtype) == "f":
                return np.asarray(given, dtype)
            # Unlike a cast, this refuses a number that the dtype cannot hold.
            assigned = np.empty(given.shape, dtype)
            assigned[...] = value
            return assigned
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{name} cannot become {dtype}: {error}") from None


def source(
    stage: Stage, name: str, value: Any, dst: Operand, convert: Convert
) -> Operand | np.generic:
    """An input: a host scalar, an Array for all items, or a Ragged with an array for each."""
    if isinstance(dst, Ragged) and isinstance(value, list | tuple | Ragged):
        check_count(name, value, dst)
        if isinstance(value, Ragged):
            return value
        if {*map(type, value)} in ({int}, {float}):
            # One upload, and no Python object for each.
            return Ragged.from_stack(stage.constant(name, convert(name, value, dst.dtype)))
        return stage.inputs(name, _alike_items(name, value, dst.dtype, convert))
    if not isinstance(value, Array) and not (is_many(value) and len(value)):
        value = convert(name, [] if is_many(value) else value, dst.dtype)
        if not value.ndim:
            scalar: np.generic = value[()]
            return scalar
    return stage.input(name, value)


def _alike_items(name: str, values: Any, dtype: np.dtype, convert: Convert) -> list[Any]:
    """Items share a dtype. So what is cast to the output's joins those that kernels will cast."""
    items = [
        item if isinstance(item, Array) else convert(f"{name}[{index}]", item, dtype)
        for index, item in enumerate(values)
    ]
    other = next((item.dtype for item in items if item.dtype != dtype), dtype)
    if other == dtype:
        return items
    for index, (given, item) in enumerate(zip(values, items, strict=True)):
        if isinstance(item, np.ndarray) and item.dtype == dtype:
            with np.errstate(all="ignore"):
                joined = np.asarray(given).astype(other)
                if joined.astype(dtype).tobytes() == item.tobytes():
                    items[index] = joined
    return items


def check_count(name: str, values: Any, dst: Ragged) -> None:
    if len(values) != len(dst):
        raise ValueError(f"{name} has {len(values)} items, and the output has {len(dst)}")


def check_broadcast(name: str, src: Operand, dst_name: str, dst: Operand, inc: bool) -> None:
    if isinstance(src, Array) and isinstance(dst, Array):
        check_shapes(name, src.shape, dst_name, dst.shape, inc)
    elif isinstance(dst, Ragged) and (item := _misfit(src.layout, dst.layout, inc)) is not None:
        label, one = item_of(name, src, item)
        check_shapes(label, one.shape, f"{dst_name}[{item}]", dst[item].shape, inc)


def check_shapes(name: str, shape: Shape, dst_name: str, dst_shape: Shape, inc: bool) -> None:
    """As in NumPy, `=` ignores extra leading axes of length 1, and `+=` does not."""
    extra = len(shape) - len(dst_shape)
    pairs = zip(reversed(shape), reversed((1,) * extra + dst_shape), strict=False)
    if (inc and extra > 0) or any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(f"{name} {shape} does not broadcast to {dst_name} {dst_shape}")


def item_of(name: str, operand: Operand, item: int) -> tuple[str, Array]:
    return (name, operand) if isinstance(operand, Array) else (f"{name}[{item}]", operand[item])


@lru_cache(maxsize=32)
def _misfit(source: ArrayLayout | Layout, dst: Layout, inc: bool) -> int | None:
    """The first item that does not broadcast."""
    src = as_items(source, len(dst))
    width = max(src.shapes.shape[1], dst.shapes.shape[1])
    shapes = padded(src.shapes, width, 1)
    wrong = ((shapes != 1) & (shapes != padded(dst.shapes, width, 1))).any(axis=1)
    wrong |= inc & (src.ranks > dst.ranks)
    return int(wrong.argmax()) if wrong.any() else None


def move(
    stage: Stage,
    dst: Operand,
    sources: list[Operand],
    *,
    inc: bool,
    scalar: np.generic | None = None,
    factors: Array | None = None,
    triangle: Triangle | None = None,
    indices: Indices | None = None,
) -> Call:
    """The call for checked operands. A scalar scales the sources, or stands in for them."""
    selection, rows, src_index, dst_index = indices or Indices()
    scaled = scalar is not None and bool(sources)
    is_plain = not (inc or triangle or selection)
    if _is_empty(dst, selection) or (is_plain and sources and _is_same(sources[0], dst)):
        problem = None
    else:
        sources = _safe_to_read(stage, sources, dst, indexed=selection is not None)
        factors = stage.clear_of(factors, dst)
        problem = Problem(
            dst=dst.layout,
            sources=tuple(each.layout for each in sources),
            dtypes=tuple(each.dtype for each in (dst, *sources)),
            inc=inc,
            scaled=scaled,
            factors=None if factors is None else factors.layout,
            triangle=triangle,
            selection=selection,
            separate=all(_are_separate(each, dst) for each in sources),
        )
    scalar = dst.dtype.type(0) if scalar is None else scalar
    arguments = {
        "dst": dst,
        **dict(zip(SOURCES, [*sources, None, None], strict=False)),
        "scalar": scalar,
        "bits": scalar.view(f"u{scalar.itemsize}"),
        "scaled": scaled,
        "factors": factors,
        "inc": inc,
        "triangle": triangle,
        "src_index": src_index,
        "dst_index": dst_index,
    }
    if problem is not None and selection is not None:
        arguments["picks"] = stage.constant("picks", tabulate_picks(problem, *rows))
    return Call(problem, arguments, dst)


def _is_empty(dst: Operand, selection: Selection | None) -> bool:
    if isinstance(dst, Array):
        return not dst.size or (selection is not None and not selection.counts.any())
    sizes = dst.layout.sizes
    return not (sizes if selection is None else (sizes > 0) & (selection.counts > 0)).any()


def _is_same(src: Operand, dst: Operand) -> bool:
    return src.dtype == dst.dtype and identical(src, dst)


def _are_separate(src: Operand, dst: Operand) -> bool:
    if isinstance(src, Ragged) or isinstance(dst, Ragged):
        return False
    return src.pointer.buffer is not dst.pointer.buffer


def _safe_to_read(
    stage: Stage, sources: list[Operand], dst: Operand, indexed: bool
) -> list[Operand]:
    """The sources, with snapshots in place of those that cannot be read as the call goes."""
    shared = isinstance(dst, Ragged) and shares_outputs(dst.layout)
    # An element may be read where it is written, but only if that happens once.
    collides = overlaps if indexed or shared else overlaps_elsewhere
    safe: list[Any] = list(sources)
    safe = [stage.snapshot(each) if collides(each, dst) else each for each in safe]
    buffers = sum(len(each.bases) for each in safe)
    if isinstance(dst, Ragged) and shared and buffers > len(safe):
        # An output takes a further launch, and a narrow float is rounded, each time that its terms
        # change buffer. Where that would matter, they are first brought into one.
        layouts = [as_items(each.layout, len(dst)) for each in safe]
        changes = rounds(duplicates_of(dst.layout), layouts).max()
        if changes > (0 if dst.dtype in dtypes.NARROW_FLOATS else buffers):
            safe = [stage.snapshot(each) if len(each.bases) > 1 else each for each in safe]
    return safe
