"""Folding resets, copies and sums into the statements that read them.

A statement that reads the result of a sum reads the sum's own inputs instead, and so need not wait
for it. The sum then goes if nothing else reads its result before that is overwritten. No rounding
changes. A product of very few terms becomes such a sum.

A function is folded in the same way if its result is temporary.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.expressions.program import Program
from dualk.fusion.programs import as_program, composed, with_outputs
from dualk.fusion.statements import (
    MOST_NODES,
    MOST_TERMS,
    Form,
    Pair,
    ProductInputs,
    Statement,
    View,
)

Bounds = tuple[int, int]

_NOBODY = -1
_MOST_RECOMPUTED = 1 << 16
"""Elements. For more, it is quicker to read a sum that is stored anyway than all its terms."""
_MOST_COMPOSED_INPUTS = 16
_FEW_CELLS = 32
"""Python goes through as many in the time of one NumPy call."""


class Opaque(NamedTuple):
    """A call that is no statement. It may read what it writes."""

    reads: Sequence[Bounds]
    writes: Sequence[Bounds]


Item = Statement | Opaque


def rewritten(
    items: Sequence[Item], temporaries: Sequence[Bounds], compose: bool
) -> list[Item | None]:
    """For each item, what takes its place; None for a statement that is not needed."""
    cells = _Cells(items, temporaries)
    is_temporary = bytearray(cells.count)
    for bounds in temporaries:
        _fill(is_temporary, cells[bounds], 1)
    folded = [*_Folder(cells, is_temporary, compose).fold(items)]
    is_dead = bytearray(cells.count)
    if temporaries:
        # What a replay reads before it writes it, the replay before must leave.
        _without_dead_stores(folded, cells, is_dead, is_temporary)
        is_dead = bytearray(
            np.frombuffer(is_dead, np.uint8) & np.frombuffer(is_temporary, np.uint8)
        )
    return _without_dead_stores(folded, cells, is_dead, is_temporary)


class _Cells(dict[Bounds, Bounds]):
    """Memory, cut at the edges of what is written. It gives the cells that some bounds touch."""

    def __init__(self, items: Sequence[Item], more: Sequence[Bounds]):
        written = (bounds for item in items for bounds in _writes(item))
        self._edges = sorted({0, *(edge for bounds in (*written, *more) for edge in bounds)})
        self.count = len(self._edges)

    def __missing__(self, bounds: Bounds) -> Bounds:
        first = bisect_right(self._edges, bounds[0]) - 1
        cells = self[bounds] = first, max(bisect_left(self._edges, bounds[1]), first + 1)
        return cells


def _writes(item: Item) -> Sequence[Bounds]:
    return item.writes if isinstance(item, Opaque) else [each.bounds for each in item.outputs]


def _fill(flags: bytearray, cells: Bounds, value: int) -> None:
    flags[cells[0] : cells[1]] = bytes([value]) * (cells[1] - cells[0])


def _are_set(flags: bytearray, cells: Bounds) -> bool:
    return flags.find(0, *cells) < 0


def _without_dead_stores(
    items: Sequence[Item], cells: _Cells, is_dead: bytearray, is_temporary: bytearray
) -> list[Item | None]:
    """Goes backwards, from the cells that are dead at the end to those dead at the start."""
    kept: list[Item | None] = []
    for item in reversed(items):
        if isinstance(item, Opaque):
            reads = [*item.reads, *item.writes]
        else:
            spans = [cells[each.bounds] for each in item.outputs]
            if _changes_nothing(item) or all(_are_set(is_dead, span) for span in spans):
                kept.append(None)
                continue
            if len(spans) > 1:
                # Each choice of results is a program to compile, so only temporaries make one.
                live = [not (_are_set(is_dead, s) and _are_set(is_temporary, s)) for s in spans]
                item = _with_outputs(item, tuple(np.flatnonzero(live).tolist()))
            for output in item.outputs:
                if output.is_solid:
                    _fill(is_dead, cells[output.bounds], 1)
            reads = [each.bounds for each in item.reads]
        for bounds in reads:
            _fill(is_dead, cells[bounds], 0)
        kept.append(item)
    return kept[::-1]


def _changes_nothing(statement: Statement) -> bool:
    """Whether it copies a view to itself."""
    inputs = statement.inputs
    return (
        statement.action is Form.SUM and len(inputs) == 2 and inputs[0] is None and statement.adds
    )


def _with_outputs(statement: Statement, kept: tuple[int, ...]) -> Statement:
    assert isinstance(statement.action, Program)
    outputs = [statement.outputs[each] for each in kept]
    return Statement(
        with_outputs(statement.action, kept), statement.shape, statement.inputs, outputs
    )


class _Folder:
    """Goes through the items in order, and knows which one wrote each cell last."""

    def __init__(self, cells: _Cells, is_temporary: bytearray, compose: bool):
        self._cells, self._is_temporary = cells, is_temporary
        self._composes = compose and any(is_temporary)
        self._writers = array("i", [_NOBODY]) * cells.count
        self._all_writers = np.frombuffer(self._writers, np.int32)
        self._done: list[Item] = []

    def fold(self, items: Sequence[Item]) -> Iterator[Item]:
        for position, item in enumerate(items):
            if isinstance(item, Statement):
                item = self._with_sums_folded(item)
                if self._composes and item.action is not Form.PRODUCT:
                    item = self._with_functions_folded(item)
            for bounds in _writes(item):
                first, stop = self._cells[bounds]
                if stop == first + 1:
                    self._writers[first] = position
                else:
                    self._all_writers[first:stop] = position
            self._done.append(item)
            yield item

    def _last_writer(self, view: View) -> int:
        first, stop = self._cells[view.bounds]
        if stop - first <= _FEW_CELLS:
            return max(self._writers[first:stop])
        return int(self._all_writers[first:stop].max())

    def _is_still_readable(self, value: Any, since: int, reader: Statement, position: int) -> bool:
        """Whether an input of the item `since` can be read now instead."""
        if type(value) is not View:
            return True
        if value.pick and self._last_writer(value.pick.number) >= since:
            return False
        return self._last_writer(value) < since and reader.may_read(position, value)

    def _terms_of(self, reader: Statement, position: int) -> list[Any] | None:
        """An input as the factors and values of a sum, if it is part of one's result."""
        view = reader.inputs[position]
        if type(view) is not View or view.pick or (writer := self._last_writer(view)) == _NOBODY:
            return None
        source = self._done[writer]
        if isinstance(source, Opaque) or source.action is not Form.SUM:
            return None
        if (window := _window(view, source.outputs[0])) is None:
            return None
        terms = [*map(window.of, source.inputs)]
        if all(self._is_still_readable(each, writer, reader, position) for each in terms):
            return terms
        return None

    def _with_sums_folded(self, statement: Statement) -> Statement:
        is_sum = statement.action is Form.SUM
        # A sum that starts at 0.0 has lost only the sign of a zero, which a product may lose too.
        ignores_zeros = statement.action is Form.PRODUCT
        inputs: list[Any] = []
        for position, value in enumerate(statement.inputs):
            terms = self._terms_of(statement, position)
            if terms and ignores_zeros and len(terms) > 2 and _is_zero(*terms[:2]):
                terms = terms[2:]
            if terms and len(terms) == 2 and terms[0] is None:
                needs_view = statement.reads_whole(position) and not statement.is_shallow
                inputs.append(value if needs_view and type(terms[1]) is not View else terms[1])
            elif terms and is_sum and position % 2 and inputs[-1] is None:
                still_to_come = len(statement.inputs) - position - 1
                fits = len(inputs) - 1 + len(terms) + still_to_come <= 2 * MOST_TERMS
                # Only the first terms may be a sum themselves, or the order would change.
                is_first = len(inputs) == 1 + 2 * ignores_zeros
                is_free = value == statement.outputs[0] or self._is_cheap_to_repeat(value)
                if fits and (is_first or len(terms) == 2) and is_free:
                    inputs[-1:] = terms
                else:
                    inputs.append(value)
            else:
                inputs.append(value)
            if is_sum and position == 1:
                ignores_zeros = _is_zero(*inputs[:2])
        if statement.is_shallow:
            return _as_sum(statement, ProductInputs(*inputs))
        return Statement(statement.action, statement.shape, inputs, statement.outputs)

    def _is_cheap_to_repeat(self, view: View) -> bool:
        is_small = view.shape[0] * view.shape[1] <= _MOST_RECOMPUTED
        return is_small or _are_set(self._is_temporary, self._cells[view.bounds])

    def _with_functions_folded(self, statement: Statement) -> Statement:
        for view in statement.inputs:
            if type(view) is View and _are_set(self._is_temporary, self._cells[view.bounds]):
                statement = self._composed(statement, self._last_writer(view)) or statement
        return statement

    def _composed(self, statement: Statement, writer: int) -> Statement | None:
        """The map that also computes what it would have read of an earlier map's results."""
        source = self._done[writer] if writer != _NOBODY else None
        if not isinstance(source, Statement) or source.action is Form.PRODUCT:
            return None
        outer, inner = as_program(statement), as_program(source)
        results = {
            view: result
            for result, view in enumerate(inner.outputs)
            if not view.pick and self._last_writer(view) == writer
        }
        fed = tuple(results.get(each) if type(each) is View else None for each in outer.inputs)
        left = [each for each, result in zip(outer.inputs, fed, strict=True) if result is None]
        if len(left) == len(fed) or len(inner.inputs) + len(left) > _MOST_COMPOSED_INPUTS:
            return None
        if not all(self._is_still_readable(each, writer, outer, 0) for each in inner.inputs):
            return None
        program = composed(outer.action, inner.action, fed)
        if len(program.nodes) > MOST_NODES:
            return None
        return Statement(program, outer.shape, [*inner.inputs, *left], outer.outputs)


def _as_sum(product: Statement, folded: ProductInputs) -> Statement:
    inputs = [None, folded.addend]
    for term in range(product.inputs[0].shape[1]):
        column = _Window(product.shape, (0, term), (1, 0), (0, 0))
        row = _Window(product.shape, (term, 0), (0, 0), (0, 1))
        inputs += column.of(folded.matrix), row.of(folded.vector)
    return Statement(Form.SUM, product.shape, inputs, product.outputs)


def _is_zero(factor: Any, value: Any) -> bool:
    """Whether a term is the constant 0.0, and not -0.0."""
    return factor is None and type(value) is not View and not any(value.tobytes())


class _Window(NamedTuple):
    """Where a view lies within another, in that one's rows and columns."""

    shape: Pair
    origin: Pair
    down: Pair
    across: Pair

    def of(self, view: Any) -> Any:
        """The same elements of a view that has the other's shape. A constant stays as it is."""
        if type(view) is not View:
            return view
        row_stride, column_stride = view.strides
        origin, down, across = (
            row * row_stride + column * column_stride for row, column in self[1:]
        )
        return View.at(
            view.buffer, view.address + origin, self.shape, (down, across), view.dtype, view.pick
        )


def _window(part: View, whole: View) -> _Window | None:
    """None unless all the elements of `part` are surely among those of `whole`."""
    if whole.pick or part.dtype != whole.dtype:
        return None
    if part == whole:
        return _Window(part.shape, (0, 0), (1, 0), (0, 1))
    steps = []
    for nbytes in (part.address - whole.address, *part.strides):
        step = []
        for stride in whole.strides:
            count, nbytes = divmod(nbytes, stride) if stride else (0, nbytes)
            step.append(count)
        if nbytes:
            return None
        steps.append((step[0], step[1]))
    for length, start, down, across in zip(whole.shape, *steps, strict=True):
        ends = down * (part.shape[0] - 1), across * (part.shape[1] - 1)
        if start + sum(min(end, 0) for end in ends) < 0:
            return None
        if start + sum(max(end, 0) for end in ends) >= length:
            return None
    return _Window(part.shape, *steps)
