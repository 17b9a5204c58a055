"""Comparing results with a spec's reference."""

from typing import Any

import numpy as np

from dualk.arrays.ragged import Ragged


def flatten(result: Any) -> list[Any]:
    """An op's output arrays, in the order of its spec's tolerances."""
    if isinstance(result, Ragged | list | tuple):
        return [array for item in result for array in flatten(item)]
    return [] if result is None else [result]


def wrong_elements(actual: np.ndarray, expected: np.ndarray, allowed: Any = None) -> np.ndarray:
    """Those further off than `allowed`, or with any other bits if that is None.

    NaN and infinities are right only where they are expected.
    """
    if allowed is None:
        bits = f"u{actual.itemsize}"
        return np.asarray(actual.view(bits) != expected.view(bits))
    with np.errstate(all="ignore"):
        near = np.abs(actual.astype(np.float64) - expected) <= allowed
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.asarray(~(same | (near & np.isfinite(expected))))
