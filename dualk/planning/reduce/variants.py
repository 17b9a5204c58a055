"""The variants that both back ends have, and how each shares a problem among threads."""

from __future__ import annotations

from functools import partial

from dualk.arrays.layout import VECTOR_BYTES
from dualk.backend import Device
from dualk.planning.reduce.contract import Loads
from dualk.planning.reduce.launches import (
    Kit,
    Launches,
    ceil_div,
    cut,
    power_of_two_from,
)
from dualk.planning.reduce.loops import Loops, arrange
from dualk.plans import Plan, Variant
from dualk.specs.reduce.problem import Problem

WARP = 32
GROUPS_FOR_A_UNIT = 32
"""A few rounds of resident groups, so that the last round is a small share of the time."""
USUAL_STEPS = 8
ROWS_DEPTH = 4
SCALAR_DEPTH = 16
VECTOR_DEPTH = 4
PACKED_DEPTH = 16
NARROWEST = 32
LONGEST_PACKED = 32
_LOCAL_BYTES_FOR_A_THREAD = 72
"""The most that a kernel takes: `packed` stages 64 bytes for each thread, and pads them."""


def shared_variants(kit: Kit) -> list[Variant]:
    return [
        Variant("packed", partial(_plan_packed, kit), _serves_packed, _suits_packed),
        Variant("rows", partial(_plan_rows, kit), _serves_rows, _suits_rows),
        Variant("columns", partial(_plan_columns, kit)),
    ]


def _start(kit: Kit, problem: Problem, device: Device) -> Launches:
    most = min(device.max_threads, device.local_memory // _LOCAL_BYTES_FOR_A_THREAD)
    threads = min(kit.threads(device), power_of_two_from(most + 1) // 2)
    return Launches(kit, problem, device, threads)


def _wanted_groups(device: Device) -> int:
    return device.compute_units * (GROUPS_FOR_A_UNIT if device.kind == "gpu" else 4)


def _lanes(loops: Loops, chunk: int, columns: int, threads: int, device: Device) -> int:
    """Enough threads for each output to keep their loops short and the device full."""
    in_run = ceil_div(loops.run.length, chunk)
    to_fill = _wanted_groups(device) * threads // 4 // columns
    wanted = max(ceil_div(in_run * loops.runs, USUAL_STEPS), to_fill)
    return min(power_of_two_from(min(wanted, in_run)), threads)


def _serves_packed(problem: Problem, device: Device) -> bool:
    loops = arrange(problem)
    run, row = loops.run, loops.kept[0]
    is_matrix = len(loops.kept) == 1 and not loops.outer
    return is_matrix and run.x == 1 and 1 < row.x == run.length <= LONGEST_PACKED


def _suits_packed(problem: Problem, device: Device) -> bool:
    return True


def _plan_packed(kit: Kit, problem: Problem, device: Device) -> Plan:
    launches, loops = _start(kit, problem, device), arrange(problem)
    loads = Loads(depth=PACKED_DEPTH // 2 if problem.x.dtype.itemsize == 8 else PACKED_DEPTH)
    length = loops.run.length
    tile = launches.threads * loads.depth // length
    if tile > WARP:
        tile -= tile % WARP
    job = cut(loops, tile, ceil_div(loops.outputs, tile), 1, length, 1)
    return launches.plan("packed", loads, loops, job)


def _serves_rows(problem: Problem, device: Device) -> bool:
    run = arrange(problem).run
    return run.x == 1 and run.length * problem.x.dtype.itemsize >= 2 * VECTOR_BYTES


def _suits_rows(problem: Problem, device: Device) -> bool:
    return True


def _plan_rows(kit: Kit, problem: Problem, device: Device) -> Plan:
    launches, loops = _start(kit, problem, device), arrange(problem)
    width = VECTOR_BYTES // problem.x.dtype.itemsize
    loads = Loads(min(ROWS_DEPTH, 32 // width), width, as_vector=True)
    chunk = loads.depth * width
    lanes = _lanes(loops, chunk, loops.outputs, launches.threads, device)
    # Lanes that lie side by side read whole cache lines.
    lanes = max(lanes, min(power_of_two_from(loops.run.length // chunk), WARP, launches.threads))
    tile = launches.threads // lanes
    tiles = ceil_div(loops.outputs, tile)
    job = cut(loops, tile, tiles, lanes, lanes * chunk, _wanted_groups(device))
    return launches.plan("rows", loads, loops, job)


def _column_loads(problem: Problem, loops: Loops) -> Loads:
    itemsize = problem.x.dtype.itemsize
    width = min(VECTOR_BYTES // itemsize, 4)
    row, *others = loops.kept
    starts = [problem.x.phase + loops.x_offset, row.length, loops.run.x]
    starts += [axis.x for axis in (*others, *loops.outer)]
    if row.x == 1 and not any(start % width for start in starts):
        return Loads(VECTOR_DEPTH if itemsize >= 4 else 8, width, as_vector=True)
    if loops.run.length <= 8 and loops.outputs >= 1024:
        return Loads(4, width)
    return Loads(SCALAR_DEPTH // 2 if itemsize == 8 else SCALAR_DEPTH)


def _plan_columns(kit: Kit, problem: Problem, device: Device) -> Plan:
    launches, loops = _start(kit, problem, device), arrange(problem)
    threads, loads = launches.threads, _column_loads(problem, loops)
    columns = ceil_div(loops.outputs, loads.width)
    useful = max(ceil_div(loops.run.length, loads.depth), 1)
    if loops.runs_are_finest and loads.width == 1:
        across = threads // min(power_of_two_from(useful), threads)
    else:
        across = threads // _lanes(loops, loads.depth, columns, threads, device)
        across = max(across, min(NARROWEST, threads))
    if columns <= min(2 * across, threads):
        across = columns
    lanes, tile = min(threads // across, useful), across * loads.width
    tiles = ceil_div(loops.outputs, tile)
    job = cut(loops, tile, tiles, lanes, lanes * loads.depth, _wanted_groups(device))
    return launches.plan("columns", loads, loops, job)
