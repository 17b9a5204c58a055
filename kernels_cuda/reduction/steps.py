"""What the kernels of reduce have in common: finding their work, and handing in their states."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.ops.reduction.planning.contract import Axis, Fold, Job
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    group,
    int32,
    quotient,
    record,
    registers,
    shared,
    thread,
    unrolled,
)
from kernels_cuda.reduction.states import State, finisher, lifter, merger

JOB_SIZE, AXIS_SIZE = len(Job._fields), len(Axis._fields)


@cache
def locator(integer: np.dtype) -> Callable[[Pointer, int], tuple[int, int, int]]:
    """The function that gives the offsets in x, out and the tag of a numbered place."""

    @device_function
    def advance(x: int, out: int, tag: int, axis: Any, steps: int) -> tuple[int, int, int]:
        return (
            cast(integer, x + steps * axis.x),
            cast(integer, out + steps * axis.out),
            cast(integer, tag + steps * axis.tag),
        )

    @device_function
    def locate(axes: Pointer, number: int) -> tuple[int, int, int]:
        axis = record(Axis, axes)
        x = out = tag = cast(integer, 0)
        while number >= axis.length:
            beyond = quotient(number, axis.length)
            x, out, tag = advance(x, out, tag, axis, number - beyond * axis.length)
            number, axis = beyond, record(Axis, axis + AXIS_SIZE)
        return advance(x, out, tag, axis, number)

    return locate


@cache
def part_finder(integer: np.dtype) -> Callable[[Any], tuple[int, ...]]:
    """The function that gives a group's part, first output, range of runs, and piece."""

    @device_function
    def find_part(job: Any) -> tuple[int, ...]:
        part = block = int32(0)
        if group(0) >= job.tiles:
            part = quotient(group(0), int32(job.tiles))
            block = quotient(part, int32(job.pieces))
        first_output = cast(integer, (group(0) - part * job.tiles) * job.tile)
        first_run = cast(integer, block * job.runs_in_part)
        end_run = min(cast(integer, first_run + job.runs_in_part), job.runs)
        start = cast(integer, (part - block * job.pieces) * job.piece)
        length = int32(min(job.piece, cast(integer, job.length - start)))
        return part, first_output, first_run, end_run, start, length

    return find_part


@cache
def chunk_folder(fold: Fold, count: int, spacing: int) -> Callable[[Pointer], State]:
    """The function that folds `count` registers into a state, by a tree. Positions start at 0."""
    value_type, integer, nodes = fold.value, fold.integer, 2 * count - 1
    lift, merge = lifter(fold), merger(fold, in_order=True)

    @device_function
    def fold_chunk(elements: Pointer) -> State:
        values, tags = registers(value_type, nodes), registers(integer, nodes)
        for leaf in unrolled(count):
            values[leaf], tags[leaf] = lift(elements[leaf * spacing], int32(leaf))
        for node in unrolled(count - 1):
            a, b = 2 * node, 2 * node + 1
            values[count + node], tags[count + node] = merge(values[a], tags[a], values[b], tags[b])
        return values[nodes - 1], tags[nodes - 1]

    return fold_chunk


@cache
def lane_merger(fold: Fold, width: int, threads: int) -> Callable[..., None]:
    """The function that merges all lanes' `width` states into lane 0. They lie `spacing` apart."""
    value_type, integer, tagged, merge = fold.value, fold.integer, fold.tagged, merger(fold)
    slots = width * threads

    @device_function
    def merge_lanes(values: Pointer, tags: Pointer, lane: int, lanes: int, spacing: int) -> None:
        shared_values, shared_tags = shared(value_type, slots), shared(integer, slots)
        span = int32(1)
        while span < lanes:
            # A lane hands in its states only once, so one barrier a round is enough.
            role = int32(lane & (2 * span - 1))
            if role == span:
                for each in unrolled(width):
                    shared_values[each * threads + thread()] = values[each]
                    if tagged:
                        shared_tags[each * threads + thread()] = tags[each]
            barrier()
            if role == 0 and int32(lane + span) < lanes:
                for each in unrolled(width):
                    slot = int32(each * threads + thread() + span * spacing)
                    tag = shared_tags[slot] if tagged else tags[each]
                    values[each], tags[each] = merge(
                        values[each], tags[each], shared_values[slot], tag
                    )
            span = int32(2 * span)

    return merge_lanes


@cache
def emitter(fold: Fold) -> Callable[..., None]:
    """The function that finishes a state into `out`, or stores it for the next launch."""
    finish, tagged, integer = finisher(fold), fold.tagged, fold.integer
    locate = locator(integer)

    @device_function
    def emit(job: Any, targets: Any, part: int, output: int, value: Any, tag: Any) -> None:
        out, values, tags = targets
        _, offset, deferred_position = locate(job + JOB_SIZE, output)
        if job.is_last:
            out[offset] = finish(value, tag, job.terms)
        else:
            slot = cast(integer, part * job.outputs + output)
            values[slot] = value
            if tagged:
                tags[slot] = tag + deferred_position

    return emit
