"""The interpreter on CUDA, which runs a recording's fused statements.

`dualk.fusion.pages` explains its records. A map takes any number of operands, so the Python of
each is put together from lines. They hold only dualk's own names and numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.expressions.program import Program
from dualk.fusion.launches import Config, Interpreter
from dualk.fusion.pages import (
    CONSTANT,
    DOTS_WORDS,
    END,
    FIRST_ACTION,
    HEADER_WORDS,
    MOST_WORDS,
    OPERAND_WORDS,
    PICK,
    TERMS_AT_ONCE,
    Choice,
    Dots,
    Header,
    Operand,
)
from dualk.fusion.statements import ProductInputs
from kernels_cuda import primitives
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    from_words,
    group,
    int32,
    load,
    pointer_to,
    program_function,
    quotient,
    record,
    registers,
    shared,
    store,
    thread,
    unrolled,
)

MOST_THREADS = 1024
_SIMULATED_THREADS = 32
_WORD, _LONG = np.dtype(np.int32), np.dtype(np.int64)
_WORDS_IN_A_VECTOR = VECTOR_BYTES // _WORD.itemsize
_RADIX = 8
"""A team adds up its sums in rounds, in which one thread takes this many."""
_MOST_HELD_BYTES = 96
"""A thread loads the inputs of several elements before it needs any, up to this much."""
_MATRIX, _VECTOR, _ALPHA, _BETA, _GAMMA, _ADDEND, _OUTPUT = (
    HEADER_WORDS + DOTS_WORDS + OPERAND_WORDS * place
    for place in range(len(ProductInputs._fields) + 1)
)

_MAP = """
def run(start, threads):
    header = record(Header, start)
    count, length, first = header.count, header.length, thread()
    lines, places = registers(word, {held}), registers(word, {held})
    {declare}
    while first < count:
        for turn in unrolled({held}):
            slot = int32(first + turn * threads)
            if turn == 0 or slot < count:
                line = lines[turn] = quotient(slot, length)
                place = places[turn] = int32(slot - line * length)
                {read}
        for turn in unrolled({held}):
            if turn == 0 or int32(first + turn * threads) < count:
                {results}, = compute(({arguments}))
                {write}
        first = int32(first + {held} * threads)
"""


def interpreter(config: Config) -> Callable[..., None]:
    run_action = _dispatcher(config)

    def kernel(pages: Pointer, width: int, threads: int, turns: int) -> None:
        page, words = shared(_WORD, MOST_WORDS), registers(_WORD, _WORDS_IN_A_VECTOR)
        loaded = int32(-1)
        for _ in range(turns):
            number = group(0)
            while number >= 0:
                if number != loaded:
                    barrier()
                    word = int32(thread() * _WORDS_IN_A_VECTOR)
                    while word < width:
                        load(words, pages + (number * width + word), _WORDS_IN_A_VECTOR)
                        store(page + word, words, _WORDS_IN_A_VECTOR)
                        word = int32(word + threads * _WORDS_IN_A_VECTOR)
                    barrier()
                    loaded = number
                start = int32(0)
                code = record(Header, page).code
                while code != END:
                    if code == PICK:
                        _pick(page + start)
                    else:
                        run_action(code, page + start, threads)
                    start = int32(start + record(Header, page + start).size)
                    code = record(Header, page + start).code
                    barrier()
                number = record(Header, page + start).count

    return kernel


def _dispatcher(config: Config) -> Any:
    """The function that runs a record of any action."""
    names: dict[str, Any] = {}
    lines = ["def run(code, start, threads):", "    pass"]
    for code, action in enumerate(config.actions, FIRST_ACTION):
        names[f"run{code}"] = _map(action) if isinstance(action, Program) else _product(action)
        lines += [f"    if code == {code}:", f"        return run{code}(start, threads)"]
    return _compiled("\n".join(lines), names)


def _compiled(source: str, names: dict[str, Any]) -> Any:
    names = {**names, "__name__": __name__}
    exec(source, names)
    return device_function(names["run"])


@device_function
def _pick(start: Pointer) -> None:
    if thread() == 0:
        count, choice = record(Header, start).count, record(Choice, start + HEADER_WORDS)
        if choice.is_wide:
            number = pointer_to(_LONG, choice.number_low, choice.number_high)[0]
        else:
            number = cast(_LONG, pointer_to(_WORD, choice.number_low, choice.number_high)[0])
        if not 0 <= number < count:
            number %= count
        address = from_words(_LONG, choice.first_low, choice.first_high)
        address += number * from_words(_LONG, choice.pitch_low, choice.pitch_high)
        target = start + choice.target
        target[0], target[1] = cast(_WORD, address), cast(_WORD, address >> 32)


@cache
def _accessors(dtype: np.dtype) -> tuple[Any, Any]:
    """Functions of an Operand's record, a line and a place: the element's pointer and value."""

    @device_function
    def locate(start: Pointer, line: int, place: int) -> Pointer:
        operand = record(Operand, registers(_WORD, OPERAND_WORDS))
        load(operand, start, OPERAND_WORDS)
        offset = int32(line * operand.line_stride + place * operand.stride)
        return pointer_to(dtype, operand.low, operand.high) + offset

    @device_function
    def read(start: Pointer, line: int, place: int) -> Any:
        operand = record(Operand, registers(_WORD, OPERAND_WORDS))
        load(operand, start, OPERAND_WORDS)
        value = from_words(dtype, operand.low, operand.high)
        if operand.stride != CONSTANT:
            value = locate(start, line, place)[0]
        return value

    return locate, read


@cache
def _map(program: Program) -> Any:
    names = {name: getattr(primitives, name) for name in ("int32", "quotient", "record")}
    names |= {"Header": Header, "compute": program_function(program), "registers": registers}
    names |= {"thread": thread, "unrolled": unrolled, "word": _WORD}
    inputs, outputs = range(len(program.inputs)), range(len(program.outputs))
    for number, dtype in enumerate(program.inputs):
        names |= {f"type{number}": dtype, f"read{number}": _accessors(dtype)[1]}
    for number, dtype in enumerate(program.output_dtypes):
        names[f"locate{number}"] = _accessors(dtype)[0]
    nbytes = sum(max(dtype.itemsize, _WORD.itemsize) for dtype in program.inputs)
    held = min(max(_MOST_HELD_BYTES // max(nbytes, 1), 1), 4)

    def operand(number: int) -> str:
        return f"start + {HEADER_WORDS + OPERAND_WORDS * number}"

    source = _MAP.format(
        held=held,
        declare="; ".join(f"in{n} = registers(type{n}, {held})" for n in inputs),
        read="; ".join(f"in{n}[turn] = read{n}({operand(n)}, line, place)" for n in inputs),
        arguments="".join(f"in{n}[turn], " for n in inputs),
        results=", ".join(f"out{n}" for n in outputs),
        write="; ".join(
            f"locate{n}({operand(len(inputs) + n)}, lines[turn], places[turn])[0] = out{n}"
            for n in outputs
        ),
    )
    return _compiled(source, names)


@cache
def _product(dtype: np.dtype) -> Any:
    locate, read = _accessors(dtype)
    by_vectors, by_elements, add_up = _dot_by_vectors(dtype), _dot_by_elements(dtype), _adder(dtype)

    @device_function
    def run(start: Pointer, threads: int) -> None:
        header, dots = record(Header, start), record(Dots, start + HEADER_WORDS)
        count, length, team = header.count, header.length, dots.team
        lane = int32((thread() >> dots.spacing_shift) & (team - 1))
        at_once = int32(threads >> dots.team_shift)
        mine = int32(thread() & (at_once - 1) if dots.spacing > 1 else thread() >> dots.team_shift)
        first = int32(0)
        while first < count:
            slot = int32(first + mine)
            line = quotient(slot, length)
            place = int32(slot - line * length)
            total = addend = cast(dtype, 0)
            if slot < count:
                if lane == 0:
                    addend = read(start + _ADDEND, line, place)
                row = locate(start + _MATRIX, line, place)
                vector = locate(start + _VECTOR, line, place)
                if dots.is_vectorised:
                    total = by_vectors(row, vector, lane, team, dots.depth)
                else:
                    total = by_elements(row, vector, lane, start + HEADER_WORDS)
            if team > 1:
                total = add_up(total, lane, team, dots.spacing)
            if slot < count and lane == 0:
                total = read(start + _ALPHA, line, place) * total + read(
                    start + _GAMMA, line, place
                )
                beta = read(start + _BETA, line, place)
                locate(start + _OUTPUT, line, place)[0] = total + beta * addend if beta else total
            first = int32(first + at_once)

    return run


def _dot_by_vectors(dtype: np.dtype) -> Any:
    width = VECTOR_BYTES // dtype.itemsize
    loads, terms = 4, 4 * width

    @device_function
    def dot(row: Pointer, vector: Pointer, lane: int, team: int, depth: int) -> Any:
        weights, values = registers(dtype, terms), registers(dtype, terms)
        total, first, hop = cast(dtype, 0), int32(lane * width), int32(team * width)
        while first < depth:
            for turn in unrolled(loads):
                for term in unrolled(width):
                    weights[turn * width + term] = values[turn * width + term] = 0
                column = int32(first + turn * hop)
                if column < depth:
                    load(weights + turn * width, row + column, width)
                    load(values + turn * width, vector + column, width)
            subtotal = cast(dtype, 0)
            for term in unrolled(terms):
                subtotal += weights[term] * values[term]
            total += subtotal
            first = int32(first + loads * hop)
        return total

    return dot


def _dot_by_elements(dtype: np.dtype) -> Any:
    @device_function
    def dot(row: Pointer, vector: Pointer, lane: int, start: Pointer) -> Any:
        dots = record(Dots, start)
        depth, team = dots.depth, dots.team
        row_stride, vector_stride = dots.matrix_stride, dots.vector_stride
        weights, values = registers(dtype, TERMS_AT_ONCE), registers(dtype, TERMS_AT_ONCE)
        total, first = cast(dtype, 0), lane
        while first < depth:
            for turn in unrolled(TERMS_AT_ONCE):
                weights[turn] = values[turn] = 0
                column = int32(first + turn * team)
                if column < depth:
                    weights[turn] = row[int32(column * row_stride)]
                    values[turn] = vector[int32(column * vector_stride)]
            subtotal = cast(dtype, 0)
            for turn in unrolled(TERMS_AT_ONCE):
                subtotal += weights[turn] * values[turn]
            total += subtotal
            first = int32(first + TERMS_AT_ONCE * team)
        return total

    return dot


def _adder(dtype: np.dtype) -> Any:
    @device_function
    def add_up(total: Any, lane: int, team: int, spacing: int) -> Any:
        """The sum of a team's totals, for its lane 0. The whole group must call."""
        totals = shared(dtype, MOST_THREADS) + thread()
        while team > 1:
            if lane < team:
                totals[0] = total
            barrier()
            takers = int32(max(team // _RADIX, 1))
            if lane < takers:
                for other in unrolled(_RADIX - 1):
                    if (other + 1) * takers < team:
                        total += totals[int32((other + 1) * takers * spacing)]
            team = takers
        barrier()
        return total

    return add_up


INTERPRETER = Interpreter(
    lambda config, device: Kernel(interpreter, (config,), most_threads=MOST_THREADS),
    lambda device: _SIMULATED_THREADS if device.kind == "simulator" else MOST_THREADS,
    takes_addresses=True,
)
