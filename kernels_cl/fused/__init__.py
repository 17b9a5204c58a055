"""Fused functions on OpenCL. `dualk.ops.fused.planning` makes the plans."""

from typing import Any

from dualk.arrays import dtypes
from dualk.ops.fused.planning.config import Group, KernelConfig, KernelOperand, Piece
from dualk.ops.fused.planning.launches import cpu_variants, gpu_variants
from kernels_cl.compiler import Kernel, spell
from kernels_cl.expressions import build_options, render


def kernel_for(config: KernelConfig, device: Any) -> Kernel:
    inputs, outputs = config.operands
    nest = [f"nest{place}" for place in range(config.nest_size)]
    arguments = [f"{each.name}_values" for each in inputs] + [f"&{o.name}_values" for o in outputs]
    kernel = Kernel.from_source(
        render(config.program, "compute", config.width) + '#include "fused/slots.cl"\n',
        "fused",
        Group,
        Piece,
        **{"INPUTS(X)": _listed(inputs), "OUTPUTS(X)": _listed(outputs)},
        COMPUTE_ARGUMENTS=", ".join(arguments),
        NEST_PARAMETERS=", ".join(f"const INDEX {name}" for name in nest),
        NEST_ARGUMENTS=", ".join(nest),
        ARRAYS=config.arrays,
        INDEX=config.index_type,
        WIDTH=config.width,
        RANK=config.rank,
        INTERLEAVED=config.is_interleaved,
        TILE_SLOTS=config.tile[0] if config.tile else 0,
        TILE_LINES=config.tile[1] if config.tile else 0,
        PASSES=config.passes or 0,
    )
    return kernel._replace(options=build_options(device))


def _listed(operands: list[KernelOperand]) -> str:
    return " ".join(
        f"X({name}, {spell(dtype)}, {spell(dtypes.accumulator(dtype))}, {access.name}, {column})"
        for name, dtype, access, column in operands
    )


VARIANTS = [*cpu_variants(kernel_for), *gpu_variants(kernel_for)]
