"""The variants of matmul: "gemv", and one for each of the convolution's methods.

Each takes the product in the orientation that suits it. The default is the one that takes the least
time in its model.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from dualk.dispatch.plans import Plan, Variant
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import Method
from dualk.ops.linalg.matmul import Problem
from dualk.ops.linalg.planning import thin
from dualk.ops.linalg.planning.correlations import orientations
from dualk.runtime.device import Device


class Offer(NamedTuple):
    """The orientation in which a method would compute a product, and its time in the model."""

    job: Correlation
    cost: float


def variants(methods: Sequence[Method]) -> list[Variant]:
    """The variants on a back end that has these methods."""
    methods = [thin.METHOD, *methods]

    @lru_cache(maxsize=16)
    def offers(problem: Problem, device: Device) -> dict[str, Offer]:
        """By the name of each method that supports the problem."""
        jobs, found = orientations(problem, device.max_allocation), {}
        for method in methods:
            able = (job for job in jobs if method.supports(job, device))
            if priced := [Offer(job, method.matmul_cost(job, device)) for job in able]:
                found[method.name] = min(priced, key=lambda offer: offer.cost)
        return found

    def plan_with(method: Method, problem: Problem, device: Device) -> Plan:
        plan = Plan(device)
        method.add(plan, offers(problem, device)[method.name].job)
        return plan

    def supports(method: Method, problem: Problem, device: Device) -> bool:
        return method.name in offers(problem, device)

    def prefers(method: Method, problem: Problem, device: Device) -> bool:
        found = offers(problem, device)
        return method.name == min(found, key=lambda name: found[name].cost)

    return [
        Variant(m.name, partial(plan_with, m), partial(supports, m), partial(prefers, m))
        for m in methods
    ]
