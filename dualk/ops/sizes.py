"""The arithmetic of tile and group sizes."""

from typing import Any

WARP = 32


def ceil_div(count: Any, size: Any) -> Any:
    """For integers, or arrays of them."""
    return -(-count // size)


def power_of_two_from(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def power_of_two_up_to(most: int) -> int:
    return 1 << (most.bit_length() - 1)
