"""reset, copy and elementwise_inc on OpenCL. `dualk.planning.moves` makes the plans."""

from functools import partial

from dualk import dtypes
from dualk.backend import Device
from dualk.planning.moves import pieces, single
from dualk.planning.moves.items import may_sum_terms
from dualk.planning.moves.recipe import Recipe
from dualk.plans import Variant
from dualk.specs.moves.problem import Problem
from kernels_cl.compiler import Kernel


def kernel_for(name: str, recipe: Recipe) -> Kernel:
    macros = {field.upper(): each for field, each in recipe._asdict().items()}
    del macros["THREADS"]
    return Kernel.of(
        f"moves/{name}.cl",
        name,
        INDEX=macros.pop("INDEX_TYPE"),
        A_VALUE=dtypes.accumulator(recipe.a),
        X_VALUE=dtypes.accumulator(recipe.x),
        SCALAR=recipe.scalar,
        IS_BOOL=recipe.value.kind == "b",
        **macros,
    )


def _serves_chunks(problem: Problem, device: Device) -> bool:
    """A chunk's terms are added in memory one by one, which would round narrow floats often."""
    is_narrow = problem.dtypes[0] in dtypes.NARROW_FLOATS
    return device.kind != "gpu" and not (is_narrow and may_sum_terms(problem))


def _serves_blocks(problem: Problem, device: Device) -> bool:
    return device.kind != "gpu" and single.serves_tiles(problem, device)


def _suits_chunks(problem: Problem, device: Device) -> bool:
    return device.kind == "cpu"


def _suits_blocks(problem: Problem, device: Device) -> bool:
    return device.kind == "cpu" and single.suits_tiles(problem, device)


KERNELS = [
    Variant(
        "blocked", partial(single.plan_blocks, kernel_for=kernel_for), _serves_blocks, _suits_blocks
    ),
    Variant(
        "chunked", partial(pieces.plan_runs, kernel_for=kernel_for), _serves_chunks, _suits_chunks
    ),
    Variant(
        "tiled",
        partial(single.plan_tiles, kernel_for=kernel_for),
        single.serves_tiles,
        single.suits_tiles,
    ),
    Variant("strided", partial(single.plan_strided, kernel_for=kernel_for)),
]
