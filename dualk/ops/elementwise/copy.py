"""copy: `dst[dst_index] = src[src_index]`, or `+=`, of all of `src` or of its triangle."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import Layout, padded
from dualk.arrays.ragged import Ragged
from dualk.dispatch.op import Call, Spec
from dualk.dispatch.staging import Stage, flag
from dualk.ops.elementwise import merging
from dualk.ops.elementwise.indices import select
from dualk.ops.elementwise.operands import Operand, check_broadcast, move, numbers, source, target
from dualk.ops.elementwise.problem import Triangle, cost, reference

_SIGNS = {"lower": 1, "upper": -1}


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
        given = np.result_type({"b": False, "f": 0.0}.get(given.kind, 0), dtype)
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
    return k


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


SPEC = Spec(prepare, reference, None, cost, merging.COPY)
