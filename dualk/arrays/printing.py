"""An array's values as text, for which only those that are shown leave the device."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dualk.arrays.strided import Strided

View = TypeVar("View", bound=Strided)


def formatted(array: View, download: Callable[[View], np.ndarray]) -> str:
    """What `str` gives for an ndarray, under NumPy's print options."""
    options = np.get_printoptions()
    edge = options["edgeitems"]
    if array.size <= options["threshold"] or not array.ndim or edge < 1:
        return str(download(array))
    # Each long axis becomes two: which of its ends, and the place within that.
    axes: list[tuple[int, int]] = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if length > 2 * edge:
            axes += (2, (length - edge) * stride), (edge, stride)
        elif length > 1:
            axes.append((length, stride))
    ends = download(array.unchecked_view(tuple(n for n, _ in axes), tuple(s for _, s in axes)))
    shown = ends.reshape([min(length, 2 * edge) for length in array.shape])
    for axis, length in enumerate(array.shape):
        if length > 2 * edge:
            # An element for NumPy to leave out.
            shown = np.insert(shown, edge, 0, axis)
    return np.array2string(shown, threshold=0)
