"""Rules that narrow the problems and the devices that a variant is for."""

from collections.abc import Callable
from typing import Any

from dualk.dispatch.plans import Variant


def only_if(holds: Callable[[Any], bool], variant: Variant) -> Variant:
    """The variant, for just the problems of which something holds."""
    return variant._replace(
        supports=lambda problem, device: holds(problem) and variant.supports(problem, device)
    )


def for_cpus(variant: Variant) -> Variant:
    """The variant, preferred on CPUs alone. Simulators support it too, so as to check it."""
    return variant._replace(
        supports=lambda problem, device: device.kind != "gpu" and variant.supports(problem, device),
        prefers=lambda problem, device: device.kind == "cpu" and variant.prefers(problem, device),
    )
