"""Markdown tables of results."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from asv_bench import frames

LOSS = 0.95
"""A speed-up below this is a loss; runs differ by a few percent."""


def number(value: float) -> str:
    """Three digits, and no exponent."""
    decimals = 0 if value >= 99.95 or value == 0 else 1 if value >= 9.995 else 2
    return f"{value:,.{decimals}f}"


def ratio(speedup: float) -> str:
    """Three digits, rounded down so as to claim no more than was measured."""
    decimals = 0 if speedup >= 100 else 1 if speedup >= 10 else 2
    # In binary, 0.29 * 100 is just under 29.
    digits = math.floor(round(speedup * 10**decimals, 9))
    text = f"{digits / 10**decimals:.{decimals}f}×"
    return f"**{text}**" if speedup < LOSS else text


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)


def name_of(device: str) -> str:
    return frames.NAMES.get(device, device)


def in_order(devices: Iterable[str]) -> list[str]:
    present = dict.fromkeys(devices)
    return [device for device in dict.fromkeys([*frames.NAMES, *present]) if device in present]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns hold words, and the rest numbers."""
    rule = ["---"] * words + ["---:"] * (len(header) - words)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))


Column = tuple[str, pd.DataFrame, Callable[[Any], str]]
"""A heading, results, and how to spell one of them."""


def table(columns: Sequence[Column], by: Sequence[str]) -> str:
    """A row for each value of the parameters `by`. Several results in a cell stand in order."""
    cells: dict[str, list[list[str]]] = {}
    everything = pd.concat([results for _, results, _ in columns]).sort_values("position")
    for row in everything.itertuples():
        cells.setdefault(_label(row, by), [[] for _ in columns])
    for index, (_, results, spell) in enumerate(columns):
        for row in results.sort_values("position").itertuples():
            cells[_label(row, by)][index].append(spell(row))
    header = [", ".join(by), *(heading for heading, _, _ in columns)]
    return markdown(header, ([label, *map(" / ".join, row)] for label, row in cells.items()))


def _label(row: Any, by: Sequence[str]) -> str:
    return ", ".join(str(getattr(row, name)) for name in by)


def by_device(results: pd.DataFrame, spell: Callable[[Any], str], heading: str = "{}") -> list:
    """A column for each device and peer."""
    return [
        (heading.format(name_of(device)), results[results["device"] == device], spell)
        for device in in_order(results["device"])
    ]


def speedups(results: pd.DataFrame) -> list[Column]:
    paired = frames.against_peers(results)
    return by_device(paired, lambda row: ratio(row.speedup), "speed-up, {}")
