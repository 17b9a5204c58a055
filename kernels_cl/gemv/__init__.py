"""multi_gemv on OpenCL: teams of work-items for GPUs, and strips of rows for CPUs."""

from functools import partial

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Plan, Variant
from dualk.ops.gemv.planning.launches import UNIFORM, Build, plan_launches
from dualk.ops.gemv.planning.products import PARTIAL
from dualk.ops.gemv.planning.strips import STRIP, Strips
from dualk.ops.gemv.planning.tasks import LAST, UNIT
from dualk.ops.gemv.planning.teams import MOST_SUMS, Teams, most_sums, registers_needed, styles
from dualk.ops.gemv.problem import Problem
from dualk.ops.sizes import power_of_two_up_to
from kernels_cl.compiler import Kernel
from kernels_cl.runtime import OpenCLDevice

THREADS = 128
_EXTRA_REGISTERS = 16
"""NVIDIA's OpenCL compiler needs more than its CUDA compiler does."""


def _kernel(name: str, build: Build, **macros: int | str) -> Kernel:
    return Kernel.of(
        f"gemv/{name}.cl",
        name,
        FACTOR=build.factor,
        OUTPUT=build.output,
        TOTAL=accumulator(build.output),
        INDEX=build.offset,
        BATCH=build.batch,
        PARTIAL=PARTIAL,
        LAST=LAST,
        UNIT=UNIT,
        UNIFORM=UNIFORM,
        **macros,
    )


def plan_teams(problem: Problem, device: OpenCLDevice) -> Plan:
    room = device.local_memory // (MOST_SUMS * accumulator(problem.dtype).itemsize)
    threads = power_of_two_up_to(min(THREADS, device.max_threads, room))
    is_nvidia = device.handle.platform.name == "NVIDIA CUDA"

    def kernel(build: Build) -> Kernel:
        cases = " ".join(f"STYLE{(number, *style)}" for number, style in enumerate(styles(build)))
        traits = {"IS_NVIDIA": is_nvidia, "IS_CPU": device.kind == "cpu"}
        teams = _kernel("teams", build, STYLES=cases, MOST_SUMS=most_sums(build), **traits)
        options = (f"-cl-nv-maxrregcount={registers_needed(build) + _EXTRA_REGISTERS}",)
        return teams._replace(options=options) if is_nvidia else teams

    return plan_launches(problem, device, Teams(threads, device.compute_units), kernel)


def plan_strips(problem: Problem, device: OpenCLDevice) -> Plan:
    return plan_launches(problem, device, Strips(), partial(_kernel, "strips", STRIP=STRIP))


VARIANTS = [
    Variant(
        "strips",
        plan_strips,
        supports=lambda problem, device: device.kind != "gpu",
        prefers=lambda problem, device: device.kind == "cpu",
    ),
    Variant("teams", plan_teams),
]
