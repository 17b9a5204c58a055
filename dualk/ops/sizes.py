"""The arithmetic of tile and group sizes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

WARP = 32
"""The threads that an NVIDIA GPU runs in step."""
REGISTER_FILE = 1 << 16
"""The registers that the resident threads of an NVIDIA multiprocessor share."""
MOST_REGISTERS = 255
"""Of one thread."""
SECTOR_BYTES, CACHE_LINE_BYTES = 32, 128
"""The least that an NVIDIA GPU moves to or from memory, and a line of its caches."""


def ceil_div(count: Any, size: Any) -> Any:
    """The quotient of integers, or of arrays of them, rounded up."""
    return -(-count // size)


def ceil_log2(counts: ArrayLike) -> np.ndarray:
    """The exponent of the smallest power of two that is at least each count."""
    return np.asarray(np.frexp(np.maximum(counts, 1) - 1)[1], np.int64)


def power_of_two_from(least: int) -> int:
    """The smallest power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


def power_of_two_up_to(most: int) -> int:
    """The largest power of two that is at most `most`."""
    return 1 << (most.bit_length() - 1)
