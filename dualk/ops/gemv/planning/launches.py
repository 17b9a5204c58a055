"""The launches of a multi_gemv problem, for any way of scheduling its sums.

Each round has a launch for each combination of buffers and kernel config. A round that leaves
partial sums is followed by one that adds them up, until none are left.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import group_by
from dualk.dispatch.plans import Argument, Null, Operand, Plan, Scalar, Scratch
from dualk.ops.gemv.planning.products import tabulate_problem
from dualk.ops.gemv.planning.sparse import SparseKernels, launch_sparse
from dualk.ops.gemv.planning.sums import Sums, bundle, divert
from dualk.ops.gemv.planning.tasks import Tasks, pack
from dualk.ops.gemv.problem import COEFFICIENTS, Problem
from dualk.runtime.device import Device

UNIFORM = 2**62
"""The stride of a coefficient that is passed by value, and so is not read from memory."""


class KernelConfig(NamedTuple):
    """The constants of a multi_gemv kernel."""

    factor: np.dtype
    """The elements of A and x."""
    output: np.dtype
    index_type: np.dtype
    """The integers of the records."""
    batch: int
    """How many columns of a minibatch a thread takes as one vector; 0 without a minibatch."""


class Scheduler(Protocol):
    """A way to share sums among the threads of one kind of device."""

    @property
    def threads(self) -> int: ...

    def step_width(self, rows: np.ndarray, batch: np.ndarray, down: np.ndarray) -> np.ndarray:
        """The most columns that one team takes in a step."""

    def batch_widths(self, sums: Sums) -> np.ndarray:
        """For each sum, the `batch` of the config that it needs."""

    def schedule(self, sums: Sums, config: KernelConfig) -> tuple[Tasks, Any]:
        """The tasks, and the tiles as a NamedTuple of columns that has a `first_task`."""


def plan_launches(
    problem: Problem,
    device: Device,
    scheduler: Scheduler,
    kernel: Callable[[KernelConfig, Any], Any],
    sparse_kernels: SparseKernels,
) -> Plan:
    """The plan. `kernel` gives the back end's kernel for a config and the scheduler's tiles."""
    plan = Plan(device)
    dtype, accumulator = problem.dtype, dtypes.accumulator(problem.dtype)
    outputs, products = tabulate_problem(problem)
    reach = _reach(problem)
    gathered: Scratch | None = None
    while len(products.output):
        factor = dtype if gathered is None else accumulator
        sums = bundle(outputs, products, scheduler.step_width)
        sums, products, room = divert(sums, outputs, always=problem.aliased and gathered is None)
        partials = plan.scratch(room, accumulator) if room else None
        index = dtypes.index_type(max(reach, plan.scratch_bytes))
        if (is_sparse := sums.products.a_buffer[sums.first] < 0).any():
            chosen = sums.take(np.flatnonzero(is_sparse))
            launch_sparse(plan, problem, chosen, sparse_kernels, partials, _coefficients(problem))
            if is_sparse.all():
                gathered = partials
                continue
            sums = sums.take(np.flatnonzero(~is_sparse))
        keys = (
            sums.products.a_buffer[sums.first],
            sums.products.x_buffer[sums.first],
            sums.targets.y_buffer,
            sums.targets.y_in_buffer,
            scheduler.batch_widths(sums),
        )
        for members in group_by(*keys):
            a_buffer, x_buffer, y_buffer, y_in_buffer, batch = (
                int(key[members[0]]) for key in keys
            )
            config, chosen = KernelConfig(factor, dtype, index, batch), sums.take(members)
            tasks, tiles = scheduler.schedule(chosen, config)
            factors: list[Argument] = [Operand("A", dtype, a_buffer), Operand("x", dtype, x_buffer)]
            plan.launch(
                kernel(config, tiles),
                len(tiles.first_task),
                scheduler.threads,
                plan.table(pack(tiles, tasks, chosen, batch > 0, index)),
                *(factors if gathered is None else [gathered, plan.table(np.ones(1, factor))]),
                Operand("y", dtype, y_buffer),
                Operand("y_in", dtype, y_in_buffer),
                partials or Null(accumulator),
                *_coefficients(problem),
            )
        gathered = partials
    return plan


def _reach(problem: Problem) -> int:
    """A bound on every offset, stride and length that a kernel meets."""
    layouts = problem.A, problem.x, problem.y, problem.y_in
    spans = (
        layout.extents[1].max(initial=0) - layout.extents[0].min(initial=0) for layout in layouts
    )
    return int(max(*spans, *(layout.shapes.max(initial=0) for layout in layouts)))


def _coefficients(problem: Problem) -> list[Argument]:
    """The arguments for alpha, beta and gamma: each a value, or else a pointer and a stride."""
    dtype, accumulator = problem.dtype, dtypes.accumulator(problem.dtype)
    arguments: list[Argument] = []
    for name, stride in zip(COEFFICIENTS, problem.coefficient_strides, strict=True):
        if stride is None:
            arguments += [Scalar(name, accumulator), Null(dtype), np.int64(UNIFORM)]
        else:
            arguments += [accumulator.type(0), Operand(name, dtype), np.int64(stride)]
    return arguments
