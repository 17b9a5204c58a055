"""Pages: the stretches of records that a group brings into local memory, one at a time.

A group's first page has the group's own number, and the record that ends a page may name another.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualk.fusion.records import HEADER_WORDS, MOST_WORDS, Header


class Lists(NamedTuple):
    """The records of some groups, which differ only in their addresses."""

    words: np.ndarray
    """A row for each group."""
    sizes: Sequence[int]
    """Of a row's records. A page may end only between these."""


def page_table(lists: Sequence[Lists]) -> np.ndarray:
    """The pages of all groups, one to a row."""
    lengths = np.repeat([words.shape[1] for words, _ in lists], [len(words) for words, _ in lists])
    # Every group loads the whole width, so lists that are far longer than most take several pages.
    usual = min(lengths.max(), max(4 * int(lengths.mean()), MOST_WORDS // 8))
    width = min(max(usual, *(max(sizes) for _, sizes in lists)) + HEADER_WORDS, MOST_WORDS)
    firsts: list[np.ndarray] = []
    others: list[np.ndarray] = []
    count = len(lengths)
    for words, sizes in lists:
        cuts = _breaks(sizes, width - HEADER_WORDS)
        for start, stop in zip([0, *cuts], [*cuts, words.shape[1]], strict=True):
            pages = np.zeros((len(words), width), np.int32)
            pages[:, : stop - start] = words[:, start:stop]
            count += len(words) if start else 0
            following = -1 if stop == words.shape[1] else count + np.arange(len(words))
            pages[:, stop - start + Header._fields.index("count")] = following
            (others if start else firsts).append(pages)
    return np.concatenate(firsts + others)


def _breaks(sizes: Sequence[int], room: int) -> list[int]:
    cuts, start, end = [], 0, 0
    for size in sizes:
        if end + size - start > room:
            cuts.append(start := end)
        end += size
    return cuts
