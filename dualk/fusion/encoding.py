"""From a group's statements to its records."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dualk.arrays.layout import VECTOR_BYTES
from dualk.expressions.program import Program
from dualk.fusion import records
from dualk.fusion.records import CHOICE_WORDS, HEADER_WORDS, OPERAND_WORDS, Dots
from dualk.fusion.statements import Pair, Statement, View
from dualk.runtime.memory import Buffer

WORD = 4
_WARP = 1 << records.WARP_SHIFT
_LANES_FOR_A_CACHE_LINE = 8
_FEWEST_TERMS_IN_A_VECTOR = 8
"""With fewer, a CPU's vectors hold outputs instead."""
_ROOM = records.MOST_WORDS - 32
"""For a record's operands and their picks."""
_ONE = 1 << 31
"""Of an inverse. It divides exactly while the dividend times the divisor is less."""

_header = struct.Struct("<4i").pack
_slots = struct.Struct("<4I").pack
_operand = struct.Struct("<q2i").pack
_dots = struct.Struct("<8i").pack
_choice = struct.Struct("<2q4i").pack
_CONSTANT_STRIDES = struct.pack("<2i", 0, records.CONSTANT)


class Rows(NamedTuple):
    """Those of each statement that a group takes."""

    first: int = 0
    most: int = 1 << 62
    pitch: int = 0
    """From the first row of one tile to that of the next."""


class _Summing(NamedTuple):
    """How a product's terms lie."""

    depth: int
    matrix_stride: int
    vector_stride: int
    is_along_rows: bool
    """Whether neighbouring threads should take neighbouring terms."""
    is_vectorised: bool


class _Likeness(NamedTuple):
    """All that the instances of a record have in common."""

    kind: int
    elements: int
    length: int
    """Of a line."""
    width: int
    """The most that a slot may have."""
    summing: _Summing | None
    """None for a map."""


class _Instance(NamedTuple):
    operands: bytes
    picks: list[tuple[int, int, View]]
    """For each operand that has one: its position, its address, and itself."""


class Encoder:
    """Writes the records of one launch."""

    def __init__(
        self, kinds: Mapping[Any, int], buffers: Sequence[Buffer], threads: int, shuffles: bool
    ):
        """The `kinds` of record are by program, or a product's dtype.

        With no `buffers`, addresses are whole. Unless the kernel `shuffles`, all the threads of a
        group must add up a team's sums.
        """
        self._kinds, self._threads, self._shuffles = kinds, threads, shuffles
        self._origins = {
            buffer: (number << records.BUFFER_SHIFT) - buffer.address
            for number, buffer in enumerate(buffers)
        }

    def records(self, statements: Sequence[Statement], rows: Rows) -> list[bytes]:
        """Of statements that do not depend on each other. A barrier follows the last."""
        alike: dict[_Likeness, list[_Instance]] = {}
        for statement in statements:
            for some_rows in _divisible(statement, rows):
                likeness, instance = self._instance(statement, some_rows)
                alike.setdefault(likeness, []).append(instance)
        parts = [(each, some) for each in alike for some in _shares(each, alike[each])]
        encoded, first_thread = [], 0
        for number, (likeness, instances) in enumerate(parts, 1):
            record, count = self._record(likeness, instances, first_thread, number == len(parts))
            first_thread = (first_thread + count + -count % _WARP) % self._threads
            encoded.append(record)
        return encoded

    def _address(self, view: View) -> int:
        return view.address + self._origins.get(view.buffer, 0)

    def _instance(self, statement: Statement, rows: Rows) -> tuple[_Likeness, _Instance]:
        action, shape = statement.action, _taken(statement, rows)
        values: list[Any] = [*statement.inputs, *statement.outputs]
        strides: list[Any] = [each.strides if type(each) is View else None for each in values]
        if isinstance(action, Program):
            kind, width, summing = self._kinds[action], records.width_of(action), None
        else:
            kind, summing = self._kinds[values[-1].dtype], self._summing(statement)
            width = 1 if self._threads == 1 else statement.minibatch_width
            strides[:2] = (strides[0][0], 0), (0, strides[1][1])
        length, line_axis = _lines(shape, strides, may_join=summing is None)
        if summing and line_axis:
            width = 1
        has_lines = length < shape[0] * shape[1]
        operands, picks = [], []
        for position, (value, steps) in enumerate(zip(values, strides, strict=True)):
            if steps is None:
                operands.append(value.tobytes().ljust(8, b"\0") + _CONSTANT_STRIDES)
                continue
            address, size = self._address(value) + rows.first * steps[0], value.dtype.itemsize
            line_stride, stride = steps[line_axis], steps[1 - line_axis]
            operands.append(_operand(address, line_stride // size, stride // size))
            if value.pick:
                picks.append((position, address, value))
            if width > 1 and stride:
                edges = address | line_stride * has_lines | rows.pitch * steps[0] | length * size
                if stride != size or edges % (width * size) or value.pick:
                    width = 1
        is_one = shape == (1, 1)
        likeness = _Likeness(kind, shape[0] * shape[1], length, 1 if is_one else width, summing)
        return likeness, _Instance(b"".join(operands), picks)

    def _summing(self, product: Statement) -> _Summing:
        matrix, vector = product.inputs[:2]
        depth, size = matrix.shape[1], matrix.dtype.itemsize
        strides = matrix.strides[1] // size, vector.strides[0] // size
        is_along_rows = strides[0] == 1 and product.shape[1] == 1
        if self._threads == 1:
            is_vectorised = is_along_rows and depth >= _FEWEST_TERMS_IN_A_VECTOR
            return _Summing(depth, *strides, False, is_vectorised)
        edges = depth * size | matrix.strides[0]
        for view in matrix, vector:
            edges |= self._address(view) | (view.pick.pitch if view.pick else 0)
        is_vectorised = is_along_rows and strides[1] == 1 and not edges % VECTOR_BYTES
        return _Summing(depth, *strides, is_along_rows, is_vectorised)

    def _record(
        self, likeness: _Likeness, instances: list[_Instance], first_thread: int, is_last: bool
    ) -> tuple[bytes, int]:
        """Its words, behind those of its picks; and the threads that it could use."""
        kind, elements, length, width, summing = likeness
        count, dots = elements * len(instances), b""
        if width > 1 and (summing or count > self._threads > 1):
            kind += 1  # The wide one.
            count, elements, length = count // width, elements // width, length // width
        if summing:
            team = self._team(count, length, width, summing)
            dots, count = _dots(*team), count * team.team
            if team.team > 1:
                count += -count % (_WARP if self._shuffles else self._threads)
        inverses = _inverse(elements, len(instances)), _inverse(length, elements // length)
        front = _slots(elements, inverses[0], length, inverses[1]) + dots
        body = front + b"".join([each.operands for each in instances])
        header = _header(2 * kind + is_last, HEADER_WORDS + len(body) // WORD, count, first_thread)
        return self._picks(instances, HEADER_WORDS + len(front) // WORD) + header + body, count

    def _team(self, outputs: int, length: int, width: int, summing: _Summing) -> Dots:
        depth, down, across, is_along_rows, is_vectorised = summing
        at_once = records.TERMS_AT_ONCE * (2 if is_vectorised else 1)
        useful = 1 << (-(-depth // at_once) - 1).bit_length()
        # Idle threads share the sums. Along rows, some must, to load whole lines of the cache.
        team = max(self._threads // outputs, _LANES_FOR_A_CACHE_LINE if is_along_rows else 1)
        # Otherwise, neighbouring outputs load neighbours, and a warp must keep enough of them.
        neighbours = 1 if is_along_rows or width > 1 else min(length, _LANES_FOR_A_CACHE_LINE)
        most = _WARP // neighbours
        shift = min(team, useful, most, self._threads).bit_length() - 1
        spacing_shift = 0 if is_along_rows or not shift else records.WARP_SHIFT - shift
        return Dots(outputs, depth, down, across, is_vectorised, 1 << shift, shift, spacing_shift)

    def _picks(self, instances: list[_Instance], first_operand: int) -> bytes:
        count = sum(len(each.picks) for each in instances)
        choices: list[bytes] = []
        for number, (operands, picks) in enumerate(instances if count else ()):
            for position, address, view in picks:
                assert view.pick
                index, rows, pitch = view.pick
                target = (count - len(choices)) * CHOICE_WORDS + first_operand
                target += number * len(operands) // WORD + position * OPERAND_WORDS
                is_long = index.dtype.itemsize > WORD
                choices.append(_choice(self._address(index), address, pitch, rows, is_long, target))
        header = _header(2 * records.PICK + 1, HEADER_WORDS + count * CHOICE_WORDS, count, 0)
        return header + b"".join(choices) if count else b""


def _taken(statement: Statement, rows: Rows) -> Pair:
    return min(rows.most, statement.shape[0] - rows.first), statement.shape[1]


def _divisible(statement: Statement, rows: Rows) -> Iterator[Rows]:
    """The rows, cut so that a thread can find its line by an inverse."""
    count, columns = _taken(statement, rows)
    if columns == 1 or count * columns * max(count, columns) < _ONE:
        yield rows
        return
    most = max(min(_ONE // (columns * columns + 1), int((_ONE // columns) ** 0.5) - 1), 1)
    for first in range(0, count, most):
        yield Rows(rows.first + first, min(most, count - first), rows.pitch)


def _shares(likeness: _Likeness, instances: list[_Instance]) -> Iterator[list[_Instance]]:
    """As many instances for each record as fit a page, and as an inverse can tell apart."""
    words = max(len(operands) // WORD + CHOICE_WORDS * len(picks) for operands, picks in instances)
    most = max(min(_ROOM // words, _ONE // (likeness.elements + _WARP) ** 2), 1)
    return (instances[first : first + most] for first in range(0, len(instances), most))


def _inverse(divisor: int, quotients: int) -> int:
    return -(-_ONE // divisor) if quotients > 1 else 0


def _lines(shape: Pair, strides: Sequence[Pair | None], may_join: bool) -> tuple[int, int]:
    """The length of a line, and the axis from one line to the next. The last operand decides."""
    rows, columns = shape
    if columns == 1:
        return rows, 1
    if may_join and all(each is None or each[0] == columns * each[1] for each in strides):
        return rows * columns, 0
    down, across = strides[-1] or (0, 0)
    return (rows, 1) if rows > 1 and abs(down) < abs(across) else (columns, 0)
