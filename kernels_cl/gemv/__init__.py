"""multi_gemv on OpenCL: teams of work-items for GPUs, and chunks of tasks for CPUs."""

from collections import namedtuple
from functools import cache, partial

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Plan, Variant
from dualk.ops.gemv.planning import chunks, teams
from dualk.ops.gemv.planning.launches import UNIFORM, KernelConfig, plan_launches
from dualk.ops.gemv.planning.products import PARTIAL
from dualk.ops.gemv.planning.sparse import can_mask
from dualk.ops.gemv.planning.tasks import LAST, UNIT, Product, Task, record_width
from dualk.ops.gemv.problem import Problem
from dualk.ops.rules import for_cpus
from dualk.ops.sizes import MOST_REGISTERS, power_of_two_up_to
from kernels_cl.compiler import Kernel
from kernels_cl.gemv.sparse import WHOLE_SLICES, sparse_kernels
from kernels_cl.runtime import OpenCLDevice

THREADS = 128
_EXTRA_REGISTERS = 16
"""NVIDIA's OpenCL compiler needs more than its CUDA compiler does."""
_NARROW_STEPS = 4
"""Those of a task of 16-bit vectors, where shorter ones measure quicker."""


@cache
def _kernel(name: str, tile: type, config: KernelConfig, **macros: int | str) -> Kernel:
    width = record_width(config.batch > 0)
    return Kernel.of(
        f"gemv/{name}.cl",
        name,
        tile,
        *(namedtuple(each.__name__, each._fields[:width]) for each in (Task, Product)),
        FACTOR=config.factor,
        OUTPUT=config.output,
        TOTAL=accumulator(config.output),
        INDEX=config.index_type,
        BATCH=config.batch,
        PARTIAL=PARTIAL,
        LAST=LAST,
        UNIT=UNIT,
        UNIFORM=UNIFORM,
        **macros,
    )


def plan_teams(problem: Problem, device: OpenCLDevice, is_masked: bool = False) -> Plan:
    room = device.local_memory // (teams.MOST_SUMS * accumulator(problem.dtype).itemsize)
    threads = power_of_two_up_to(min(THREADS, device.max_threads, room))
    is_nvidia = device.capability != (0, 0)

    def kernel(config: KernelConfig, tiles: teams.Tile) -> Kernel:
        styles = teams.styles(config)
        cases = " ".join(f"STYLE{(number, *style)}" for number, style in enumerate(styles))
        traits = {"IS_NVIDIA": is_nvidia, "IS_CPU": device.kind == "cpu"}
        sums = teams.most_sums(config)
        plain = _kernel("teams", teams.Tile, config, STYLES=cases, MOST_SUMS=sums, **traits)
        cap = teams.registers_needed(config, device.capability) + _EXTRA_REGISTERS
        options = (f"-cl-nv-maxrregcount={min(cap, MOST_REGISTERS)}",)
        fetches_lines = device.runs_specific_code and device.capability >= (7, 5)
        return plain._replace(options=options, fetches_lines=fetches_lines) if is_nvidia else plain

    steps = _NARROW_STEPS if problem.dtype.itemsize == 2 else teams.STEPS
    scheduler = teams.Teams(threads, device.compute_units, steps)
    return plan_launches(problem, device, scheduler, kernel, sparse_kernels(device, is_masked))


def plan_chunks(problem: Problem, device: OpenCLDevice) -> Plan:
    def kernel(config: KernelConfig, tiles: chunks.Tile) -> Kernel:
        return _kernel("chunks", chunks.Tile, config, HELD_SUMS=chunks.HELD_SUMS)

    return plan_launches(problem, device, chunks.Chunks(), kernel, WHOLE_SLICES)


VARIANTS = [
    for_cpus(Variant("strips", plan_chunks)),
    # A further launch costs OpenCL more than a mask saves, unless x is known to be sparse.
    Variant("masked", partial(plan_teams, is_masked=True), can_mask, lambda problem, device: False),
    Variant("teams", plan_teams),
]
