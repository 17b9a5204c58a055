"""The general reduction: of a program's values, for each of many items.

`reduce` of a Ragged is one whose program passes its input on, and a function's `.reduce` of single
arrays is one with a single item.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import Layout, padded
from dualk.arrays.ragged import Ragged
from dualk.dispatch.arguments import is_many
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.staging import Stage
from dualk.expressions.accuracy import allowed_errors
from dualk.expressions.evaluation import evaluate
from dualk.expressions.program import Node, Program
from dualk.ops.reduction import reference as single
from dualk.ops.reduction.problem import EXTREMES, reduced_axes, result_dtype

MOST_ELEMENTS = 1 << 42
"""Only broadcast views have so many. More would need more groups than a launch can have."""


class Extents(NamedTuple):
    """Each item's shape before it is reduced, as in a Layout, and which of its axes are reduced."""

    ranks: np.ndarray
    shapes: np.ndarray
    is_reduced: np.ndarray

    @classmethod
    def of(cls, op: str, axis: Any, ranks: np.ndarray, shapes: np.ndarray) -> Extents:
        """The extents for a user's `axis`, which must fit every item."""
        width, is_reduced = shapes.shape[1], np.zeros(shapes.shape, bool)
        for rank in np.unique(ranks).tolist():
            shape = tuple(shapes[np.argmax(ranks == rank), width - rank :].tolist())
            for each in reduced_axes(op, axis, shape):
                is_reduced[ranks == rank, width - rank + each] = True
        if op in EXTREMES and (is_empty := (is_reduced & (shapes == 0)).any(axis=1)).any():
            item = f"item {is_empty.argmax()}" if len(ranks) > 1 else "the input"
            raise ValueError(f"{item} is empty along axis {axis}, so it has no {op}")
        if (size := shapes.prod(axis=1, dtype=float).sum()) > MOST_ELEMENTS:
            raise ValueError(f"there are {size:.3g} elements to reduce; the limit is 2^42")
        return cls(ranks, shapes, is_reduced)

    def results(self, keepdims: bool) -> tuple[np.ndarray, np.ndarray]:
        """The ranks and shapes of the results."""
        shapes = np.where(self.is_reduced, 1, self.shapes)
        if keepdims:
            return self.ranks, shapes
        order = np.argsort(~self.is_reduced, axis=1, kind="stable")
        return self.ranks - self.is_reduced.sum(axis=1), np.take_along_axis(shapes, order, axis=1)


class ItemsProblem(NamedTuple):
    """All that a plan of the general reduction depends on."""

    program: Program
    op: str
    inputs: tuple[Layout | None, ...]
    """Not yet broadcast. None is a scalar."""
    out: Layout
    """Broadcast to the inputs' shapes: its strides are 0 along just the reduced axes."""

    @property
    def dtype(self) -> np.dtype:
        """Of the values that are reduced."""
        return self.program.output_dtypes[0]


@cache
def identity(dtype: np.dtype) -> Program:
    """The program that passes its input on."""
    return Program((dtype,), (Node("input", dtype),), (0,))


def input_names(program: Program) -> list[str]:
    """What a call's arguments call the program's inputs."""
    return [f"in{place}" for place in range(len(program.inputs))]


def _outputs(
    stage: Stage, dtype: np.dtype, ranks: np.ndarray, shapes: np.ndarray, out: Any, many: bool
) -> tuple[Array | Ragged, Ragged]:
    """The call's result, and its items. For `many`, one array may be given as a stack of them."""
    dtype = dtypes.supported(dtype, stage.device, "the result")
    wanted = Layout.packed(ranks, shapes, dtype.itemsize)
    result: Array | Ragged
    if out is None:
        result = stage.empty_items(wanted, dtype) if many else stage.empty(wanted.shape(0), dtype)
    elif many and is_many(out):
        result = stage.outputs("out", out)
    else:
        result = stage.output("out", out, is_read=False)
    if isinstance(result, Ragged):
        items = result
    else:
        items = Ragged.from_stack(result) if many and result.ndim else Ragged.from_views([result])
    if len(items) != len(wanted):
        raise ValueError(f"out has {len(items)} items, and there are {len(wanted)} results")
    width = max(items.layout.shapes.shape[1], shapes.shape[1])
    differs = (padded(items.layout.shapes, width, 1) != padded(shapes, width, 1)).any(axis=1)
    for item in np.flatnonzero(differs | (items.layout.ranks != ranks))[:1].tolist():
        raise ValueError(
            f"out{f'[{item}]' * many} has shape {items.layout.shape(item)}, "
            f"but the result has shape {wanted.shape(item)}"
        )
    if len(items) and items.dtype != dtype:
        raise TypeError(f"out is {items.dtype}, but the result is {dtype}")
    return result, items


def prepare_items(
    stage: Stage,
    program: Program,
    inputs: Sequence[Any],
    extents: Extents,
    op: str,
    keepdims: bool,
    out: Any,
    many: bool,
) -> Call:
    """The call for checked inputs: NumPy scalars, Raggeds, and Arrays that serve every item."""
    dtype = result_dtype(op, program.output_dtypes[0])
    result, items = _outputs(stage, dtype, *extents.results(keepdims), out, many)
    call = call_of(stage, program, inputs, extents, op, items)
    call.arguments["stack"] = result.shape if many and isinstance(result, Array) else None
    return call._replace(result=result)


def call_of(
    stage: Stage, program: Program, inputs: Sequence[Any], extents: Extents, op: str, out: Ragged
) -> Call:
    """The call for outputs that are known to fit."""

    def as_items(each: Any) -> Any:
        if not isinstance(each, Array):
            return each
        return Ragged.from_views([each]).take(np.zeros(len(out), np.int64))

    inputs = [as_items(stage.clear_of(each, out)) for each in inputs]
    ranks, shapes, is_reduced = extents
    strides, given = np.int64(1) - is_reduced, out.layout
    # With keepdims or without, the axes that have more than one element come in the same order.
    strides[~is_reduced & (shapes > 1)] = np.where(given.strides, given.strides, 1)[
        given.shapes > 1
    ]
    spread = Layout(ranks, shapes, strides, given.offsets, given.buffers)
    layouts = tuple(each.layout if isinstance(each, Ragged) else None for each in inputs)
    problem = ItemsProblem(program, op, layouts, spread) if given.sizes.any() else None
    named = dict(zip(input_names(program), inputs, strict=True))
    return Call(
        problem, {"program": program, "op": op, "extents": extents, "out": out, **named}, out
    )


def cost(problem: ItemsProblem) -> Cost:
    program, written = problem.program, result_dtype(problem.op, problem.dtype)
    pairs = zip((*problem.inputs, problem.out), (*program.inputs, written), strict=True)
    nbytes = sum(
        each.distinct_elements * dtype.itemsize for each, dtype in pairs if each is not None
    )
    operations = 1 + sum(bool(node.args) for node in program.nodes)
    return Cost(nbytes, operations * int(problem.out.sizes.sum()))


def reference(program: Program, op: str, out: list[np.ndarray], **operands: Any) -> None:
    """NumPy's values of the program, reduced in float64."""
    for (_, values, axes), result in zip(_evaluated(program, **operands), out, strict=True):
        single.reference(values, op, axes, result)


def tolerance(program: Program, op: str, out: list[np.ndarray], **operands: Any) -> list[Any]:
    """That of the reduction, and what the errors of the program's math functions add up to."""
    stack = operands.get("stack")
    allowed = []
    for (inputs, values, axes), result in zip(_evaluated(program, **operands), out, strict=True):
        (error,) = single.tolerance(values, op, axes, result)
        (slack,) = allowed_errors(program, inputs)
        if error is not None and slack.any():
            moved = single.effect(np.broadcast_to(slack, values.shape), values, op, axes)
            error = error + moved.reshape(result.shape)
        allowed.append(error)
    if stack is None or not allowed or allowed[0] is None:
        return allowed if stack is None else [None]
    return [np.reshape([np.broadcast_to(each, out[0].shape) for each in allowed], stack)]


def _evaluated(
    program: Program, extents: Extents, **operands: Any
) -> Iterator[tuple[list[Any], np.ndarray, tuple[int, ...]]]:
    """For each item: the program's inputs, its values, and the axes to reduce."""
    given = [operands[name] for name in input_names(program)]
    for item, (rank, shape, is_reduced) in enumerate(zip(*extents, strict=True)):
        inputs = [each[item] if isinstance(each, list) else each for each in given]
        first = len(shape) - rank
        values = np.broadcast_to(evaluate(program, inputs)[0], shape[first:])
        yield inputs, values, tuple(np.flatnonzero(is_reduced[first:]).tolist())
