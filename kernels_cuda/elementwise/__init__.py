"""reset, copy and elementwise_inc on CUDA. `dualk.ops.elementwise.planning` makes the plans."""

from functools import partial

from dualk.dispatch.plans import Variant
from dualk.ops.elementwise.planning.config import KernelConfig
from dualk.ops.elementwise.planning.single import (
    plan_strided,
    plan_tiles,
    prefers_tiles,
    supports_tiles,
)
from kernels_cuda.compiler import Kernel
from kernels_cuda.elementwise.lines import lines
from kernels_cuda.elementwise.teams import teams
from kernels_cuda.elementwise.tiles import tiles

_BUILDERS = {"lines": lines, "teams": teams, "tiles": tiles}


def kernel_for(name: str, config: KernelConfig) -> Kernel:
    return Kernel(_BUILDERS[name], (config,), starts_early=name == "lines")


STRIDED = Variant("strided", partial(plan_strided, kernel_for=kernel_for))
TILED = Variant("tiled", partial(plan_tiles, kernel_for=kernel_for), supports_tiles, prefers_tiles)
