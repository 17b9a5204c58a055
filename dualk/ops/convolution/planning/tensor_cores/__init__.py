"""The implicit matrix product on NVIDIA's tensor cores. See docs/tensor_cores.md."""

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
from dualk.ops.convolution.planning.tensor_cores.design import TEAM, Design
from dualk.ops.convolution.planning.tensor_cores.tables import tabulate
from dualk.runtime.device import Device


class Kernels(NamedTuple):
    product: MakeKernel
    pack: MakeKernel
    total: MakeKernel


def methods(names: Sequence[str], *kernels: MakeKernel) -> list[Method]:
    """Each is named after its instruction."""
    return [
        Method(
            name,
            partial(_add, name, Kernels(*kernels)),
            partial(_supports, name),
            partial(_prefers, name),
        )
        for name in names
    ]


def _supports(name: str, job: Correlation, device: Device) -> bool:
    return name in schedule.best(job, device)


def _prefers(name: str, job: Correlation, device: Device) -> bool:
    """`wgmma`, where it supports, is the faster instruction."""
    found = schedule.best(job, device)
    if name != ("wgmma" if "wgmma" in found else "mma") or name not in found:
        return False
    return all(found[name].cost < rival.cost(job, device) for rival in (fourier, gemm, strips))


def _add(name: str, kernels: Kernels, plan: Plan, job: Correlation) -> None:
    chosen, job = schedule.best(job, plan.device)[name], schedule.oriented(job)
    is_whole = chosen.parts == 1
    split = parts.Parts(job, 1, 0, 1) if is_whole else parts.reserve(plan, job, chosen.parts)
    products = schedule.products_of(split.job)
    design = _with_writes(chosen.design, split.job, products)
    made = tabulate(design, split, products)
    columns = plan.table(made.columns)
    left, right, *epilogue = split.job.arguments(plan)
    if design.copies is None:
        packed = plan.scratch(len(made.pack_tasks) * design.tile_words, np.uint32)
        pack_tables = plan.table(made.pack_tasks), columns, plan.table(made.pack_terms)
        pack = kernels.pack(design.arithmetic, design.tile.columns)
        plan.launch(pack, len(made.pack_tasks), TEAM, right, packed, *pack_tables)
        right = packed

    groups = len(made.tasks)
    arguments: list[Argument] = [left, right, *epilogue, plan.table(made.tasks)]
    arguments += plan.table(made.rows), columns, plan.table(made.entries)
    if design.kernel == "piped":
        arguments.append(np.int32(groups))
        groups = _lasting_groups(groups, plan.device.compute_units * design.resident, len(products))
    kernel = kernels.product(job.dtype, split.job.epilogue.activation, design)
    plan.launch(kernel, groups, design.threads, *arguments, *map(np.int32, chosen.source))
    if not is_whole:
        parts.add_total(kernels.total, plan, job, split)


def _lasting_groups(tasks: int, room: int, products: int) -> int:
    """Groups that take turns at the tasks. Each gets its share of every product, long or short."""
    if tasks <= room:
        return tasks
    return next(count for count in range(room, 0, -1) if math.gcd(count, products) == 1)


def _with_writes(design: Design, job: Correlation, products: Sequence[Product]) -> Design:
    """Stores of vectors need a thread's rows to be neighbours, or the columns to be dealt out."""
    design = design._replace(out=job.out.pointer.dtype)
    by_rows, by_columns = design._replace(writes="rows"), design._replace(writes="columns")
    if design.row_gap == 1 and vectors.writes(job, products, "rows", by_rows.row_run):
        return by_rows
    run = by_columns.column_run
    can_deal = design.copies is None and design.tile.columns % (4 * run) == 0
    return by_columns if can_deal and vectors.writes(job, products, "columns", run) else design
