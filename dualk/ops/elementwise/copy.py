"""copy: `dst[dst_index] = src[src_index]`, or `+=`, of all of `src` or of its triangle."""

from __future__ import annotations

import operator
from typing import Any, Literal

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.hints import ArraysLike, Outputs
from dualk.arrays.layout import Layout, padded
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import flag
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.op import Op
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuning_keys import by_layout, by_presence, ignored
from dualk.ops.elementwise import problem, row_merging, rows
from dualk.ops.elementwise.indices import select
from dualk.ops.elementwise.operands import Operand, check_broadcast, move, numbers, source, target
from dualk.ops.elementwise.problem import Triangle
from dualk.runtime.discovery import DeviceLike

_SIGNS = {"lower": 1, "upper": -1}


def copy(
    src: ArraysLike,
    dst: Outputs,
    *,
    inc: bool = False,
    src_index: ArraysLike | range | None = None,
    dst_index: ArraysLike | range | None = None,
    triangle: Literal["lower", "upper"] | None = None,
    k: int = 0,
    device: DeviceLike = None,
    variant: str | None = None,
) -> Outputs:
    """Copy, gather or scatter an array, or many: `dst[dst_index] = src[src_index]`.

    Parameters
    ----------
    src : array_like, Ragged or list of arrays
        It broadcasts, and is cast as `np.copyto` casts. It may overlap `dst`.
    dst : array, Ragged or list of arrays
        It is written in place, and returned.
    inc : bool, default False
        Add instead. Rows that `dst_index` repeats then add up, in order.
    src_index, dst_index : array_like of int or bool, optional
        The rows to take along axis 0. For many arrays, a list has an index for each. A 0-d
        integer array picks one row, modulo the length, and is read on the device at each replay.
    triangle : {"lower", "upper"}, optional
        Copy `np.tril(src, k)` or `np.triu(src, k)`.
    k : int, default 0
        The triangle's diagonal.
    device : Device or str, optional
        Where the call runs if no operand is on a device.
    variant : str, optional
        One of the names that `ops.variants` gives for the call.

    Examples
    --------
    >>> ops.copy(np.arange(5.0), np.empty(2), src_index=[4, 1])
    array([4., 1.])
    """
    COPY.run(src, dst, inc, src_index, dst_index, triangle, k, device, variant)
    return dst


def prepare(
    stage: Stage,
    src: Any,
    dst: Any,
    inc: Any,
    src_index: Any,
    dst_index: Any,
    triangle: Any,
    k: Any,
) -> Call:
    inc = flag("inc", inc)
    k = _diagonal(triangle, k)
    is_indexed = src_index is not None or dst_index is not None
    dst = target(stage, "dst", dst, is_read=inc or dst_index is not None)
    src = source(stage, "src", src, dst, _host_source)
    if isinstance(src, np.generic):
        if not is_indexed and triangle is None:
            return move(stage, dst, [], inc=inc, scalar=src)
        src = stage.constant("src", np.asarray(src))
    if isinstance(dst, Ragged) and not len(dst):
        return move(stage, dst, [], inc=inc)
    _check_cast("src", src.dtype, dst.dtype)
    if rows.is_row_index(src_index, dst) or rows.is_row_index(dst_index, dst):
        if triangle is not None:
            raise ValueError("a triangle cannot be combined with an index that picks one row")
        return rows.copy_rows(stage, src, dst, src_index, dst_index, inc)
    kept = None
    if triangle is not None:
        src, kept = _triangle_of(src, _SIGNS[triangle], k)
    indices = None
    if is_indexed:
        indices = select(stage, src, dst, src_index, dst_index, inc)
    else:
        check_broadcast("src", src, "dst", dst, inc)
    return move(stage, dst, [src], inc=inc, triangle=kept, indices=indices)


def _host_source(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """Arrays keep their dtype, and are cast on the device. Scalars and lists are cast now."""
    if isinstance(value, np.ndarray) and value.ndim:
        return value
    given = numbers(name, value).dtype
    if not isinstance(value, np.ndarray | np.generic):
        # Python's numbers have a kind, but no size or sign.
        kind = "i" if type(value) is int else given.kind
        given = np.result_type({"b": False, "f": 0.0}.get(kind, 0), dtype)
    _check_cast(name, given, dtype)
    return numbers(name, value, dtype)


def _check_cast(name: str, given: np.dtype, wanted: np.dtype) -> None:
    if not np.can_cast(given, wanted, "same_kind"):
        raise TypeError(f"{name} is {given}, which does not cast to dst's {wanted}")


def _diagonal(triangle: Any, k: Any) -> int:
    if triangle is not None and not (isinstance(triangle, str) and triangle in _SIGNS):
        raise ValueError(f'triangle must be "lower", "upper" or None, not {triangle!r}')
    try:
        k = operator.index(k)
    except TypeError:
        raise TypeError(f"k must be an integer, not {type(k).__name__}") from None
    if k and triangle is None:
        raise ValueError(f"k is {k}, which means nothing without a triangle")
    return int(k)


def _triangle_of(src: Operand, sign: int, k: int) -> tuple[Operand, Triangle]:
    """As in `np.tril`, a vector stands for the square matrix with it in every row."""
    if isinstance(src, Array):
        if not src.ndim:
            raise ValueError("src has no axes, and so no triangle")
        longest = max(src.shape)
        src = src.broadcast_to(src.shape * 2) if src.ndim == 1 else src
    else:
        if not src.layout.ranks.all():
            raise ValueError(f"src[{src.layout.ranks.argmin()}] has no axes, and so no triangle")
        longest = int(src.layout.shapes.max())
        src = _vectors_as_squares(src) if (src.layout.ranks == 1).any() else src
    return src, Triangle(sign, min(max(k, -longest), longest))


def _vectors_as_squares(src: Ragged) -> Ragged:
    old = src.layout
    width, vectors = max(old.shapes.shape[1], 2), old.ranks == 1
    shapes, strides = padded(old.shapes, width, 1), padded(old.strides, width, 0)
    shapes[vectors, -2], strides[vectors, -2] = shapes[vectors, -1], 0
    layout = Layout(old.ranks + vectors, shapes, strides, old.offsets, old.buffers)
    return Ragged(src.device, src.dtype, layout, src.bases, src.blocks, src.block_of)


def reference(**arguments: Any) -> None:
    (rows.reference if "has_index" in arguments else problem.reference)(**arguments)


def cost(copied: problem.Problem | problem.RowProblem) -> Cost:
    return problem.cost(copied.first_rows if isinstance(copied, problem.RowProblem) else copied)


COPY = Op(
    copy,
    prepare=prepare,
    reference=reference,
    cost=cost,
    tuning_key={"src": by_layout, "src_index": by_presence, "dst_index": by_presence, "k": ignored},
    merging=row_merging.COPY,
)
