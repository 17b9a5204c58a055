"""The variants of the convolutions, made from a back end's list of methods.

A method computes one correlation. The forward pass is one of those, and the backward pass up to
three, each of which may go to a different method.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.layout import ArrayLayout, axis_order, dense_strides
from dualk.dispatch.plans import Operand, Plan, Scratch, Variant
from dualk.ops.convolution import conv2d, conv2d_backward
from dualk.ops.convolution.planning.correlation import Correlation, forward, gradients
from dualk.ops.convolution.planning.records import Field, reordered
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

MakeKernel = Callable[..., Any]
"""A back end's function that gives one of its kernels for some constants.

Both back ends' take the same ones, though CUDA's read the types of pointers from the launch.
"""
THREADS = 128
"""The size of a thread group, in the kernels that have no tile to set it."""


class Method(NamedTuple):
    """One way to compute a correlation, in any direction that it supports."""

    name: str
    add: Callable[[Plan, Correlation], None]
    """Adds the launches to a plan. Its scratch space is its own only until they end."""
    supports: Callable[[Correlation, Device], bool] = lambda correlation, device: True
    prefers: Callable[[Correlation, Device], bool] = lambda correlation, device: True
    """A convolution's default is the first method that both supports and prefers it."""
    matmul_cost: Callable[[Correlation, Device], float] = lambda correlation, device: math.inf
    """The time of a matmul that it supports, in `gemm`'s model. The least makes the default."""


class SlopeAxis(NamedTuple):
    """An axis of the upstream gradient, with the strides of the slope kernel's two inputs."""

    length: Field
    grad_y: Field
    y: Field


def forward_variants(methods: Sequence[Method]) -> list[Variant]:
    """The variants of conv2d and of conv2d_transpose: one for each method."""

    def plan_with(method: Method, problem: conv2d.Problem, device: Device) -> Plan:
        plan = Plan(device)
        method.add(plan, forward(problem, device.max_allocation))
        return plan

    def ask(rule: Callable[..., bool], problem: conv2d.Problem, device: Device) -> bool:
        return rule(forward(problem, device.max_allocation), device)

    return [
        Variant(m.name, partial(plan_with, m), partial(ask, m.supports), partial(ask, m.prefers))
        for m in methods
    ]


def backward_variants(methods: Sequence[Method], slope_kernel: MakeKernel) -> list[Variant]:
    """The variants of conv2d_backward: one for each method, and "mixed".

    A method's variant uses it for every gradient that it supports, and the default for the rest.
    "mixed" gives each gradient its default, where those differ. Its settings name other methods.
    """

    def choice(correlation: Correlation, device: Device, name: str | None = None) -> Method:
        named = (m for m in methods if m.name == name and m.supports(correlation, device))
        able = (method for method in methods if method.supports(correlation, device))
        return next(named, None) or next(m for m in able if m.prefers(correlation, device))

    def plan_with(problem: conv2d_backward.Problem, device: Device, **named: str) -> Plan:
        plan = Plan(device)
        is_sloped = problem.activation is not None and problem.grad_y.size
        sloped = _add_slope(plan, problem, slope_kernel) if is_sloped else None
        taken, strands = plan.scratch_bytes, []
        for job in _wanted(problem, device, sloped):
            plan.scratch_bytes, first = taken, len(plan.launches)
            choice(job, device, named.get(job.direction)).add(plan, job)
            strands.append(_Strand(job, range(first, len(plan.launches)), plan.scratch_bytes))
        _share_out_scratch(plan, strands, taken)
        return plan

    def defaults(problem: conv2d_backward.Problem, device: Device) -> set[str]:
        return {choice(correlation, device).name for correlation in _wanted(problem, device)}

    def is_mixed(problem: conv2d_backward.Problem, device: Device) -> bool:
        return len(defaults(problem, device)) > 1

    def settings(problem: conv2d_backward.Problem, device: Device) -> dict[str, list[str]]:
        """Each gradient's methods. For a lone gradient, the methods' own variants are those."""
        found = {}
        for each in _wanted(problem, device):
            able = (method.name for method in methods if method.supports(each, device))
            found[each.direction] = [*dict.fromkeys([choice(each, device).name, *able])]
        return found if len(found) > 1 else {}

    def variant_of(method: Method) -> Variant:
        return Variant(
            method.name,
            partial(plan_with, x=method.name, w=method.name, bias=method.name),
            lambda problem, device: any(
                method.supports(c, device) for c in _wanted(problem, device)
            ),
            lambda problem, device: defaults(problem, device) == {method.name},
        )

    mixed = [Variant("mixed", plan_with, is_mixed, settings=settings)] if len(methods) > 1 else []
    return [*mixed, *map(variant_of, methods)]


class _Strand(NamedTuple):
    """The launches of one gradient, and where their scratch space ends."""

    job: Correlation
    launches: range
    scratch_end: int


def _share_out_scratch(plan: Plan, strands: Sequence[_Strand], taken: int) -> None:
    """Give each gradient scratch space of its own, so that they can run at once.

    They all start after the bytes that are `taken`. Without room, they stay so and take turns.
    """
    sizes = [each.scratch_end - taken for each in strands]
    *shifts, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    if total > max(each.job.scratch_allowance for each in strands):
        plan.scratch_bytes = taken + max(sizes)
        return
    plan.scratch_bytes = taken + shifts[-1] + sizes[-1]
    for (job, launches, _), shift in zip(strands, shifts, strict=True):
        for number in launches:
            arguments = tuple(
                each._replace(offset=each.offset + shift)
                if isinstance(each, Scratch) and each.offset >= taken
                else each
                for each in plan.launches[number].arguments
            )
            moved = plan.launches[number]._replace(arguments=arguments, strand=job.direction)
            plan.launches[number] = moved


def _wanted(
    problem: conv2d_backward.Problem, device: Device, sloped: Scratch | None = None
) -> list[Correlation]:
    """The correlations of the wanted gradients. `sloped` is what `_add_slope` returned.

    They have the layouts of the plan even without it, so that the rules give the same answers.
    """
    view, taken = problem.grad_y, 0
    if problem.activation is not None:
        view = _slope_view(problem)
        taken = view.size * view.dtype.itemsize + ALIGNMENT
    found = gradients(problem, sloped or Operand("grad_y", view.dtype), view, device.max_allocation)
    return [each._replace(scratch_taken=taken) for each in found]


def _slope_view(problem: conv2d_backward.Problem) -> ArrayLayout:
    """The layout of the upstream gradient after `_add_slope`: dense, and in `y`'s order."""
    y = problem.y
    assert y is not None
    return y._replace(strides=dense_strides(y.shape, axis_order(y.strides)), misalignment=0)


def _add_slope(plan: Plan, problem: conv2d_backward.Problem, make_kernel: MakeKernel) -> Scratch:
    """Add the launch that puts `grad_y` times the activation's slope in scratch space."""
    grad_y, y = problem.grad_y, problem.y
    assert y is not None
    order = axis_order(y.strides)[::-1]
    axes = reordered(SlopeAxis(y.shape, grad_y.strides, y.strides), order)
    sloped = plan.scratch(y.size, y.dtype)
    threads = min(THREADS, plan.device.max_threads)
    plan.launch(
        make_kernel(y.dtype, problem.activation),
        -(-y.size // threads),
        threads,
        Operand("grad_y", y.dtype),
        Operand("y", y.dtype),
        sloped,
        plan.records(axes, np.int64),
        np.int64(y.size),
    )
    return sloped
