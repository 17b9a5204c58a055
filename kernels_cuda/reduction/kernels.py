"""The kernels of reduce.

A thread loads a chunk of elements at once, folds it into one state by a tree, and merges that into
its total. The lanes that share an output then merge their totals. The kernels differ in how threads
lie across memory. `dualk.ops.reduction.planning.contract` explains the words.
"""

from collections.abc import Callable
from typing import Any

from dualk.arrays.dtypes import accumulator
from dualk.ops.reduction.planning.contract import Axis, Fold, Job, Loads
from dualk.ops.reduction.problem import POSITIONS
from dualk.ops.sizes import WARP
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    group,
    int32,
    load_or,
    pinned,
    quotient,
    record,
    registers,
    shared,
    shuffle_xor,
    thread,
    times_inverse,
    unrolled,
)
from kernels_cuda.reduction.states import finisher, lifter, merger
from kernels_cuda.reduction.steps import (
    AXIS_SIZE,
    JOB_SIZE,
    chunk_folder,
    emitter,
    lane_merger,
    locator,
    part_finder,
)


def rows(fold: Fold, loads: Loads, threads: int) -> Callable[..., None]:
    """The kernel for dense runs, which lanes read as aligned vectors, and the edges one by one."""
    depth, width, chunk = loads.depth, loads.width, loads.depth * loads.width
    element_type, value_type, integer = fold.element, fold.value, fold.integer
    lift, merge, fold_chunk = lifter(fold), merger(fold), chunk_folder(fold, chunk, 1)
    merge_lanes, emit = lane_merger(fold, 1, threads), emitter(fold)
    find_part, locate = part_finder(integer), locator(integer)
    has_positions = fold.op in POSITIONS

    def kernel(
        x: Pointer, table: Pointer, neutral: Any, out: Pointer, values: Pointer, tags: Pointer
    ) -> None:
        job = record(Job, table)
        part, first_output, run, end_run, start, length = find_part(job)
        lanes = int32(job.lanes)
        lane = int32(thread() & lanes - 1)
        output = cast(integer, first_output + quotient(thread(), lanes))
        is_busy = output < job.outputs
        total, total_tag = registers(value_type, 1), registers(integer, 1)
        total[0], total_tag[0] = lift(neutral, int32(0))
        elements = registers(element_type, chunk)
        outer = job + JOB_SIZE + job.kept_rank * AXIS_SIZE
        row, _, _ = locate(job + JOB_SIZE, output if is_busy else first_output)
        while run < end_run and is_busy:
            offset, _, first_position = locate(outer, run)
            offset = cast(integer, offset + row + start)
            head = min(int32(-(job.misalignment + offset) & width - 1), length)
            body = int32(length - head & -width)
            # A lane asks for its first element of the edges now, so as to wait only once.
            edge = int32(lane if lane < head else lane + body)
            on_edge = x[offset + edge] if edge < length else neutral
            value, tag = lift(neutral, int32(0))
            at = int32(lane * width)
            while at < body:
                for each in unrolled(depth):
                    vector = int32(at + each * lanes * width)
                    source = x + cast(integer, offset + head + vector)
                    load_or(elements + each * width, source, width, vector < body, neutral)
                found, found_tag = fold_chunk(elements)
                if has_positions:
                    index = (found_tag & -width) * lanes + (found_tag & width - 1)
                    found_tag = cast(integer, head + at + index)
                value, tag = merge(value, tag, found, found_tag)
                at = int32(at + lanes * chunk)
            while edge < length:
                found, found_tag = lift(on_edge, edge)
                value, tag = merge(value, tag, found, found_tag)
                edge = int32(edge + lanes + (body if edge < head <= edge + lanes else 0))
                on_edge = x[offset + edge] if edge < length else neutral
            if has_positions:
                tag = cast(integer, first_position + (start + tag) * job.tag_stride)
            total[0], total_tag[0] = merge(total[0], total_tag[0], value, tag)
            run = cast(integer, run + 1)
        merge_lanes(total, total_tag, lane, lanes, int32(1))
        if lane == 0 and is_busy:
            emit(job, (out, values, tags), part, output, total[0], total_tag[0])

    return kernel


def columns(fold: Fold, loads: Loads, threads: int) -> Callable[..., None]:
    """The kernel for runs of any stride, in which neighbouring threads take neighbouring outputs.

    A thread has `width` outputs: a vector of them, or else ones that lie a row of threads apart.
    """
    depth, width, as_vector = loads
    chunk, streams = depth * width, 1 if as_vector else width
    element_type, value_type, integer = fold.element, fold.value, fold.integer
    lift, merge, fold_chunk = lifter(fold), merger(fold), chunk_folder(fold, depth, width)
    merge_lanes, emit = lane_merger(fold, width, threads), emitter(fold)
    find_part, locate = part_finder(integer), locator(integer)
    has_positions, per_load = fold.op in POSITIONS, width // streams

    def kernel(
        x: Pointer, table: Pointer, neutral: Any, out: Pointer, values: Pointer, tags: Pointer
    ) -> None:
        job = record(Job, table)
        part, first_output, run, end_run, start, length = find_part(job)
        lanes, across = int32(job.lanes), quotient(int32(job.tile), width)
        lane = quotient(thread(), across)
        output = cast(integer, first_output + (thread() - lane * across) * per_load)
        spacing = 1 if as_vector else across
        totals, total_tags = registers(value_type, width), registers(integer, width)
        tops = registers(integer, streams)
        for column in unrolled(width):
            totals[column], total_tags[column] = lift(neutral, int32(0))
        for column in unrolled(streams):
            number = cast(integer, output + column * spacing)
            # A thread that has fewer outputs than it could reads its first one again.
            tops[column] = tops[0] if column else 0
            if number < job.outputs:
                tops[column], _, _ = locate(job + JOB_SIZE, number)
        elements = registers(element_type, chunk)
        outer = job + JOB_SIZE + job.kept_rank * AXIS_SIZE
        stride, tag_stride = job.stride, job.tag_stride
        my_length = quotient(int32(length + max(lanes - 1 - lane, 0)), lanes)
        while run < end_run and lane < lanes and output < job.outputs:
            offset, _, first_position = locate(outer, run)
            offset, at, left = cast(integer, offset + (start + lane) * stride), lane, my_length
            while left > 0:
                for each in unrolled(depth):
                    for column in unrolled(streams):
                        source = x + cast(integer, tops[column] + offset)
                        if as_vector:
                            load_or(elements + each * width, source, width, each < left, neutral)
                        else:
                            elements[each * width + column] = source[0] if each < left else neutral
                    offset = cast(integer, offset + lanes * stride)
                for column in unrolled(width):
                    found, tag = fold_chunk(elements + column)
                    if has_positions:
                        position = first_position + (start + at + tag * lanes) * tag_stride
                        tag = cast(integer, position)
                    totals[column], total_tags[column] = merge(
                        totals[column], total_tags[column], found, tag
                    )
                at, left = int32(at + lanes * depth), int32(left - depth)
            run = cast(integer, run + 1)
        merge_lanes(totals, total_tags, lane, lanes, across)
        for column in unrolled(width):
            number = cast(integer, output + column * spacing)
            if lane == 0 and number < job.outputs:
                emit(job, (out, values, tags), part, number, totals[column], total_tags[column])

    return kernel


def packed(fold: Fold, loads: Loads, threads: int) -> Callable[..., None]:
    """The kernel for short, adjacent slabs: a group stages them, and a thread reduces each run."""
    (depth, width, as_vector), element_type = loads, accumulator(fold.element)
    chunk, integer = depth * width, fold.integer
    room = threads * chunk + threads * chunk // 32
    lift, merge, finish = lifter(fold), merger(fold, in_order=True), finisher(fold)

    def kernel(
        x: Pointer, table: Pointer, neutral: Any, out: Pointer, values: Pointer, tags: Pointer
    ) -> None:
        job = record(Job, table)
        first, length, inner = group(0) * job.tile, int32(job.length), int32(job.stride)
        count, slab = int32(min(job.tile, job.outputs - first)), int32(length * inner)
        # A gap after every 32 elements spreads slabs over the banks, unless it makes them 32 long.
        gaps = pinned(0 if slab % 32 == 31 else -1)
        staged, elements = shared(element_type, room), registers(element_type, chunk)
        x, size = x + first * length, int32(count * length)
        for each in unrolled(depth):
            at = int32((each * threads + thread()) * width)
            if as_vector:
                load_or(elements + each * width, x + at, width, at + width <= size, neutral)
            else:
                elements[each] = x[at] if at < size else neutral
        for each in unrolled(depth):
            at = int32((each * threads + thread()) * width)
            own = staged + int32(at + (int32(at >> 5) & gaps))
            for lane in unrolled(width):
                own[lane] = elements[each * width + lane]
            if as_vector and at < size < at + width:
                for lane in range(size - at):
                    own[lane] = x[at + lane]
        barrier()
        inner_step = record(Axis, job + JOB_SIZE).out
        slab_step = record(Axis, job + JOB_SIZE + (job.kept_rank - 1) * AXIS_SIZE).out
        out += group(0) * quotient(int32(job.tile), inner) * slab_step
        output, terms = thread(), job.terms
        inverse = int32(quotient(int32(2**31 - 1), int32(max(inner, 2))) + 1)
        while output < count:
            row = output if inner == 1 else times_inverse(output, inverse)
            within = int32(output - row * inner)
            at = int32(row * slab + within)
            value, tag = lift(staged[int32(at + (int32(at >> 5) & gaps))], int32(0))
            index = int32(1)
            while index < length:
                at = int32(at + inner)
                found, found_tag = lift(staged[int32(at + (int32(at >> 5) & gaps))], index)
                value, tag = merge(value, tag, found, found_tag)
                index = int32(index + 1)
            out[cast(integer, row * slab_step + within * inner_step)] = finish(value, tag, terms)
            output = int32(output + threads)

    return kernel


def direct(fold: Fold, loads: Loads, threads: int) -> Callable[..., None]:
    """The kernel for small problems: a group reads one run in one step, and waits for no table."""
    depth, warps = loads.depth, threads // WARP
    element_type, value_type, integer = fold.element, fold.value, fold.integer
    merge, fold_chunk, finish = merger(fold), chunk_folder(fold, depth, 1), finisher(fold)
    has_positions, tagged = fold.op in POSITIONS, fold.tagged

    def kernel(
        x: Pointer, out: Pointer, neutral: Any, length: int, stride: int, pitch: int, spacing: int
    ) -> None:
        elements = registers(element_type, depth)
        values, tags = shared(value_type, warps), shared(integer, warps)
        for each in unrolled(depth):
            at = each * threads + thread()
            elements[each] = x[group(0) * pitch + at * stride] if at < length else neutral
        value, tag = fold_chunk(elements)
        if has_positions:
            tag = cast(integer, tag * threads + thread())
        for bit in unrolled(5):
            other_tag = shuffle_xor(tag, 1 << bit) if tagged else tag
            value, tag = merge(value, tag, shuffle_xor(value, 1 << bit), other_tag)
        if thread() & WARP - 1 == 0:
            values[quotient(thread(), WARP)], tags[quotient(thread(), WARP)] = value, tag
        barrier()
        if thread() == 0:
            for warp in unrolled(warps - 1):
                value, tag = merge(value, tag, values[warp + 1], tags[warp + 1])
            out[group(0) * spacing] = finish(value, tag, length)

    return kernel


def merge(fold: Fold, loads: Loads, threads: int) -> Callable[..., None]:
    """The kernel that merges the states of an earlier launch, whose outputs lie `spacing` apart."""
    depth, value_type, integer, tagged = loads.depth, fold.value, fold.integer, fold.tagged
    lift, merge_two = lifter(fold), merger(fold)
    merge_lanes, emit = lane_merger(fold, 1, threads), emitter(fold)
    find_part = part_finder(integer)

    def kernel(
        given: Pointer,
        given_tags: Pointer,
        spacing: int,
        table: Pointer,
        neutral: Any,
        out: Pointer,
        values: Pointer,
        tags: Pointer,
    ) -> None:
        job = record(Job, table)
        part, first_output, _, _, start, length = find_part(job)
        lanes, across = int32(job.lanes), int32(job.tile)
        lane = quotient(thread(), across)
        output = cast(integer, first_output + thread() - lane * across)
        is_busy = lane < lanes and output < job.outputs
        nothing, no_tag = lift(neutral, int32(0))
        total, total_tag = registers(value_type, 1), registers(integer, 1)
        found, found_tags = registers(value_type, depth), registers(integer, depth)
        total[0], total_tag[0] = nothing, no_tag
        at, stride = lane, job.stride
        while at < length and is_busy:
            for each in unrolled(depth):
                found[each], found_tags[each] = nothing, no_tag
                if int32(at + each * lanes) < length:
                    slot = cast(integer, output * spacing + (start + at + each * lanes) * stride)
                    found[each] = given[slot]
                    if tagged:
                        found_tags[each] = given_tags[slot]
            value, tag = nothing, no_tag
            for each in unrolled(depth):
                value, tag = merge_two(value, tag, found[each], found_tags[each])
            total[0], total_tag[0] = merge_two(total[0], total_tag[0], value, tag)
            at = int32(at + lanes * depth)
        merge_lanes(total, total_tag, lane, lanes, across)
        if lane == 0 and is_busy:
            emit(job, (out, values, tags), part, output, total[0], total_tag[0])

    return kernel
