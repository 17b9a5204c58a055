"""Each primitive does on the GPU what its simulated version does."""

from typing import NamedTuple

import numpy as np
import pytest

import dualk
from dualk.dispatch.plans import Operand, Plan

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

from kernels_cuda.compiler import Kernel
from kernels_cuda.primitives import (
    barrier,
    cast,
    group,
    groups,
    inline,
    int32,
    load,
    load_unless,
    pinned,
    quotient,
    record,
    registers,
    shared,
    shuffle_xor,
    store,
    straight_line,
    thread,
    unrolled,
)

THREADS, WIDTH = 64, 4


def run(plan, arrays):
    plan.load()
    plan.device.submit(plan.bind(plan.values_for(arrays), None))


@inline
def neighbour(value):
    return shuffle_xor(value, 1)


def shuffle_and_reverse(dtype):
    room = THREADS * WIDTH

    def kernel(source, target):
        first = int32((group(0) * THREADS + thread()) * WIDTH)
        mine, common = registers(dtype, WIDTH), shared(dtype, room)
        load(mine, source + first, WIDTH)
        for index in unrolled(WIDTH):
            mine[index] = neighbour(mine[index]) + cast(dtype, quotient(groups(0), 2))
        store(common + thread() * WIDTH, mine, WIDTH)
        barrier()
        load(mine, common + (THREADS - 1 - thread()) * WIDTH, WIDTH)
        store(target + first, mine, WIDTH)

    return kernel


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["f2", "f4", "f8", "i4"])], ids=str)
def test_primitives(cuda, dtype):
    values = np.arange(2 * THREADS * WIDTH, dtype=dtype).reshape(2, THREADS // 2, 2, WIDTH)
    arrays = {
        "x": dualk.asarray(values, device=cuda),
        "y": dualk.zeros(values.shape, dtype, device=cuda),
    }
    plan = Plan(cuda)
    operands = Operand("x", dtype), Operand("y", dtype)
    plan.launch(Kernel(shuffle_and_reverse, (dtype,)), 2, THREADS, *operands)
    run(plan, arrays)
    np.testing.assert_array_equal(arrays["y"].numpy(), values[:, ::-1] + 1)


class Sizes(NamedTuple):
    first: int
    gap: int


def gather_and_mix(dtype):
    # (a, b) becomes (a + 2b, -(b + a/2))
    mix = straight_line(steps=[(0, 2.0, 1), (1, 0.5, 0)], results=[(2, 1.0), (3, -1.0)])

    def kernel(source, target, sizes: Sizes):
        pair = registers(dtype, 2)
        for side in unrolled(2):
            index = pinned(thread() + side * sizes.gap)
            pair[side] = load_unless(thread() & 1 << side, pinned(source + sizes.first), index)
        mix(pair)
        store(target + 2 * thread(), pair, 2)

    return kernel


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["f2", "f4", "f8"])], ids=str)
def test_guarded_loads_straight_lines_and_records(cuda, dtype):
    arrays = {
        "x": dualk.asarray(np.arange(0, 80, 10, dtype), device=cuda),
        "y": dualk.zeros((4, 2), dtype, device=cuda),
    }
    plan, kernel = Plan(cuda), Kernel(gather_and_mix, (dtype,))
    plan.launch(kernel, 1, 4, Operand("x", dtype), Operand("y", dtype), *np.int32([1, 3]))
    run(plan, arrays)
    np.testing.assert_array_equal(arrays["y"].numpy(), [[90, -45], [100, -50], [30, -15], [0, 0]])


class Span(NamedTuple):
    start: int
    elements: int


def read_spans(dtype):
    def kernel(table, target):
        in_memory = record(Span, table + 2 * thread())
        in_registers = record(Span, registers(dtype, 2))
        load(in_registers, in_memory + 2, 2)
        target[thread()] = in_memory.start * in_registers.elements

    return kernel


def test_records_have_named_fields(cuda):
    dtype, plan = np.dtype(np.int32), Plan(cuda)
    y = dualk.zeros(2, dtype, device=cuda)
    table = plan.records(Span(start=[2, 3, 5], elements=[7, 11, 13]), dtype)
    plan.launch(Kernel(read_spans, (dtype,)), 1, 2, table, Operand("y", dtype))
    run(plan, {"y": y})
    np.testing.assert_array_equal(y.numpy(), [2 * 11, 3 * 13])
