"""Pages: the stretches of records that a group brings into local memory, one at a time.

Each group has a Start, and the record that ends a page may name another page. The tiles of a
cluster share their pages. Each of those is followed by its *steps*, which a group adds once for
each tile before its own, as 64-bit numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.groups import expand
from dualk.fusion.records import HEADER_WORDS, MOST_WORDS, Header


class Start(NamedTuple):
    page: Any
    tile: Any


class Listing(NamedTuple):
    """The records of a group, or of several tiles."""

    words: np.ndarray
    """A row of them, and with several tiles a row of their steps."""
    sizes: Sequence[int]
    """Of the records. A page may end only between these."""
    tiles: int = 1


def paginated(listings: Sequence[Listing]) -> tuple[np.ndarray, Start]:
    """The pages, one to a row; and each group's Start, in columns."""
    lengths = np.array([each.words.shape[1] for each in listings])
    tiles = np.array([each.tiles for each in listings])
    # Every group loads the whole width, so listings that are far longer than most take several.
    usual = max(4 * int(np.average(lengths, weights=tiles)), MOST_WORDS // 8)
    longest_record = max(max(each.sizes) for each in listings)
    width = min(max(min(lengths.max(), usual), longest_record) + HEADER_WORDS, MOST_WORDS)
    pages, firsts, count = [], [], 0
    for words, sizes, _ in listings:
        firsts.append(count)
        cuts = _breaks(sizes, width - HEADER_WORDS)
        for start, stop in zip([0, *cuts], [*cuts, words.shape[1]], strict=True):
            page = np.zeros((len(words), width), np.int32)
            page[:, : stop - start] = words[:, start:stop]
            count += len(words)
            following = -1 if stop == words.shape[1] else count
            page[0, stop - start + Header._fields.index("count")] = following
            pages.append(page)
    _, numbers = expand(tiles)
    return np.concatenate(pages), Start(np.repeat(firsts, tiles), numbers)


def _breaks(sizes: Sequence[int], room: int) -> list[int]:
    cuts, start, end = [], 0, 0
    for size in sizes:
        if end + size - start > room:
            cuts.append(start := end)
        end += size
    return cuts
