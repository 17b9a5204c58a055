"""reduce on OpenCL: the variants that CUDA has too, and two for CPUs."""

from __future__ import annotations

from dualk.dispatch.plans import Plan, Variant
from dualk.ops.reduction.planning.contract import CPU_VECTOR, Axis, Fold, Job, Loads
from dualk.ops.reduction.planning.launches import Backend, Launches
from dualk.ops.reduction.planning.loops import arrange
from dualk.ops.reduction.planning.variants import shared_variants
from dualk.ops.reduction.problem import Problem
from dualk.ops.rules import for_cpus
from dualk.ops.sizes import ceil_div
from dualk.runtime.device import Device
from kernels_cl.compiler import Kernel
from kernels_cl.reduction.states import macros_of

_CPU_ROWS = Loads(depth=16, width=4 * CPU_VECTOR)
_CPU_COLUMNS = Loads(depth=8, width=4096)
_CPU_GROUP_ELEMENTS = 1 << 15
"""Enough work to outweigh the cost of handing a group to a core."""


def _kernel(name: str, fold: Fold, loads: Loads, device: Device, threads: int) -> Kernel:
    on_cpu = name.startswith("cpu_")
    return Kernel.of(
        "reduction/cpu.cl" if on_cpu else "reduction/gpu.cl",
        f"reduce_{name}",
        Job,
        Axis,
        **macros_of(fold, device, CPU_VECTOR if on_cpu else None),
        DEPTH=loads.depth,
        WIDTH=loads.width,
        AS_VECTOR=loads.as_vector,
        **{f"KERNEL_{name}": 1},
    )


_GPU_BACKEND = Backend(
    _kernel, lambda name, device: 128 if name in ("rows", "packed") else 256, launch_steps=16
)
_CPU_BACKEND = Backend(_kernel, lambda name, device: 1, launch_steps=16)


def _plan_cpu_rows(problem: Problem, device: Device) -> Plan:
    launches = Launches(_CPU_BACKEND, problem, device)
    # Outputs that share cache lines belong in one tile.
    tile = max(_cpu_tile(problem), 1 if launches.loops.runs_are_finest else CPU_VECTOR)
    job = launches.cut(tile, 1, _CPU_ROWS.depth * _CPU_ROWS.width, _cpu_groups(problem, device))
    return launches.plan("cpu_rows", _CPU_ROWS, job)


def _plan_cpu_columns(problem: Problem, device: Device) -> Plan:
    launches = Launches(_CPU_BACKEND, problem, device)
    line = min(launches.loops.kept[0].length, _CPU_COLUMNS.width)
    tile = ceil_div(_cpu_tile(problem), line) * line
    job = launches.cut(tile, 1, _CPU_COLUMNS.depth, _cpu_groups(problem, device))
    return launches.plan("cpu_columns", _CPU_COLUMNS, job)


def _cpu_tile(problem: Problem) -> int:
    return int(ceil_div(_CPU_GROUP_ELEMENTS, max(problem.terms, 1)))


def _cpu_groups(problem: Problem, device: Device) -> int:
    return max(min(problem.x.size // _CPU_GROUP_ELEMENTS, 4 * device.compute_units), 1)


def _has_columns(problem: Problem, device: Device) -> bool:
    return arrange(problem).outputs > 1


def _prefers_columns(problem: Problem, device: Device) -> bool:
    loops = arrange(problem)
    across, down = loops.kept[0].length, loops.run.length
    if loops.runs_are_finest:
        return down < min(across, 4 * CPU_VECTOR)
    return across >= min(down, CPU_VECTOR)


VARIANTS = [
    for_cpus(Variant("cpu_columns", _plan_cpu_columns, _has_columns, _prefers_columns)),
    for_cpus(Variant("cpu_rows", _plan_cpu_rows)),
    *shared_variants(_GPU_BACKEND),
]
