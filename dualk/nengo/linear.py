"""The device forms of Nengo's linear operators, and of its clock."""

from __future__ import annotations

from typing import Any

import numpy as np
from nengo.builder import Operator, operator, transforms
from nengo.exceptions import BuildError

import dualk
from dualk import Array, ops
from dualk.nengo.forms import Context, Form


@dualk.elementwise
def _tick(step: Any, time: Any, dt: Any) -> Any:
    return step + 1, (step + 1).astype(time.dtype) * dt


def _time_update(op: Operator, context: Context) -> None:
    step, time = context.memory.stored(op.step), context.memory.stored(op.time)
    _tick(step, time, context.dt, out=(step, time))


def _reset(op: Operator, context: Context) -> None:
    ops.reset(context.memory[op.dst], op.value)


def _copy(op: Operator, context: Context) -> None:
    src, src_index = _picked(context.memory[op.src], op.src_slice)
    dst, dst_index = _picked(context.memory[op.dst], op.dst_slice)
    if dst_index is not None and not op.inc and len(np.unique(dst_index)) < len(dst_index):
        raise BuildError(f"{op}: Cannot have repeated indices in a copy that does not increment")
    ops.copy(src, dst, inc=op.inc, src_index=src_index, dst_index=dst_index)


def _picked(array: Array, index: Any) -> tuple[Array, np.ndarray | None]:
    """An array and its index. Evenly spaced rows become a view, which costs less."""
    if index is None or index is ...:
        return array, None
    rows = np.arange(len(array))[index if len(index) else slice(0)]
    gaps = np.unique(np.diff(rows))
    if len(rows) == 0 or len(gaps) > 1 or 0 in gaps:
        return array, rows
    return array[rows[0] :: gaps[0] if len(gaps) else 1][: len(rows)], None


def _elementwise_inc(op: Operator, context: Context) -> None:
    shapes = op.A.shape, op.X.shape, op.Y.shape
    try:
        if not op.A.shape == op.X.shape == op.Y.shape:
            np.broadcast_to(np.broadcast_to(0, np.broadcast_shapes(*shapes)), op.Y.shape)
    except ValueError:
        raise BuildError(f"Incompatible shapes in {op}: {shapes}") from None
    memory = context.memory
    ops.elementwise_inc(memory[op.A], memory[op.X], memory[op.Y])


def _dot_inc(op: Operator, context: Context) -> None:
    memory = context.memory
    x, y = memory.flat(op.X), memory.flat(op.Y)
    if op.A.sparse:
        ops.multi_gemv(memory.sparse[op.A], x, y, beta=1)
    elif (op.A.ndim < 2 and op.X.size == 1) or op.A.ndim == 0:
        ops.elementwise_inc(memory.flat(op.A), x, y)
    else:
        matrix = memory.stored(op.A) if op.A.ndim == 2 else memory.stored(op.A)[None]
        if op.Y.size != len(matrix):
            ops.copy(ops.multi_gemv([matrix], [x])[0], y, inc=True)
        elif matrix.ndim == 2:
            ops.multi_gemv(matrix, x, y, beta=1)
        else:
            # Alone, a matrix for each item of the minibatch would be taken for a stack.
            ops.multi_gemv([matrix], [x], [y], beta=1)


def _bsr_dot_inc(op: Operator, context: Context) -> None:
    """Each block of the matrix is a term of the sum for its row of blocks."""
    memory = context.memory
    blocks, rows, columns = op.A.shape
    block_rows = np.repeat(np.arange(len(op.indptr) - 1), np.diff(op.indptr))
    terms = np.column_stack([block_rows, np.arange(blocks), op.indices])
    x = memory[op.X].reshape(-1, columns, *memory.batch)
    y = memory[op.Y].reshape(-1, rows, *memory.batch)
    ops.multi_gemv(memory.stored(op.A), x, y, terms=terms, beta=1)


def _conv_inc(op: Operator, context: Context) -> None:
    layer, memory = op.conv, context.memory
    x = _images(memory[op.X], layer.input_shape, memory.items)
    y = _images(memory[op.Y], layer.output_shape, memory.items)
    # Nengo's weights are (rows, columns, inputs, outputs), with no rows in one dimension.
    w = memory.stored(op.W) if layer.dimensions == 2 else memory.stored(op.W)[None]
    options: Any = {"stride": (1, *layer.strides)[-2:], "padding": layer.padding}
    if op.is_transpose:
        w, out = w.transpose(2, 3, 0, 1), (y, None, None)
        ops.conv2d_backward(x, y.shape, w, wrt="x", beta=1, out=out, **options)
    else:
        w = w.transpose(3, 2, 0, 1)
        # Laid out as the signal is, the result is added to it in the order of memory.
        result = _images(memory.scratch(op.Y.shape), layer.output_shape, memory.items)
        ops.copy(ops.conv2d(x, w, groups=layer.groups, out=result, **options), y, inc=True)


def _images(signal: Array, shape: Any, items: int) -> Array:
    """A signal as (items, channels, rows, columns)."""
    plane = (1, *shape.spatial_shape)[-2:]
    if shape.channels_last:
        return signal.reshape(*plane, shape.n_channels, items).transpose(3, 2, 0, 1)
    return signal.reshape(shape.n_channels, *plane, items).transpose(3, 0, 1, 2)


def _copy_form(op: Operator) -> Form | None:
    def is_plain(index: Any) -> bool:
        is_vector = not isinstance(index, tuple) and np.ndim(index) == 1
        return index is None or index is ... or is_vector

    has_plain_indices = is_plain(op.src_slice) and is_plain(op.dst_slice)
    has_plain_cast = np.can_cast(op.src.dtype, op.dst.dtype, "same_kind")
    return Form(_copy) if has_plain_indices and has_plain_cast else None


def _dot_form(op: Operator) -> Form | None:
    return Form(_dot_inc) if op.A.ndim <= 2 else None


def _conv_form(op: Operator) -> Form | None:
    return Form(_conv_inc) if op.conv.dimensions <= 2 and op.W.base.readonly else None


FORMS = {
    operator.TimeUpdate: lambda op: Form(_time_update),
    operator.Reset: lambda op: Form(_reset),
    operator.Copy: _copy_form,
    operator.ElementwiseInc: lambda op: Form(_elementwise_inc),
    operator.DotInc: _dot_form,
    operator.BsrDotInc: lambda op: Form(_bsr_dot_inc),
    transforms.GeneralConvInc: _conv_form,
}
