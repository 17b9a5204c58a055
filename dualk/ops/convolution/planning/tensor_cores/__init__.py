"""The methods "mma" and "wgmma": the implicit matrix product on NVIDIA's tensor cores.

`schedule` picks a `config` by the model in `timing` or `matmul_timing`, among those that the GPU
has (`architectures`) and whose vectors the operands allow (`vectors`), and `tables` makes what
the kernel reads. docs/tensor_cores.md draws the tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dualk.dispatch.plans import Argument, Plan
from dualk.ops.convolution.planning import fourier, gemm, parts, strips
from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.tensor_cores import schedule, vectors
from dualk.ops.convolution.planning.tensor_cores.config import WARPGROUP
from dualk.ops.convolution.planning.tensor_cores.tables import tabulate
from dualk.runtime.device import Device


class Kernels(NamedTuple):
    """The back end's makers of the three kernels."""

    product: MakeKernel
    pack: MakeKernel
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
    chosen, job = schedule.best(job, plan.device)[name], schedule.oriented(job)
    is_whole = chosen.parts == 1
    partials = parts.Parts(job, 1, 0, 1) if is_whole else parts.reserve(plan, job, chosen.parts)
    products = schedule.products_of(partials.job)
    can_write = partial(vectors.writes, partials.job, products)
    config = vectors.with_writes(chosen.config, partials.job, can_write)
    made = tabulate(config, partials, products)
    columns = plan.records(made.columns, np.int32)
    left, right, *epilogue = partials.job.arguments(plan)
    if config.copies is None:
        tiles = len(made.pack_tasks.step)
        packed = plan.scratch(tiles * config.tile_words, np.uint32)
        pack_tables = plan.records(made.pack_tasks, np.int32), columns, plan.table(made.pack_terms)
        pack = kernels.pack(config.arithmetic, config.tile.columns)
        plan.launch(pack, tiles, WARPGROUP, right, packed, *pack_tables)
        right = packed

    groups = len(made.tasks.out)
    arguments: list[Argument] = [left, right, *epilogue, plan.records(made.tasks, np.int32)]
    arguments += plan.records(made.rows, np.int32), columns, plan.records(made.entries, np.int32)
    if config.kernel == "piped":
        arguments.append(np.int32(groups))
        groups = _lasting_groups(groups, plan.device.compute_units * config.resident, len(products))
    kernel = kernels.product(job.dtype, partials.job.epilogue.activation, config)
    plan.launch(kernel, groups, config.threads, *arguments, *map(np.int32, chosen.right_layout))
    if not is_whole:
        parts.add_total(kernels.total, plan, job, partials)


def _lasting_groups(tasks: int, room: int, products: int) -> int:
    """The number of persistent thread groups, which take turns at the tasks.

    It has no factor in common with the number of products, so each group gets its share of every
    product, long or short.
    """
    if tasks <= room:
        return tasks
    return next(count for count in range(room, 0, -1) if math.gcd(count, products) == 1)
