"""The methods "mma" and "wgmma": the implicit matrix product on NVIDIA's tensor cores.

`schedule` picks a `config` among the `candidates`: those that the GPU has (`architectures`) and
whose vectors the operands allow (`vectors`), as they are or in other `arrangements`. It goes by the
model in `timing`, `hopper_timing` or `matmul_timing`. Then `tables` makes what the kernel reads.
docs/tensor_cores.md draws the tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dualk.dispatch.plans import Argument, Null, Plan
from dualk.ops.convolution.planning import fourier, gemm, parts, strips
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.tensor_cores import arrangements, schedule, vectors
from dualk.ops.convolution.planning.tensor_cores.config import WARPGROUP
from dualk.ops.convolution.planning.tensor_cores.tables import balanced, tabulate
from dualk.runtime.device import Device

_FEW_TURNS = 8
"""With more tasks for each group, long and short ones even out by themselves."""


class Kernels(NamedTuple):
    """The back end's makers of the four kernels."""

    product: MakeKernel
    pack: MakeKernel
    interleave: MakeKernel
    total: MakeKernel


def methods(names: Sequence[str], *kernels: MakeKernel) -> list[Method]:
    """A method for each of the named instructions."""
    return [
        Method(
            name,
            partial(_add, name, Kernels(*kernels)),
            partial(_supports, name),
            partial(_prefers, name),
            partial(_cost, name),
        )
        for name in names
    ]


def _supports(name: str, job: Correlation, device: Device) -> bool:
    return name in schedule.best(job, device)


def _prefers(name: str, job: Correlation, device: Device) -> bool:
    """Whether it has the faster instruction, and the model expects it to beat the other methods."""
    cost = _cost(name, job, device)
    return cost < math.inf and all(
        cost < each.cost(job, device) for each in (fourier, gemm, strips)
    )


def _cost(name: str, job: Correlation, device: Device) -> float:
    """Its time in the model, which is infinite unless it has the faster instruction."""
    found = schedule.best(job, device)
    is_faster = name == ("wgmma" if "wgmma" in found else "mma")
    return found[name].cost if is_faster and name in found else math.inf


def _add(name: str, kernels: Kernels, plan: Plan, job: Correlation) -> None:
    chosen = schedule.best(job, plan.device)[name]
    job = chosen.job
    if chosen.interleaves:
        job = arrangements.add_interleaving(kernels.interleave, chosen.config.arithmetic, plan, job)
    add_sums(kernels, plan, chosen, job)


def add_sums(
    kernels: Kernels,
    plan: Plan,
    chosen: schedule.Schedule,
    job: Correlation,
    lookup: np.ndarray | None = None,
) -> None:
    """Add the product and, if it is cut into parts, their total."""
    if chosen.parts == 1:
        add_product(kernels, plan, chosen, parts.Parts(job), lookup)
    else:
        partials = parts.reserve(plan, job, chosen.parts)
        add_product(kernels, plan, chosen, partials, lookup)
        parts.add_total(kernels.total, plan, job, partials)


def add_product(
    kernels: Kernels,
    plan: Plan,
    chosen: schedule.Schedule,
    partials: parts.Parts,
    lookup: np.ndarray | None = None,
) -> None:
    """Add the launches that give `partials`. The weights' offsets may be places in a `lookup`."""
    job = partials.job
    products = schedule.products_of(job)
    config = vectors.with_writes(chosen.config, job, partial(vectors.writes, job, products))
    made = tabulate(config, partials, products)
    columns = plan.records(made.columns, np.int32)
    left, right, *epilogue = job.arguments(plan)
    if config.copies is None:
        tiles = len(made.pack_tasks.step)
        packed = plan.scratch(tiles * config.tile_words, np.uint32)
        pack_tables = plan.records(made.pack_tasks, np.int32), columns, plan.table(made.pack_terms)
        pack = kernels.pack(config.arithmetic, config.tile.columns, lookup is not None)
        places = Null(np.dtype(np.int32)) if lookup is None else plan.table(lookup)
        plan.launch(pack, tiles, WARPGROUP, right, packed, *pack_tables, places)
        right = packed

    tasks, groups, counts = made.tasks, len(made.tasks.out), []
    if config.kernel == "piped":
        counts, room = [np.int32(groups)], plan.device.compute_units * config.resident
        if len(products) > 1 and groups <= _FEW_TURNS * room and abs(job.out.strides[2]) == 1:
            tasks, groups = balanced(tasks, room), min(groups, room)
        else:
            groups = _lasting_groups(groups, room, len(products))
    arguments: list[Argument] = [left, right, *epilogue, plan.records(tasks, np.int32)]
    arguments += plan.records(made.rows, np.int32), columns, plan.records(made.entries, np.int32)
    arguments += counts
    kernel = kernels.product(job.dtype, job.epilogue.activation, config)
    plan.launch(kernel, groups, config.threads, *arguments, *map(np.int32, chosen.right_layout))


def _lasting_groups(tasks: int, room: int, products: int) -> int:
    """The number of persistent thread groups, which take turns at the tasks.

    It has no factor in common with the number of products, so each group gets its share of every
    product, long or short.
    """
    if tasks <= room:
        return tasks
    return next(count for count in range(room, 0, -1) if math.gcd(count, products) == 1)
