"""reset, copy and elementwise_inc on CUDA. `dualk.planning.moves` makes the plans."""

from functools import partial

from dualk.planning.moves.recipe import Recipe
from dualk.planning.moves.single import plan_strided, plan_tiles, serves_tiles, suits_tiles
from dualk.plans import Variant
from kernels_cuda.compiler import Kernel
from kernels_cuda.moves.lines import lines
from kernels_cuda.moves.teams import teams
from kernels_cuda.moves.tiles import tiles

_BUILDERS = {"lines": lines, "teams": teams, "tiles": tiles}


def kernel_for(name: str, recipe: Recipe) -> Kernel:
    return Kernel(_BUILDERS[name], (recipe,))


STRIDED = Variant("strided", partial(plan_strided, kernel_for=kernel_for))
TILED = Variant("tiled", partial(plan_tiles, kernel_for=kernel_for), serves_tiles, suits_tiles)
