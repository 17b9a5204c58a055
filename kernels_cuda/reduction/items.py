"""The kernel of the general reduction. `dualk.ops.reduction.planning.items` explains its table.

A thread loads a chunk of each input at once, runs the program on each element, folds the values by
a tree, and merges that into its total. The lanes that share an output then merge their totals.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.ops.reduction.planning.items import ItemJob, KernelConfig, gpu_variant
from dualk.ops.sizes import REGISTER_FILE
from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    Pointer,
    cast,
    device_function,
    group,
    int32,
    program_function,
    quotient,
    record,
    registers,
    thread,
    unrolled,
)
from kernels_cuda.reduction.states import State, finisher, lifter, merger
from kernels_cuda.reduction.steps import lane_merger

_JOB_SIZE = len(ItemJob._fields)
_MOST_REGISTERS = 80


def items(config: KernelConfig) -> Callable[..., None]:
    fold, threads, depth, arrays = config.fold, config.threads, config.depth, sum(config.are_arrays)
    value_type, integer, tagged, axis_size = fold.value, fold.integer, fold.tagged, arrays + 2
    columns, nodes = arrays + 1, 2 * depth - 1
    lift, merge, finish = lifter(fold), merger(fold), finisher(fold)
    merge_lanes, advance = lane_merger(fold, 1, threads), _advancer(integer, arrays)
    read_chunk, state_of = _chunk_reader(config.are_arrays, integer, depth), _state_maker(config)

    def kernel(
        inputs: Any,
        jobs: Pointer,
        owners: Pointer,
        job_size: int,
        kept_rank: int,
        neutral: Any,
        out: Pointer,
        values: Pointer,
        tags: Pointer,
    ) -> None:
        job = record(ItemJob, jobs + (owners[group(0)] * job_size if job_size else 0))
        kept = job + _JOB_SIZE + arrays
        run = kept + kept_rank * axis_size
        number, lanes = int32(group(0) - job.first_group), int32(job.lanes)
        part, spacing = quotient(number, int32(job.tiles)), int32(job.spacing)
        lane = int32(quotient(thread(), spacing) & lanes - 1)
        column = thread() & spacing - 1 if spacing > 1 else quotient(thread(), lanes)
        output = cast(integer, (number - part * job.tiles) * job.tile + column)
        is_busy = output < job.outputs

        # These hold an offset in each array, and then one in out or among the positions.
        row, here = registers(integer, columns), registers(integer, columns)
        strides = registers(integer, columns)
        for each in unrolled(columns):
            row[each] = (job + _JOB_SIZE)[each] if each < arrays else job.out
            strides[each] = run[1 + each]
        advance(row, kept, output if is_busy else cast(integer, 0))

        nothing, no_tag = lift(neutral, int32(0))
        total, total_tag = registers(value_type, 1), registers(integer, 1)
        total[0], total_tag[0] = nothing, no_tag
        found, found_tags = registers(value_type, nodes), registers(integer, nodes)
        length, steps_in_run = run[0], job.steps_in_run
        step = cast(integer, part * job.steps_in_part)
        end = min(cast(integer, step + job.steps_in_part), job.steps)
        while step < end and is_busy:
            for each in unrolled(columns):
                here[each] = row[each] if each < arrays else 0
            which_run = cast(integer, 0)
            if step >= steps_in_run:
                which_run = quotient(step, steps_in_run)
                advance(here, run + axis_size, which_run)
            at = cast(integer, (step - which_run * steps_in_run) * lanes * depth + lane)
            chunk = read_chunk(inputs, here, strides, at, lanes, length)
            for each in unrolled(depth):
                place = cast(integer, at + each * lanes)
                value, tag = state_of(
                    chunk[each], cast(integer, here[arrays] + place * strides[arrays])
                )
                found[each] = value if place < length else nothing
                found_tags[each] = tag if place < length else no_tag
            for node in unrolled(depth - 1):
                a, b = 2 * node, 2 * node + 1
                found[depth + node], found_tags[depth + node] = merge(
                    found[a], found_tags[a], found[b], found_tags[b]
                )
            root = nodes - 1
            total[0], total_tag[0] = merge(total[0], total_tag[0], found[root], found_tags[root])
            step = cast(integer, step + 1)

        merge_lanes(total, total_tag, lane, lanes, spacing)
        if lane == 0 and is_busy:
            if job.parts == 1:
                out[row[arrays]] = finish(total[0], total_tag[0], job.terms)
            else:
                slot = job.first_state + output * job.parts + part
                values[slot] = total[0]
                if tagged:
                    tags[slot] = total_tag[0]

    # The kernel's first parameter stands for an argument for each input.
    kernel.__annotations__["inputs"] = _inputs_type(len(config.are_arrays))
    return kernel


@cache
def _inputs_type(count: int) -> Any:
    return namedtuple("Inputs", [f"in{place}" for place in range(count)])


@cache
def _advancer(integer: np.dtype, arrays: int) -> Callable[[Pointer, Pointer, int], None]:
    """The function that moves offsets to a numbered place among some axes."""

    @device_function
    def advance(offsets: Pointer, axis: Pointer, number: int) -> None:
        while number > 0:
            beyond = quotient(number, axis[0]) if number >= axis[0] else cast(integer, 0)
            for each in unrolled(arrays + 1):
                offsets[each] += (number - beyond * axis[0]) * axis[1 + each]
            number, axis = beyond, axis + (arrays + 2)

    return advance


@cache
def _chunk_reader(are_arrays: tuple[bool, ...], integer: np.dtype, depth: int) -> Any:
    """The function that gives a tuple of the inputs' values for each of `depth` elements.

    They are all read before any is used, so that a thread waits for memory only once.
    """
    if depth == 1:
        read = _element_reader(are_arrays, integer)

        def read_one(inputs: Any, here: Any, strides: Any, at: int, lanes: int, length: int) -> Any:
            # Past the end, the first element is read again, which needs no branch.
            return (read(inputs, here, strides, at if at < length else cast(integer, 0)),)

        return device_function(read_one)
    read_half, half = _chunk_reader(are_arrays, integer, depth // 2), depth // 2

    def read_both(inputs: Any, here: Any, strides: Any, at: int, lanes: int, length: int) -> Any:
        first = read_half(inputs, here, strides, at, lanes, length)
        return first + read_half(
            inputs, here, strides, cast(integer, at + half * lanes), lanes, length
        )

    return device_function(read_both)


@cache
def _element_reader(are_arrays: tuple[bool, ...], integer: np.dtype) -> Any:
    """The function that gives a tuple of the inputs' values, built up one input at a time."""
    if not are_arrays:
        return device_function(lambda inputs, here, strides, at: ())
    read_earlier = _element_reader(are_arrays[:-1], integer)
    last, column = len(are_arrays) - 1, sum(are_arrays) - 1

    def with_scalar(inputs: Any, here: Pointer, strides: Pointer, at: int) -> Any:
        return read_earlier(inputs, here, strides, at) + (inputs[last],)  # noqa: RUF005

    def with_element(inputs: Any, here: Pointer, strides: Pointer, at: int) -> Any:
        element = inputs[last][cast(integer, here[column] + at * strides[column])]
        return read_earlier(inputs, here, strides, at) + (element,)  # noqa: RUF005

    return device_function(with_element if are_arrays[-1] else with_scalar)


def _state_maker(config: KernelConfig) -> Callable[[Any, int], State]:
    """The function that gives a state, from the inputs' values at a position."""
    if config.program is None:
        if config.fold.tagged:
            return device_function(lambda given, position: (given[0], given[1]))
        return device_function(lambda given, position: (given[0], position))
    lift, compute, element = (
        lifter(config.fold),
        program_function(config.program),
        config.fold.element,
    )
    return device_function(lambda given, position: lift(cast(element, compute(given)[0]), position))


def _kernel(config: KernelConfig, device: Any) -> Kernel:
    return Kernel(items, (config,), REGISTER_FILE // (_MOST_REGISTERS * config.threads))


VARIANTS = [gpu_variant(_kernel)]
