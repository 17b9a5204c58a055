"""The kernel of a fused function on CUDA. `dualk.ops.fused.planning` explains its loops.

It takes any number of operands, so its Python is put together from lines, some for each operand.
They hold only dualk's own names and numbers: the function itself is one intrinsic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from dualk.ops.fused.planning.config import Access, Group, KernelConfig, KernelOperand, Piece
from dualk.ops.fused.planning.launches import gpu_variants
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    load,
    program_function,
    quotient,
    record,
    registers,
    store,
    thread,
    unrolled,
)

_ONE_ARRAY = """
def kernel({operands}, {nest}, total):
    slot = cast(index, group(0) * {threads} + thread())
    if slot < total:
        {slot}
"""

_MANY_ARRAYS = """
def kernel({operands}, groups, pieces, items):
    mine = record(Group, groups + {group_size} * group(0))
    number = mine.first + (thread() >> mine.team_shift)
    if number >= mine.end:
        return
    piece = record(Piece, pieces + {piece_size} * number)
    team, item = cast(index, 1 << mine.team_shift), items + {item_size} * piece.item
    slot, stop = cast(index, piece.start + (thread() & (team - 1))), piece.stop
    {item}
    while slot < stop:
        {slot}
        slot = cast(index, slot + team)
"""


def fused(config: KernelConfig) -> Callable[..., None]:
    inputs, outputs = config.operands
    gather, scatter = _element_movers(config.width, config.index_type)
    names: dict[str, Any] = {
        "Group": Group,
        "Piece": Piece,
        "cast": cast,
        "compute": program_function(config.program),
        "gather": gather,
        "group": group,
        "index": config.index_type,
        "load": load,
        "quotient": quotient,
        "record": record,
        "registers": registers,
        "scatter": scatter,
        "store": store,
        "thread": thread,
        "unrolled": unrolled,
        **{f"{each.name}_type": each.dtype for each in inputs + outputs},
        "__name__": __name__,
    }
    exec(source_of(config), names)
    return names["kernel"]


def source_of(config: KernelConfig) -> str:
    """The kernel's Python."""
    inputs, outputs = config.operands
    arrays = [each for each in inputs + outputs if each.access is not Access.ARGUMENT]
    nest = [
        name
        for axis in range(config.rank)
        for name in (f"length{axis}", *(f"{each.name}_stride{axis}" for each in arrays))
    ]
    item = [f"{each.name} += item[{each.column}]" for each in arrays]
    item += [f"{name} = cast(index, item[{len(arrays) + i}])" for i, name in enumerate(nest)]
    slot = [*_locate(config, arrays), *_work(config, inputs, outputs)]
    return (_ONE_ARRAY if config.passes else _MANY_ARRAYS).format(
        operands=", ".join(each.name for each in inputs + outputs),
        nest=", ".join(nest),
        threads=config.threads,
        group_size=len(Group._fields),
        piece_size=len(Piece._fields),
        item_size=len(item),
        item="\n    ".join(item),
        slot="\n        ".join(slot),
    )


def _locate(config: KernelConfig, arrays: list[KernelOperand]) -> Iterator[str]:
    """Lines that find a slot in each array, its `room` to the end of the line, and its `hop`."""
    width, last = config.width, config.rank - 1
    yield f"slots = quotient(cast(index, length0 + {width - 1}), {width})"
    if config.tile:
        wide, high = config.tile
        yield f"across = quotient(cast(index, slots + {wide - 1}), {wide})"
        yield f"tile = quotient(slot, {wide * high})"
        yield "band = quotient(tile, across)"
        yield f"column = cast(index, (tile - band * across) * {wide} + (slot & {wide - 1}))"
        yield f"count1 = cast(index, band * {high} + (quotient(slot, {wide}) & {high - 1}))"
    elif last:
        yield "count1 = quotient(slot, slots)"
        yield "column = cast(index, slot - count1 * slots)"
    else:
        yield "column = slot"
    yield f"place0 = cast(index, column * {1 if config.is_interleaved else width})"
    yield f"hop = cast(index, {'slots' if config.is_interleaved else 1})"
    for axis in range(1, last):
        yield f"count{axis + 1} = quotient(count{axis}, length{axis})"
        yield f"place{axis} = cast(index, count{axis} - count{axis + 1} * length{axis})"
    if last:
        yield f"place{last} = count{last}"
    if config.tile:
        yield f"if column >= slots or place{last} >= length{last}:"
        yield "    return" if config.passes else "    slot = cast(index, slot + team); continue"
    yield "room = cast(index, length0 - place0)"
    for name, *_ in arrays:
        terms = (f"place{axis} * {name}_stride{axis}" for axis in range(config.rank))
        yield f"{name}_slot = {name} + cast(index, {' + '.join(terms)})"


def _work(
    config: KernelConfig, inputs: list[KernelOperand], outputs: list[KernelOperand]
) -> Iterator[str]:
    """Lines that load a slot of each input, compute, and store."""
    values = []
    for name, _, access, _ in inputs + outputs:
        if access is Access.REPEATED:
            yield f"{name}_value = {name}_slot[0]"
            values.append(f"{name}_value")
        elif access is Access.ARGUMENT:
            values.append(name)
        else:
            yield f"{name}_values = registers({name}_type, {config.width})"
            values.append(f"{name}_values[lane]")
    yield from _moves(config, inputs, "load({0}_values, {0}_slot, {1})", "gather")
    arguments = "".join(f"{each}, " for each in values[: len(inputs)])
    yield f"for lane in unrolled({config.width}):"
    yield f"    {', '.join(values[len(inputs) :])}, = compute(({arguments}))"
    yield from _moves(config, outputs, "store({0}_slot, {0}_values, {1})", "scatter")


def _moves(
    config: KernelConfig, operands: list[KernelOperand], as_vector: str, by_element: str
) -> Iterator[str]:
    """Lines that move slots between memory and registers. The end of a line is no whole vector."""

    def one_by_one(name: str) -> str:
        return f"{by_element}({name}_values, {name}_slot, {name}_stride0, hop, room)"

    yield from (one_by_one(each.name) for each in operands if each.access is Access.STRIDED)
    if vectors := [each.name for each in operands if each.access is Access.VECTOR]:
        yield f"if room >= {config.width}:"
        yield from ("    " + as_vector.format(name, config.width) for name in vectors)
        yield "else:"
        yield from ("    " + one_by_one(name) for name in vectors)


@cache
def _element_movers(width: int, index: np.dtype) -> tuple[Any, Any]:
    """Numba compiles these once for all the kernels of a process."""

    @device_function
    def gather(values: Pointer, source: Pointer, stride: int, hop: int, room: int) -> None:
        for lane in unrolled(width):
            # Past the end, the first element is read again, which needs no branch.
            step = cast(index, lane * hop)
            values[lane] = source[cast(index, (step if step < room else 0) * stride)]

    @device_function
    def scatter(values: Pointer, target: Pointer, stride: int, hop: int, room: int) -> None:
        for lane in unrolled(width):
            if cast(index, lane * hop) < room:
                target[cast(index, lane * hop * stride)] = values[lane]

    return gather, scatter


VARIANTS = gpu_variants(lambda config, device: Kernel(fused, (config,)))
