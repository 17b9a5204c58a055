"""Plans that cut any move into pieces: stretches of one output, with all the terms that it sums.

Both kernels read four tables, with a row for each:

    group   first piece, the end of its pieces, and log2 of a team's size or whether to stream
    piece   first term, one past the last term, first element, one past the last element
    term    item, and the offset in dst, a and x
    item    rank, and for each axis its length and the stride in dst, a and x
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.groups import expand, group_by, starts_of_runs
from dualk.dispatch.plans import Plan
from dualk.ops.elementwise.planning.items import Terms, list_terms
from dualk.ops.elementwise.planning.recipe import OPERANDS, KernelFor, Recipe, leading_arguments
from dualk.ops.elementwise.problem import Problem
from dualk.ops.sizes import ceil_div, power_of_two_up_to
from dualk.runtime.device import Device

THREADS = 128
DEPTH = 8
_MOST_PASSES = 4
"""Over one piece. Each spreads the cost of reading the tables, and makes the groups fewer."""
_GROUPS_FOR_A_UNIT = 32
_CHUNK = 1 << 16
"""Elements for a work-item on a CPU."""
_TERM_COST = 64
"""On a CPU, starting a term takes about as long as moving this many elements."""
_STREAMED_BYTES = 16 << 20
"""An output this large would not stay in a CPU's cache, so its stores may pass the cache by."""

Schedule = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Puts pieces in order, and gives a table that tells each group which are its own."""


def plan_teams(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """For a GPU: each piece gets a team of 1, 2, 4 or more threads, up to a whole group."""
    terms = list_terms(problem)
    threads = group_size(device, THREADS)
    recipe = Recipe.of(problem, _index_type(terms), threads)._replace(depth=DEPTH)
    one_pass = threads * DEPTH
    filling = one_pass * _GROUPS_FOR_A_UNIT * device.compute_units
    passes = int(np.clip(terms.sizes[terms.items].sum() // filling, 1, _MOST_PASSES))

    def schedule(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wanted = np.minimum(ceil_div(pieces[:, 3] - pieces[:, 2], DEPTH), threads)
        shifts = np.ceil(np.log2(wanted)).astype(np.int8)
        order = np.argsort(-shifts, kind="stable")
        shift = np.arange(shifts.max(), -1, -1, dtype=np.int64)
        counts = np.bincount(shifts)[shift]
        kinds, positions = expand(ceil_div(counts, threads >> shift))
        ends = np.cumsum(counts)[kinds]
        firsts = ends - counts[kinds] + positions * (threads >> shift[kinds])
        return pieces[order], np.column_stack([firsts, ends, shift[kinds]])

    kernel = kernel_for("teams", recipe)
    return _plan(problem, device, terms, recipe, kernel, one_pass * passes, schedule)


def plan_runs(problem: Problem, device: Device, kernel_for: KernelFor) -> Plan:
    """For a CPU: each group is one work-item, with a chunk's worth of pieces."""
    terms = list_terms(problem)
    recipe = Recipe.of(problem, np.dtype(np.int64), threads=1)
    written = terms.sizes[terms.items].sum() * recipe.dst.itemsize

    def schedule(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        costs = (pieces[:, 1] - pieces[:, 0]) * (pieces[:, 3] - pieces[:, 2] + _TERM_COST)
        firsts = np.flatnonzero(starts_of_runs((np.cumsum(costs) - costs) // _CHUNK))
        streamed = np.full(len(firsts), written >= _STREAMED_BYTES)
        return pieces, np.column_stack([firsts, [*firsts[1:], len(pieces)], streamed])

    return _plan(problem, device, terms, recipe, kernel_for("runs", recipe), _CHUNK, schedule)


def group_size(device: Device, wanted: int) -> int:
    """A power of two."""
    return min(wanted, power_of_two_up_to(device.max_threads))


def _plan(
    problem: Problem,
    device: Device,
    terms: Terms,
    recipe: Recipe,
    kernel: object,
    piece_size: int,
    schedule: Schedule,
) -> Plan:
    plan = Plan(device)
    nests = plan.table(terms.nests.astype(recipe.index_type))
    nest_size = np.int32(terms.nests.shape[1])
    varying = [key[terms.items] for key in terms.launches.T if key.any()]
    for members in group_by(np.zeros_like(terms.items), *varying):
        if problem.inc:
            members = members[np.argsort(terms.offsets[members, 0], kind="stable")]
        items, offsets = terms.items[members], terms.offsets[members]
        pieces, groups = schedule(_cut(offsets[:, 0], terms.sizes[items], piece_size))
        plan.launch(
            kernel,
            len(groups),
            recipe.threads,
            *leading_arguments(problem, recipe, terms.launches[items[0], 1:].tolist()),
            plan.table(groups.astype(recipe.index_type)),
            plan.table(pieces.astype(recipe.index_type)),
            plan.table(np.column_stack([items, offsets])),
            nests,
            nest_size,
        )
    return plan


def _cut(dst_offsets: np.ndarray, sizes: np.ndarray, piece_size: int) -> np.ndarray:
    """The pieces of terms that are listed output by output."""
    firsts = np.flatnonzero(starts_of_runs(dst_offsets))
    ends = np.append(firsts[1:], len(sizes))
    outputs, positions = expand(ceil_div(sizes[firsts], piece_size))
    starts = positions * piece_size
    stops = np.minimum(starts + piece_size, sizes[firsts[outputs]])
    return np.column_stack([firsts[outputs], ends[outputs], starts, stops])


def _index_type(terms: Terms) -> np.dtype:
    """Offsets of terms always have 64 bits; this is for counts, and for offsets within a term."""
    axes = terms.nests[:, 1:].reshape(len(terms.nests), -1, 1 + OPERANDS)
    reach = (axes[:, :, :1] * np.abs(axes[:, :, 1:])).sum(axis=1).max()
    return dtypes.index_type(max(reach, terms.sizes.max(), len(terms.items)))
