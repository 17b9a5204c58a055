"""Statements: what recorded calls are lowered to, and what the interpreter runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import VECTOR_BYTES, Shape
from dualk.expressions.program import Program
from dualk.runtime.memory import Buffer

Pair = tuple[int, int]
"""A number for the rows, and one for the columns."""

MOST_TERMS = 4
"""In a sum."""
MOST_DEPTH = 1 << 12
"""The columns of a product's matrix. At most 32 threads sum a row."""
FEW_TERMS = 128
"""A product with a minibatch that is no deeper is as quick fused as in its own kernel."""
MOST_NODES = 400
"""In a program. A longer one gains little from fusion, and slows the interpreter's compilation."""
_LONGEST_ROW = 1 << 12
"""Groups share out rows, so a map with fewer and longer ones than this is turned round."""
_MOST_REACH = 1 << 30
"""In elements, since the kernels count in 32 bits."""
_INDEX_DTYPES = np.dtype(np.int32), np.dtype(np.int64)
_PRODUCT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


class Pick(NamedTuple):
    """A choice among `count` places, `pitch` bytes apart, by a number on the device."""

    number: View
    count: int  # type: ignore[assignment]
    pitch: int


class View(NamedTuple):
    """An operand with two axes. One of length 1 has the stride 0, so like views are equal."""

    buffer: Buffer
    address: int
    shape: Pair
    strides: Pair
    dtype: np.dtype
    pick: Pick | None
    bounds: tuple[int, int]
    """The address of the first byte that it may reach, and one past the last."""

    @classmethod
    def at(
        cls,
        buffer: Buffer,
        address: int,
        shape: Pair,
        strides: Pair,
        dtype: np.dtype,
        pick: Pick | None = None,
    ) -> View:
        (rows, columns), (down, across) = shape, strides
        low, high = address, address + dtype.itemsize
        for reach in (
            (rows - 1) * down,
            (columns - 1) * across,
            (pick.count - 1) * pick.pitch if pick else 0,
        ):
            if reach < 0:
                low += reach
            else:
                high += reach
        strides = down if rows > 1 else 0, across if columns > 1 else 0
        return cls(buffer, address, shape, strides, dtype, pick, (low, high))

    @property
    def is_solid(self) -> bool:
        """For an output: whether it has every byte within its bounds."""
        (low, high), (rows, columns) = self.bounds, self.shape
        return high - low == rows * columns * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Those of its distinct elements."""
        lengths = (n for n, stride in zip(self.shape, self.strides, strict=True) if stride)
        return math.prod(lengths) * self.dtype.itemsize

    @property
    def first_row(self) -> View:
        shape = 1, self.shape[1]
        return View.at(self.buffer, self.address, shape, self.strides, self.dtype, self.pick)

    def meets(self, other: View) -> bool:
        """Whether their bounds overlap."""
        return self.bounds[0] < other.bounds[1] and other.bounds[0] < self.bounds[1]


class Picked(NamedTuple):
    """`array[number % len(array)]`, as a merge rule names it."""

    array: Array
    number: Array

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype


Given = Array | Picked | np.generic
Value = View | np.generic


class Form(Enum):
    """The statements that are not a user's program."""

    SUM = "sum"
    """Its inputs are pairs of a factor, or None for 1, and a value. They are added in order."""
    PRODUCT = "product"
    """Its inputs are those of `ProductInputs`."""


class ProductInputs(NamedTuple):
    """Of `alpha * matrix @ vector + gamma + beta * addend`, in which a beta of 0 hides NaNs."""

    matrix: Any
    vector: Any
    alpha: Any
    beta: Any
    gamma: Any
    addend: Any


@dataclass(slots=True, eq=False)
class Statement:
    """Outputs of one shape, and how each element is computed.

    An input shares no byte with an output, unless it is that very view and is read element by
    element. A statement that is no product is a *map*.
    """

    action: Program | Form
    shape: Pair
    inputs: Sequence[Any]
    outputs: Sequence[View]

    @property
    def reads(self) -> list[View]:
        """The views among its inputs, and those that pick a row for any operand."""
        views = [each for each in self.inputs if type(each) is View]
        return views + [each.pick.number for each in (*views, *self.outputs) if each.pick]

    @property
    def adds(self) -> bool:
        """Whether its first output is among its inputs."""
        return any(type(each) is View and each == self.outputs[0] for each in self.inputs)

    @property
    def is_shallow(self) -> bool:
        """Whether it is a product of so few terms, and with such scalars, that it can be a sum."""
        if self.action is not Form.PRODUCT or self.inputs[0].shape[1] >= MOST_TERMS:
            return False
        _, _, alpha, beta, gamma, _ = self.inputs
        is_constant = View not in map(type, (alpha, beta, gamma))
        return is_constant and alpha == 1 and beta in (0, 1) and gamma == 0

    @property
    def minibatch_width(self) -> int:
        """The columns of a product's minibatch that fill a vector; 1 if it has no such vectors."""
        vector, width = self.inputs[1], VECTOR_BYTES // self.outputs[0].dtype.itemsize
        is_aligned = not (vector.address | vector.strides[0]) % VECTOR_BYTES
        is_dense = vector.strides[1] == vector.dtype.itemsize
        return width if is_aligned and is_dense and self.shape[1] % width == 0 else 1

    def reads_whole(self, position: int) -> bool:
        """Whether an input is a product's matrix or vector, which must be a view."""
        return self.action is Form.PRODUCT and position < 2

    def may_read(self, position: int, view: View) -> bool:
        """Whether a view may be one of its inputs, for all that it writes."""
        for output in self.outputs:
            if view.meets(output) and (view != output or self.reads_whole(position)):
                return False
            if view.pick and view.pick.number.meets(output):
                return False
        return True


def map_of(
    action: Program | Form, inputs: Sequence[Given | None], outputs: Sequence[Array | Picked]
) -> Statement | None:
    """The statement for operands that broadcast to the outputs; None if there can be none."""
    operands = *outputs, *inputs
    layouts = [_layout(each) for each in operands if isinstance(each, Array | Picked)]
    nest = _two_axes(tuple(layouts))
    if nest is None or (isinstance(action, Program) and len(action.nodes) > MOST_NODES):
        return None
    shape, strides = nest[0], iter(nest[1])
    values: list[Any] = [
        _view(each, shape, next(strides)) if isinstance(each, Array | Picked) else each
        for each in operands
    ]
    return _checked(Statement(action, shape, values[len(outputs) :], values[: len(outputs)]))


def product_of(inputs: ProductInputs, output: Array) -> Statement | None:
    """The statement for a matrix times a vector or a minibatch; None if there can be none."""
    matrix = inputs.matrix
    if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MOST_DEPTH:
        return None
    if output.dtype not in _PRODUCT_DTYPES:
        return None
    shape: Any = (*output.shape, 1)[:2]

    def view(each: Any, shape: Any) -> Any:
        if not isinstance(each, Array):
            return each
        return _view(each, shape, (*each.strides, 0, 0)[:2])

    values = [view(matrix, matrix.shape), view(inputs.vector, (matrix.shape[1], shape[1]))]
    values += [view(each, shape) for each in inputs[2:]]
    return _checked(Statement(Form.PRODUCT, shape, values, [view(output, shape)]))


def _checked(statement: Statement) -> Statement | None:
    for position, each in enumerate((*statement.inputs, *statement.outputs)):
        if type(each) is not View:
            continue
        low, high = each.bounds
        if (high - low) // each.dtype.itemsize > _MOST_REACH:
            return None
        if each.pick and not _is_plain(each.pick):
            return None
        if not statement.may_read(position, each):
            return None
    return statement if math.prod(statement.shape) <= _MOST_REACH else None


def _is_plain(pick: Pick) -> bool:
    return pick.number.dtype in _INDEX_DTYPES and max(abs(pick.pitch), pick.count) <= _MOST_REACH


def _layout(operand: Array | Picked) -> tuple[Shape, Shape]:
    if isinstance(operand, Picked):
        return operand.array.shape[1:], operand.array.strides[1:]
    return operand.shape, operand.strides


def _view(operand: Array | Picked, shape: Pair, strides: Any) -> View:
    pick = None
    if isinstance(operand, Picked):
        operand, number = operand
        pick = Pick(_view(number, (1, 1), (0, 0)), operand.shape[0], operand.strides[0])
    return View.at(*operand.pointer, shape, strides, operand.dtype, pick)


@lru_cache(maxsize=4096)
def _two_axes(layouts: tuple[tuple[Shape, Shape], ...]) -> tuple[Pair, list[Pair]] | None:
    """The shape of the first layout as rows and columns, and each layout's strides for them.

    Of two axes, the first stays the rows if it can, since it is a product's rows too.
    """
    shape = layouts[0][0]
    axes = [
        (length, [_stride(each, axis - len(shape)) for each in layouts])
        for axis, length in enumerate(shape)
        if length > 1
    ]
    none = 1, [0] * len(layouts)
    if len(shape) > 2:
        axes.sort(key=lambda axis: -abs(axis[1][0]))
        if whole := _joined(axes or [none]):
            axes = [whole]
    for cut in range(1, max(len(axes), 1) + 1):
        if (rows := _joined(axes[:cut] or [none])) and (columns := _joined(axes[cut:] or [none])):
            if columns[0] > max(rows[0], _LONGEST_ROW):
                whole = _joined(axes)
                rows, columns = (whole, none) if whole else (columns, rows)
            return (rows[0], columns[0]), [*zip(rows[1], columns[1], strict=True)]
    return None


def _stride(layout: tuple[Shape, Shape], axis: int) -> int:
    """Along an axis that is counted from the end, as broadcasting does."""
    shape, strides = layout
    return strides[axis] if -axis <= len(shape) and shape[axis] > 1 else 0


def _joined(axes: Sequence[tuple[int, list[int]]]) -> tuple[int, list[int]] | None:
    """One axis that visits the elements of several in order, if every operand allows it."""
    total, outer = axes[0]
    for length, inner in axes[1:]:
        if outer != [length * stride for stride in inner]:
            return None
        total, outer = total * length, inner
    return total, outer
