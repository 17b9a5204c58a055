"""Philox4x32-10 in NumPy, and the values that its words become.

Philox maps a key of two 32-bit words and a counter of four to a *block* of four random words.
A *draw* is the bits of one value: a word, or two for float64.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualk.arrays import dtypes

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 0xFFFFFFFF


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[np.ndarray]:
    """The four words of each counter's block, in uint64."""
    words: list[np.ndarray] = [np.asarray(word, np.uint64) for word in counter]
    a, b, c, d = words
    for done in range(ROUNDS):
        low_key, high_key = ((k + done * s) & _WORD for k, s in zip(key, KEY_STEPS, strict=True))
        left, right = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (
            right >> 32 ^ b ^ low_key,
            right & _WORD,
            left >> 32 ^ d ^ high_key,
            left & _WORD,
        )
    return [a, b, c, d]


def draw_bits(dtype: np.dtype) -> int:
    return 64 if dtype == np.float64 else 32


def values_of_a_block(dtype: np.dtype) -> int:
    return 128 // draw_bits(dtype)


def kept_bits(dtype: np.dtype, is_normal: bool) -> int:
    """How many of a draw's highest bits make a fraction: a uniform value, or an angle."""
    return int(dtypes.float_limits(dtypes.accumulator(dtype) if is_normal else dtype).nmant) + 1


def random_values(
    places: range, dtype: np.dtype, is_normal: bool, seed: int, counter: int
) -> tuple[np.ndarray, np.ndarray]:
    """The values at some places in C order, in float64; and the radius of each normal one."""
    count, bits, kept = values_of_a_block(dtype), draw_bits(dtype), kept_bits(dtype, is_normal)
    blocks = np.arange(places.start // count, -(-places.stop // count), dtype=np.uint64)
    words = philox(
        (blocks & _WORD, blocks >> 32, counter & _WORD, counter >> 32), (seed & _WORD, seed >> 32)
    )
    draws = np.stack(words, axis=1).ravel()
    if bits == 64:
        draws = draws[::2] << 32 | draws[1::2]
    values = np.ldexp((draws >> (bits - kept)).astype(np.float64), -kept)
    radii = np.zeros_like(values)
    if is_normal:
        shares = (draws[::2] | 1).astype(dtypes.accumulator(dtype)).astype(np.float64)
        radii = np.repeat(np.sqrt(-2 * np.log(np.ldexp(shares, -bits))), 2)
        angles = 2 * np.pi * values[1::2]
        values = radii * np.column_stack([np.cos(angles), np.sin(angles)]).ravel()
    wanted = slice(places.start % count, places.start % count + len(places))
    return values[wanted], radii[wanted]
