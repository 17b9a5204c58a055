"""The general reduction on OpenCL: its kernel's source is a program, and macros for its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.ops.reduction.planning.contract import CPU_VECTOR
from dualk.ops.reduction.planning.items import ItemJob, KernelConfig, cpu_variant, gpu_variant
from kernels_cl.compiler import Kernel, spell
from kernels_cl.expressions import build_options, render
from kernels_cl.reduction.states import macros_of


def _kernel(config: KernelConfig, device: Any) -> Kernel:
    fold, program = config.fold, config.program
    columns = np.cumsum(config.are_arrays) - 1
    inputs = " ".join(
        f"{'ARRAY' if is_array else 'SCALAR'}"
        f"(in{place}, {spell(dtype)}, {spell(dtypes.accumulator(dtype))}, {columns[place]})"
        for place, (dtype, is_array) in enumerate(
            zip(config.dtypes, config.are_arrays, strict=True)
        )
    )
    lines = [
        f"#define EACH_INPUT(ARRAY, SCALAR) {inputs}",
        render(program, "compute", CPU_VECTOR if config.for_cpu else 1) if program else "",
        '#include "reduction/items.cl"',
    ]
    kernel = Kernel.from_source(
        "\n".join(lines),
        "reduce_items",
        ItemJob,
        **macros_of(fold, device, CPU_VECTOR if config.for_cpu else None),
        ARRAYS=sum(config.are_arrays),
        DEPTH=config.depth,
        FOR_CPU=config.for_cpu,
        OF_STATES=program is None,
        GIVEN_TAGS="in1_values[each]" if fold.tagged else "(Tags)0",
    )
    return kernel._replace(options=build_options(device))


VARIANTS = [cpu_variant(_kernel), gpu_variant(_kernel)]
