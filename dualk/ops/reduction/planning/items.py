"""Plans for the general reduction, of a program's values over many items, in one kernel.

Each item is a *job* with the three loops of `loops`, and a stride for each array along each axis.
In a *step*, each of an output's lanes takes `depth` elements of one run. A group does a *part* of
those steps for a *tile* of outputs. Jobs with several parts leave their states in scratch space,
and the same kernel, without the program, reduces those.

A job's row in the table is its record, where it starts in each array, and then its axes: first the
kept ones, then the run, then the outer ones. An axis has a length, each array's stride, and one
more stride: that of `out` for a kept axis, and that of the positions for the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import group_by
from dualk.arrays.layout import padded
from dualk.dispatch.plans import Argument, Null, Operand, Plan, Scalar, Variant
from dualk.expressions.program import Program
from dualk.ops.axes import simplify_items
from dualk.ops.reduction.items import ItemsProblem, input_names
from dualk.ops.reduction.planning.contract import CPU_VECTOR, Fold
from dualk.ops.reduction.planning.loops import SHORT_RUN
from dualk.ops.reduction.problem import POSITIONS
from dualk.ops.rules import for_cpus, only_if
from dualk.ops.sizes import WARP, ceil_div, ceil_log2, power_of_two_up_to
from dualk.runtime.device import Device

_THREADS = 128
_LOADS_IN_FLIGHT = 16
_LOCAL_BYTES_FOR_A_THREAD = 16
_MOST_STEPS = 16
"""In a part. They are added one after another, so this bounds the rounding error of a sum."""
_USUAL_STEPS = 8
_GROUPS_FOR_A_UNIT = {"cuda": 64, "opencl": 16}
"""More groups end more evenly, but their states may take a further launch, which OpenCL feels."""
_CPU_GROUP_ELEMENTS = 1 << 14


class ItemJob(NamedTuple):
    """The record of a job."""

    first_group: Any
    outputs: Any
    tile: Any
    """The outputs of one group."""
    tiles: Any
    lanes: Any
    """The threads that share an output; on a CPU, the elements of a vector that do."""
    spacing: Any
    """From one lane's thread to the next one's."""
    steps_in_run: Any
    steps: Any
    steps_in_part: Any
    parts: Any
    first_state: Any
    """Where its states go, output by output, if it has several parts."""
    out: Any
    terms: Any
    """What a mean divides by."""


class KernelConfig(NamedTuple):
    """The constants of the kernel."""

    fold: Fold
    program: Program | None
    """None if the inputs are states: their values and, if they have any, their tags."""
    dtypes: tuple[np.dtype, ...]
    are_arrays: tuple[bool, ...]
    """For each input; the others are scalars."""
    threads: int
    depth: int
    for_cpu: bool


KernelFor = Callable[[KernelConfig, Any], Any]
"""Gives a back end's kernel for a config, on a device."""


class _Loops(NamedTuple):
    """The loops of many jobs. Axes are listed by job, axis and column, innermost first."""

    kept: np.ndarray
    reduced: np.ndarray
    starts: np.ndarray
    """By job and array."""
    out: np.ndarray
    terms: np.ndarray

    def take(self, jobs: np.ndarray) -> _Loops:
        return _Loops(*(column[jobs] for column in self))


def gpu_variant(kernel_for: KernelFor) -> Variant:
    """The variant for any device."""
    return only_if(_is_general, Variant("items", partial(_plan, kernel_for, False)))


def cpu_variant(kernel_for: KernelFor) -> Variant:
    """The variant in which a group is one work-item, with vectors of CPU_VECTOR lanes."""
    return for_cpus(only_if(_is_general, Variant("cpu_items", partial(_plan, kernel_for, True))))


def for_one_array(variants: Sequence[Variant]) -> list[Variant]:
    """The variants, with the general reduction ruled out."""
    return [only_if(lambda problem: not _is_general(problem), each) for each in variants]


def _is_general(problem: object) -> bool:
    return isinstance(problem, ItemsProblem)


def _plan(kernel_for: KernelFor, for_cpu: bool, problem: ItemsProblem, device: Device) -> Plan:
    program, plan = problem.program, Plan(device)
    arrays = [each for each in problem.inputs if each is not None]
    reach = max(max(abs(edge).max() for edge in each.extents) for each in (*arrays, problem.out))
    fold = Fold.of(
        problem.op, problem.dtype, max(reach, problem.out.sizes.sum()), device.has_float64
    )
    most = min(_THREADS, device.max_threads, device.local_memory // _LOCAL_BYTES_FOR_A_THREAD)
    threads = 1 if for_cpu else 8 if device.kind == "simulator" else power_of_two_up_to(most)
    are_arrays = tuple(each is not None for each in problem.inputs)
    depth = min(max(power_of_two_up_to(max(_LOADS_IN_FLIGHT // max(len(arrays), 1), 1)), 2), 8)
    config = KernelConfig(fold, program, program.inputs, are_arrays, threads, depth, for_cpu)

    loops, buffers = _arrange(problem), [each.buffers for each in (*arrays, problem.out)]
    filled = np.flatnonzero(loops.kept[:, :, 0].all(axis=1))
    for members in group_by(*(each[filled] for each in buffers)):
        jobs = filled[members]
        *its, out_buffer = (int(each[jobs[0]]) for each in buffers)
        inputs: list[Argument] = [
            Operand(name, dtype, its.pop(0)) if is_array else Scalar(name, dtypes.passed_as(dtype))
            for name, dtype, is_array in zip(
                input_names(program), program.inputs, are_arrays, strict=True
            )
        ]
        out = Operand("out", fold.result, out_buffer)
        _add_launches(plan, kernel_for, config, loops.take(jobs), inputs, out)
    return plan


def _arrange(problem: ItemsProblem) -> _Loops:
    """Each item's axes, sorted as they lie in memory, and merged where they can be."""
    out, arrays = problem.out, [each for each in problem.inputs if each is not None]
    width = max(each.shapes.shape[1] for each in (*arrays, out))
    shapes, out_strides = padded(out.shapes, width, 1), padded(out.strides, width, 1)
    strides = [padded(each.strides * (each.shapes > 1), width, 0) for each in arrays]
    # This orders the axes. It is never negative, so none is flipped, and positions ascend.
    coarseness = np.abs([np.zeros_like(shapes), *strides]).max(axis=0)
    coarseness[coarseness == 0] = coarseness.max() + 1

    def merged(lengths: np.ndarray, last: np.ndarray) -> np.ndarray:
        _, axes, _ = simplify_items(lengths, np.stack([coarseness, *strides, last]))
        return np.delete(axes, 1, axis=2)

    lengths = np.where(out_strides == 0, shapes, 1)
    positions = np.ones_like(lengths)
    positions[:, :-1] = np.cumprod(lengths[:, :0:-1], axis=1)[:, ::-1]
    reduced = merged(lengths, positions * (problem.op in POSITIONS))
    # A short run gives way to a long outer axis.
    jobs, longest = np.arange(len(out)), reduced[:, :, 0].argmax(axis=1)
    longest *= (reduced[:, 0, 0] < SHORT_RUN // 4) & (reduced[jobs, longest, 0] >= SHORT_RUN)
    reduced[jobs, 0], reduced[jobs, longest] = reduced[jobs, longest], reduced[jobs, 0]
    starts = np.array([each.offsets for each in arrays], np.int64).reshape(-1, len(out)).T
    kept = merged(np.where(out_strides == 0, 1, shapes), out_strides)
    return _Loops(kept, reduced, starts, out.offsets, lengths.prod(axis=1))


def _add_launches(
    plan: Plan,
    kernel_for: KernelFor,
    config: KernelConfig,
    loops: _Loops,
    inputs: Sequence[Argument],
    out: Operand,
) -> None:
    """Add a launch for some jobs, and then those that reduce the states which it leaves."""
    fold, job = config.fold, _share(config, loops, plan.device)
    count, groups = len(job.parts), job.tiles * job.parts
    axes = np.concatenate([loops.kept, loops.reduced], axis=1).reshape(count, -1)
    rows = np.column_stack([*np.broadcast_arrays(*job), loops.starts, axes]).astype(fold.integer)
    owners: Argument = Null(np.dtype(np.int32))
    if count > 1:
        owners = plan.table(np.repeat(np.arange(count, dtype=np.int32), groups))
    is_split = job.parts > 1
    kinds = (fold.value, fold.integer)[: 1 + fold.tagged]
    states = int((job.outputs * job.parts)[is_split].sum())
    left = [plan.scratch(states, dtype) for dtype in kinds if states]
    plan.launch(
        kernel_for(config, plan.device),
        int(groups.sum()),
        config.threads,
        *inputs,
        plan.table(rows),
        owners,
        *map(np.int32, (rows.shape[1] * (count > 1), loops.kept.shape[1])),
        fold.neutral,
        out,
        *left,
        *map(Null, (fold.value, fold.integer)[len(left) :]),
    )
    if states:
        of_states = config._replace(program=None, dtypes=kinds, are_arrays=(True,) * len(kinds))
        parts, first = job.parts[is_split], job.first_state[is_split]
        later = _loops_of_states(loops.take(is_split), parts, first, len(kinds))
        _add_launches(plan, kernel_for, of_states._replace(depth=8), later, left, out)


def _loops_of_states(loops: _Loops, parts: np.ndarray, first: np.ndarray, arrays: int) -> _Loops:
    """The loops over the states that some jobs leave: one run of `parts` for each output."""
    lengths, ones = loops.kept[:, :, 0], np.ones_like(parts)
    strides = parts[:, None] * np.cumprod(lengths, axis=1) // lengths
    kept = np.stack([lengths, *[strides] * arrays, loops.kept[:, :, -1]], axis=2)
    run = np.column_stack([parts, *[ones] * arrays, 0 * ones])[:, None]
    return _Loops(kept, run, np.column_stack([first] * arrays), loops.out, loops.terms)


def _share(config: KernelConfig, loops: _Loops, device: Device) -> ItemJob:
    """The records of the jobs, which say how each is shared among threads and groups."""
    threads, depth = config.threads, config.depth
    outputs, length = loops.kept[:, :, 0].prod(axis=1), loops.reduced[:, 0, 0]
    runs = loops.reduced[:, 1:, 0].prod(axis=1)
    down, across = (np.abs(each[:, 0, 1:-1]).sum(axis=1) for each in (loops.reduced, loops.kept))
    is_across = (outputs > 1) & (across < down) & (across > 0)
    for_a_unit = _GROUPS_FOR_A_UNIT[device.backend] if device.kind == "gpu" else 4
    wanted = device.compute_units * for_a_unit
    if config.for_cpu:
        line = loops.kept[:, 0, 0]
        lanes = np.where((line > length) | (is_across & (line > 4)), 1, CPU_VECTOR)
        terms = np.minimum(loops.terms, _MOST_STEPS * depth * lanes) + 1
        tile = ceil_div(_CPU_GROUP_ELEMENTS, terms * CPU_VECTOR) * CPU_VECTOR
        spacing = np.ones_like(lanes)
    else:
        most = np.minimum(_power_of_two_from(ceil_div(length, depth)), threads)
        to_fill = wanted * threads // 4 // outputs.sum()
        enough = _power_of_two_from(
            np.maximum(ceil_div(length * runs, depth * _USUAL_STEPS), to_fill)
        )
        # Neighbouring threads must read whole sectors: lanes along a run, or else outputs.
        side_by_side = np.minimum(_power_of_two_from(outputs), min(WARP, threads))
        lanes = np.where(
            is_across, np.minimum(enough, threads // side_by_side), np.maximum(enough, WARP)
        )
        lanes = np.minimum(lanes, most)
        tile = threads // lanes
        spacing = np.where(is_across, tile, 1)
    tiles, steps_in_run = ceil_div(outputs, tile), ceil_div(length, lanes * depth)
    steps = steps_in_run * runs
    # A second launch pays if the steps are too many to add in order, or would leave units idle.
    usual = np.clip((tiles * steps).sum() // wanted, 2, _MOST_STEPS)
    is_whole = steps <= (_MOST_STEPS if config.for_cpu else max(usual, _USUAL_STEPS))
    parts = np.where(is_whole, 1, ceil_div(steps, _MOST_STEPS if config.for_cpu else usual))
    groups, states = tiles * parts, outputs * parts * (parts > 1)
    return ItemJob(
        first_group=np.cumsum(groups) - groups,
        outputs=outputs,
        tile=tile,
        tiles=tiles,
        lanes=lanes,
        spacing=spacing,
        steps_in_run=steps_in_run,
        steps=steps,
        steps_in_part=ceil_div(steps, parts),
        parts=parts,
        first_state=np.cumsum(states) - states,
        out=loops.out,
        terms=loops.terms,
    )


def _power_of_two_from(counts: np.ndarray) -> np.ndarray:
    return np.asarray(1 << ceil_log2(counts))
