"""How *pieces* of work of any sizes are shared out: among teams on a GPU, or in chunks on a CPU."""

import numpy as np

from dualk.arrays.groups import expand, starts_of_runs
from dualk.ops.sizes import ceil_div, power_of_two_up_to
from dualk.runtime.device import Device

_MOST_PASSES = 4
"""Of a group over one piece. More spread the cost of reading the tables, but leave fewer groups."""
_GROUPS_FOR_A_UNIT = 32


def group_size(device: Device, wanted: int) -> int:
    """The threads of a group: `wanted`, or the largest power of two that the device allows."""
    return min(wanted, power_of_two_up_to(device.max_threads))


def largest_piece(work: int, one_pass: int, device: Device) -> int:
    """The most work in a piece on a GPU, whose groups do `one_pass` of it at a time."""
    filling = one_pass * _GROUPS_FOR_A_UNIT * device.compute_units
    return one_pass * min(max(work // filling, 1), _MOST_PASSES)


def form_groups(
    team_shifts: np.ndarray, threads: int
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Put pieces whose teams have one size, `1 << shift`, into the same groups.

    Gives an order of the pieces; and for each group its first piece, their end, and its shift.
    """
    shifts = team_shifts.astype(np.int8)
    shift = np.arange(shifts.max(), -1, -1, dtype=np.int64)
    counts = np.bincount(shifts)[shift]
    kinds, positions = expand(ceil_div(counts, threads >> shift))
    teams, ends = threads >> shift[kinds], np.cumsum(counts)[kinds]
    firsts = ends - counts[kinds] + positions * teams
    groups = firsts, np.minimum(ends, firsts + teams), shift[kinds]
    return np.argsort(-shifts, kind="stable"), groups


def form_chunks(costs: np.ndarray, chunk_cost: int) -> tuple[np.ndarray, np.ndarray]:
    """Put neighbouring pieces into chunks of about one cost. Gives their firsts and their ends."""
    firsts = np.flatnonzero(starts_of_runs((np.cumsum(costs) - costs) // chunk_cost))
    return firsts, np.append(firsts[1:], len(costs))
