"""reset, copy and elementwise_inc on OpenCL. `dualk.ops.elementwise.planning` makes the plans."""

from functools import partial

from dualk.arrays import dtypes
from dualk.dispatch.plans import Variant
from dualk.ops.elementwise.planning import pieces, single
from dualk.ops.elementwise.planning.items import may_sum_terms
from dualk.ops.elementwise.planning.recipe import Recipe
from dualk.ops.elementwise.problem import Problem
from dualk.runtime.device import Device
from kernels_cl.compiler import Kernel


def kernel_for(name: str, recipe: Recipe) -> Kernel:
    macros = {field.upper(): each for field, each in recipe._asdict().items()}
    del macros["THREADS"]
    return Kernel.of(
        f"elementwise/{name}.cl",
        name,
        INDEX=macros.pop("INDEX_TYPE"),
        A_VALUE=dtypes.accumulator(recipe.a),
        X_VALUE=dtypes.accumulator(recipe.x),
        SCALAR=recipe.scalar,
        IS_BOOL=recipe.value.kind == "b",
        **macros,
    )


def _supports_chunks(problem: Problem, device: Device) -> bool:
    """A chunk's terms are added in memory one by one, which would round narrow floats often."""
    is_narrow = problem.dtypes[0] in dtypes.NARROW_FLOATS
    return device.kind != "gpu" and not (is_narrow and may_sum_terms(problem))


def _supports_blocks(problem: Problem, device: Device) -> bool:
    return device.kind != "gpu" and single.supports_tiles(problem, device)


def _prefers_chunks(problem: Problem, device: Device) -> bool:
    return device.kind == "cpu"


def _prefers_blocks(problem: Problem, device: Device) -> bool:
    return device.kind == "cpu" and single.prefers_tiles(problem, device)


KERNELS = [
    Variant(
        "blocked",
        partial(single.plan_blocks, kernel_for=kernel_for),
        _supports_blocks,
        _prefers_blocks,
    ),
    Variant(
        "chunked",
        partial(pieces.plan_runs, kernel_for=kernel_for),
        _supports_chunks,
        _prefers_chunks,
    ),
    Variant(
        "tiled",
        partial(single.plan_tiles, kernel_for=kernel_for),
        single.supports_tiles,
        single.prefers_tiles,
    ),
    Variant("strided", partial(single.plan_strided, kernel_for=kernel_for)),
]
