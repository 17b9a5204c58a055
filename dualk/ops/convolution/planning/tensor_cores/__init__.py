"""The methods "mma" and "wgmma": the implicit matrix product on NVIDIA's tensor cores.

`schedule` picks a `config` by the model in `timing`, among those whose vectors the operands allow
(`vectors`), and `tables` makes what the kernel reads. docs/tensor_cores.md draws the tiles.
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
from dualk.ops.convolution.planning.product import Product
from dualk.ops.convolution.planning.tensor_cores import schedule, vectors
from dualk.ops.convolution.planning.tensor_cores.config import WARPGROUP, TensorConfig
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
    found = schedule.best(job, device)
    if name != ("wgmma" if "wgmma" in found else "mma") or name not in found:
        return False
    return all(found[name].cost < rival.cost(job, device) for rival in (fourier, gemm, strips))


def _cost(name: str, job: Correlation, device: Device) -> float:
    return schedule.best(job, device)[name].cost


def _add(name: str, kernels: Kernels, plan: Plan, job: Correlation) -> None:
    chosen, job = schedule.best(job, plan.device)[name], schedule.oriented(job)
    is_whole = chosen.parts == 1
    partials = parts.Parts(job, 1, 0, 1) if is_whole else parts.reserve(plan, job, chosen.parts)
    products = schedule.products_of(partials.job)
    config = _with_writes(chosen.config, partials.job, products)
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


def _with_writes(
    config: TensorConfig, job: Correlation, products: Sequence[Product]
) -> TensorConfig:
    """The config with the output's type, and with stores of vectors where they are possible.

    They need a thread's rows to be neighbours, or its columns. Those come in pairs, and can be
    dealt out into longer runs: by packing, or in `piped` by exchanging the sums.
    """
    config = config._replace(out=job.out.pointer.dtype)
    by_rows, by_columns = config._replace(writes="rows"), config._replace(writes="columns")
    if config.row_gap == 1 and vectors.writes(job, products, "rows", by_rows.row_run):
        return by_rows
    run = by_columns.column_run
    is_dealt = config.copies is None or by_columns.exchanges_sums
    can_deal = is_dealt and config.tile.columns % (4 * run) == 0
    if can_deal and vectors.writes(job, products, "columns", run):
        return by_columns
    in_pairs = job.direction == "matmul" and vectors.writes(job, products, "columns", 2)
    return config._replace(writes="pairs") if in_pairs else config
