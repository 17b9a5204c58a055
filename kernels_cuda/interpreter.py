"""The interpreter on CUDA, which runs a recording's fused statements.

`dualk.fusion.records` explains its records. A map takes any number of operands, so the Python of
each is put together from lines. They hold only dualk's own names and numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.expressions.program import Program
from dualk.fusion.interpreters import Config, Interpreter
from dualk.fusion.pages import Start
from dualk.fusion.records import (
    CHOICE_WORDS,
    CONSTANT,
    DOTS_WORDS,
    END,
    FIRST_ACTION,
    HEADER_WORDS,
    MOST_WORDS,
    OPERAND_WORDS,
    PICK,
    SLOTS_WORDS,
    TERMS_AT_ONCE,
    VECTORS_AT_ONCE,
    Choice,
    Dots,
    Header,
    Operand,
    Slots,
)
from dualk.fusion.statements import ProductInputs
from dualk.runtime.device import Device
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    from_words,
    group,
    int32,
    let_next_start,
    load,
    pinned,
    pointer_to,
    program_function,
    record,
    registers,
    shared,
    shuffle_xor,
    store,
    thread,
    times_inverse,
    unrolled,
    wait_for_previous,
)

_MOST_THREADS, _RESIDENT_GROUPS = 512, 2
_SIMULATED_THREADS = 64
_WORD, _LONG = np.dtype(np.int32), np.dtype(np.int64)
_WORDS_IN_A_VECTOR = VECTOR_BYTES // _WORD.itemsize
_START_WORDS = len(Start._fields)
_AFTER_SLOTS = HEADER_WORDS + SLOTS_WORDS
_PRODUCT_WORDS = OPERAND_WORDS * (len(ProductInputs._fields) + 1)
_MATRIX, _VECTOR, _ALPHA, _BETA, _GAMMA, _ADDEND, _OUTPUT = range(0, _PRODUCT_WORDS, OPERAND_WORDS)

_MAP = """
def run(start, slot, count, threads):
    {declare}
    while slot < count:
        instance, line, place = find(start, slot)
        operands = start + int32({first} + instance * {words})
        {read}
        for lane in unrolled({width}):
            {results}, = compute(({arguments}))
        {write}
        slot = int32(slot + threads)
"""


def interpreter(config: Config) -> Callable[..., None]:
    run_record = _dispatcher(config)

    def kernel(starts: Pointer, pages: Pointer, width: int, threads: int, turns: int) -> None:
        page, mine = shared(_WORD, MOST_WORDS), record(Start, starts + _START_WORDS * group(0))
        header = record(Header, registers(_WORD, HEADER_WORDS))
        loaded, me = int32(-1), pinned(thread())
        let_next_start()
        while turns > 0:
            number, turns = mine.page, int32(turns - 1)
            while number >= 0:
                if number != loaded:
                    barrier()
                    _load_page(page, pages + number * width, width, mine.tile, threads)
                    barrier()
                    # Pages are constant, so the first can come while the last launch still runs.
                    wait_for_previous()
                    loaded = number
                following = int32(0)
                load(header, page, HEADER_WORDS)
                while header.code != 2 * END:
                    start, code, count = page + following, header.code, header.count
                    slot = int32((me - header.first_thread) & (threads - 1))
                    following = int32(following + header.size)
                    load(header, page + following, HEADER_WORDS)
                    if slot < count:
                        run_record(int32(code >> 1), start, slot, count, threads)
                    if code & 1:
                        barrier()
                number = header.count

    return kernel


@device_function
def _load_page(page: Pointer, source: Pointer, width: int, tile: int, threads: int) -> None:
    words, steps = registers(_WORD, _WORDS_IN_A_VECTOR), registers(_WORD, _WORDS_IN_A_VECTOR)
    first = int32(thread() * _WORDS_IN_A_VECTOR)
    while first < width:
        load(words, source + first, _WORDS_IN_A_VECTOR)
        load(steps, source + (first + width if tile else first), _WORDS_IN_A_VECTOR)
        for pair in unrolled(_WORDS_IN_A_VECTOR // 2):
            low, high = 2 * pair, 2 * pair + 1
            number = from_words(_LONG, words[low], words[high])
            number += tile * from_words(_LONG, steps[low], steps[high])
            words[low], words[high] = cast(_WORD, number), cast(_WORD, number >> 32)
        store(page + first, words, _WORDS_IN_A_VECTOR)
        first = int32(first + threads * _WORDS_IN_A_VECTOR)


def _dispatcher(config: Config) -> Any:
    """The function that runs a record of any kind."""
    runs = {PICK: _pick}
    for number, action in enumerate(config.actions):
        make: Any = _map if isinstance(action, Program) else _product
        for kind, width in enumerate(config.widths(action), FIRST_ACTION + 2 * number):
            runs[kind] = make(action, width)
    lines = ["def run(kind, start, slot, count, threads):"]
    for kind in runs:
        lines += f"    if kind == {kind}:", f"        return run{kind}(start, slot, count, threads)"
    return _compiled("\n".join(lines), {f"run{kind}": run for kind, run in runs.items()})


def _compiled(source: str, names: dict[str, Any]) -> Any:
    names = {**names, "__name__": __name__}
    exec(source, names)
    return device_function(names["run"])


@device_function
def _pick(start: Pointer, slot: int, count: int, threads: int) -> None:
    while slot < count:
        choice = record(Choice, start + int32(HEADER_WORDS + slot * CHOICE_WORDS))
        if choice.is_long:
            number = pointer_to(_LONG, choice.number_low, choice.number_high)[0]
        else:
            number = cast(_LONG, pointer_to(_WORD, choice.number_low, choice.number_high)[0])
        if not 0 <= number < choice.rows:
            number %= choice.rows
        address = from_words(_LONG, choice.first_low, choice.first_high) + number * choice.pitch
        target = choice + choice.target
        target[0], target[1] = cast(_WORD, address), cast(_WORD, address >> 32)
        slot = int32(slot + threads)


@device_function
def _find(start: Pointer, slot: int) -> tuple[int, int, int]:
    """A slot's instance, its line in that, and its place in that."""
    slots = record(Slots, registers(_WORD, SLOTS_WORDS))
    load(slots, start + HEADER_WORDS, SLOTS_WORDS)
    instance = times_inverse(slot, slots.instance_inverse)
    slot = int32(slot - instance * slots.in_instance)
    line = times_inverse(slot, slots.line_inverse)
    return instance, line, int32(slot - line * slots.in_line)


@cache
def _movers(dtype: np.dtype, width: int) -> tuple[Any, Any, Any]:
    """Functions of an Operand's record, a line and a place: they locate, read and write a slot."""

    @device_function
    def locate(start: Pointer, line: int, place: int) -> Pointer:
        operand = record(Operand, registers(_WORD, OPERAND_WORDS))
        load(operand, start, OPERAND_WORDS)
        offset = int32(line * operand.line_stride + place * width * operand.stride)
        return pointer_to(dtype, operand.low, operand.high) + offset

    @device_function
    def read(values: Pointer, start: Pointer, line: int, place: int) -> None:
        operand = record(Operand, registers(_WORD, OPERAND_WORDS))
        load(operand, start, OPERAND_WORDS)
        value = from_words(dtype, operand.low, operand.high)
        if operand.stride != CONSTANT if width == 1 else operand.stride == 0:
            value = locate(start, line, place)[0]
        for lane in unrolled(width):
            values[lane] = value
        if width > 1 and operand.stride == 1:
            load(values, locate(start, line, place), width)

    @device_function
    def write(values: Pointer, start: Pointer, line: int, place: int) -> None:
        if width == 1:
            locate(start, line, place)[0] = values[0]
        else:
            store(locate(start, line, place), values, width)

    return locate, read, write


@cache
def _map(program: Program, width: int) -> Any:
    names: dict[str, Any] = {"compute": program_function(program), "find": _find, "int32": int32}
    names |= {"registers": registers, "unrolled": unrolled}
    dtypes = program.inputs + program.output_dtypes
    operands = range(len(dtypes))
    inputs, outputs = operands[: len(program.inputs)], operands[len(program.inputs) :]
    for number, dtype in enumerate(dtypes):
        _, read, write = _movers(dtype, width)
        names |= {f"type{number}": dtype, f"move{number}": read if number in inputs else write}

    def moves(numbers: range) -> str:
        return "; ".join(
            f"move{n}(values{n}, operands + {OPERAND_WORDS * n}, line, place)" for n in numbers
        )

    source = _MAP.format(
        width=width,
        first=_AFTER_SLOTS,
        words=OPERAND_WORDS * len(operands),
        declare="; ".join(f"values{n} = registers(type{n}, {width})" for n in operands),
        read=moves(inputs),
        arguments="".join(f"values{n}[lane], " for n in inputs),
        results=", ".join(f"values{n}[lane]" for n in outputs),
        write=moves(outputs),
    )
    return _compiled(source, names)


@cache
def _product(dtype: np.dtype, width: int) -> Any:
    locate, read, write = _movers(dtype, width)
    by_vectors, by_elements = _dot_by_vectors(dtype), _dot_by_elements(dtype, width)

    @device_function
    def run(start: Pointer, slot: int, count: int, threads: int) -> None:
        dots = record(Dots, registers(_WORD, DOTS_WORDS))
        load(dots, start + _AFTER_SLOTS, DOTS_WORDS)
        totals, addends = registers(dtype, width), registers(dtype, width)
        factors, shifts = registers(dtype, width), registers(dtype, width)
        team, spacing = dots.team, int32(1 << dots.spacing_shift)
        lane = int32((slot >> dots.spacing_shift) & (team - 1))
        while slot < count:
            output = int32((slot >> dots.team_shift) & -spacing | slot & (spacing - 1))
            is_there = output < dots.outputs
            instance, line, place = _find(start, output if is_there else int32(0))
            operands = start + int32(_AFTER_SLOTS + DOTS_WORDS + instance * _PRODUCT_WORDS)
            if is_there and lane == 0:
                read(addends, operands + _ADDEND, line, place)
            row = pinned(locate(operands + _MATRIX, line, place))
            vector = pinned(locate(operands + _VECTOR, line, place))
            depth = dots.depth if is_there else int32(0)
            if width == 1 and dots.is_vectorised:
                totals[0] = by_vectors(row, vector, lane, team, depth)
            else:
                strides = dots.matrix_stride, dots.vector_stride
                by_elements(totals, row, vector, lane, team, depth, strides)
            mask = spacing
            while mask < team * spacing:
                for i in unrolled(width):
                    totals[i] += shuffle_xor(totals[i], mask)
                mask = int32(2 * mask)
            if is_there and lane == 0:
                read(factors, operands + _ALPHA, line, place)
                read(shifts, operands + _GAMMA, line, place)
                for i in unrolled(width):
                    totals[i] = factors[i] * totals[i] + shifts[i]
                read(factors, operands + _BETA, line, place)
                for i in unrolled(width):
                    totals[i] = totals[i] + factors[i] * addends[i] if factors[i] else totals[i]
                write(totals, operands + _OUTPUT, line, place)
            slot = int32(slot + threads)

    return run


@cache
def _dot_by_vectors(dtype: np.dtype) -> Any:
    width = VECTOR_BYTES // dtype.itemsize
    loads, terms = VECTORS_AT_ONCE, VECTORS_AT_ONCE * width

    @device_function
    def dot(row: Pointer, vector: Pointer, lane: int, team: int, depth: int) -> Any:
        weights, values = registers(dtype, terms), registers(dtype, terms)
        total, first, hop = cast(dtype, 0), int32(lane * width), int32(team * width)
        while first < depth:
            for turn in unrolled(loads):
                for term in unrolled(width):
                    weights[turn * width + term] = values[turn * width + term] = 0
                column = pinned(first + turn * hop)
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


def _dot_by_elements(dtype: np.dtype, width: int) -> Any:
    count = TERMS_AT_ONCE * width

    @device_function
    def dot(
        totals: Pointer,
        row: Pointer,
        vector: Pointer,
        lane: int,
        team: int,
        depth: int,
        strides: tuple[int, int],
    ) -> None:
        weights, values = registers(dtype, TERMS_AT_ONCE), registers(dtype, count)
        for i in unrolled(width):
            totals[i] = 0
        first = lane
        while first < depth:
            for turn in unrolled(TERMS_AT_ONCE):
                weights[turn] = 0
                for i in unrolled(width):
                    values[turn * width + i] = 0
                column = pinned(first + turn * team)
                if column < depth:
                    weights[turn] = row[int32(column * strides[0])]
                    load(values + turn * width, vector + int32(column * strides[1]), width)
            for i in unrolled(width):
                subtotal = cast(dtype, 0)
                for turn in unrolled(TERMS_AT_ONCE):
                    subtotal += weights[turn] * values[turn * width + i]
                totals[i] += subtotal
            first = int32(first + TERMS_AT_ONCE * team)

    return dot


def _kernel_for(config: Config, device: Device) -> Kernel:
    return Kernel(
        interpreter, (config,), _RESIDENT_GROUPS, most_threads=_MOST_THREADS, starts_early=True
    )


INTERPRETER = Interpreter(
    _kernel_for,
    lambda device: _SIMULATED_THREADS if device.kind == "simulator" else _MOST_THREADS,
    shuffles=lambda device: True,
    takes_addresses=True,
)
