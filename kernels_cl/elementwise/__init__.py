"""reset, copy and elementwise_inc on OpenCL. `dualk.ops.elementwise.planning` makes the plans."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from dualk.arrays import dtypes
from dualk.dispatch.plans import Plan, Variant
from dualk.ops.elementwise.planning import pieces, single
from dualk.ops.elementwise.planning.config import Axis, KernelConfig
from dualk.ops.elementwise.planning.items import may_sum_terms
from dualk.ops.elementwise.planning.picks import Pick, PickedItem
from dualk.ops.elementwise.problem import Problem
from dualk.ops.rules import for_cpus
from dualk.runtime.device import Device
from kernels_cl.compiler import Kernel

_SCHEMAS = Axis, pieces.Group, pieces.Chunk, pieces.Piece, pieces.Term, Pick, PickedItem


@cache
def kernel_for(name: str, config: KernelConfig) -> Kernel:
    macros = {field.upper(): each for field, each in config._asdict().items()}
    del macros["THREADS"], macros["PICK_TYPE"]
    return Kernel.of(
        f"elementwise/{name}.cl",
        name,
        *_SCHEMAS,
        INDEX=macros.pop("INDEX_TYPE"),
        A_VALUE=dtypes.accumulator(config.a),
        X_VALUE=dtypes.accumulator(config.x),
        SCALAR=config.scalar,
        IS_BOOL=config.value.kind == "b",
        CHUNK=pieces.CHUNK,
        GROUP_WIDTH=pieces.group_width(config),
        PIECE_INDEX=config.index_type if config.pick_type is None else config.pick_type,
        PICKS_HAVE_ITEMS="item" in Pick._fields[: config.pick_width],
        **macros,
    )


def _supports_chunks(problem: Problem, device: Device) -> bool:
    # A chunk's terms are added in memory one by one, which would round narrow floats often.
    is_narrow = problem.dtypes[0] in dtypes.NARROW_FLOATS
    return not (is_narrow and may_sum_terms(problem))


def _variant(name: str, plan: Callable[..., Plan], *rules: Any) -> Variant:
    return Variant(name, partial(plan, kernel_for=kernel_for), *rules)


KERNELS = [
    for_cpus(_variant("blocked", single.plan_blocks, single.supports_tiles, single.prefers_tiles)),
    for_cpus(_variant("chunked", single.plan_chunked, _supports_chunks)),
    _variant("tiled", single.plan_tiles, single.supports_tiles, single.prefers_tiles),
    _variant("strided", single.plan_strided),
]
