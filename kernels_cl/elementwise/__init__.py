"""reset, copy and elementwise_inc on OpenCL. `dualk.ops.elementwise.planning` makes the plans."""

from functools import cache, partial

from dualk.arrays import dtypes
from dualk.dispatch.plans import Variant
from dualk.ops.elementwise.planning import pieces, single
from dualk.ops.elementwise.planning.config import Axis, KernelConfig
from dualk.ops.elementwise.planning.items import may_sum_terms
from dualk.ops.elementwise.planning.picks import Pick, PickedItem
from dualk.ops.elementwise.problem import Problem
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
        partial(single.plan_chunked, kernel_for=kernel_for),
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
