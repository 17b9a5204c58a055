"""Loops over items, written as array operations so that planning stays quick."""

import numpy as np


def group_by(*keys: np.ndarray) -> list[np.ndarray]:
    """The positions that agree in all keys: an ascending array for each combination."""
    if not len(keys[0]):
        return []
    if all(key.min() == key.max() for key in keys):
        return [np.arange(len(keys[0]))]
    order = np.lexsort(keys[::-1])
    return np.split(order, np.flatnonzero(starts_of_runs(*(key[order] for key in keys)))[1:])


def starts_of_runs(*keys: np.ndarray) -> np.ndarray:
    """A mask of the first position, and of each where a key differs from the position before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every `(i, j)` with `j in range(counts[i])`, as two arrays."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
