"""The README's picture: a dot for each case. It is plain SVG, so the same results give one text."""

import math
import statistics
from html import escape

import pandas as pd

from asv_bench.report.tables import in_order, name_of

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 860, 300, 840, 58, 38
_COLOURS = "#0072b2", "#d55e00", "#009e73"


def picture(machine: str, comparisons: dict[str, pd.DataFrame]) -> str:
    everything = pd.concat(comparisons.values())
    devices = in_order(everything["device"])
    low = min(math.floor(math.log2(everything["speedup"].min())), -1)
    high = max(math.ceil(math.log2(everything["speedup"].max())), 1)
    bottom = _TOP + _ROW * len(comparisons)

    def x(speedup: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(speedup) - low) / (high - low))

    shapes = [
        _box(0, 0, _WIDTH, bottom + 30, "white"),
        _box(_LEFT, _TOP, x(1) - _LEFT, bottom - _TOP, "#fbe9e7"),
        _text(10, 22, f"Speed-up over the fastest peer on {machine}", 'font-weight="bold"'),
        _text(10, 42, "A dot is a case, and a bar the geometric mean. In the shade, dualk loses."),
    ]
    for tick in (2**power for power in range(low, high + 1)):
        label = f"{tick}×" if tick >= 1 else f"1/{round(1 / tick)}"
        shapes += [
            _box(x(tick), _TOP, 1, bottom - _TOP, "#222" if tick == 1 else "#ddd"),
            _text(x(tick), bottom + 18, label, 'text-anchor="middle"'),
        ]
    for index, (device, colour) in enumerate(zip(devices, _COLOURS, strict=False)):
        shapes.append(_text(640 + 80 * index, 42, f"● {name_of(device)}", f'fill="{colour}"'))
    for row, (title, paired) in enumerate(comparisons.items()):
        top = _TOP + _ROW * row
        shapes += [
            _box(10, top, _RIGHT - 10, 1, "#ddd"),
            _text(_LEFT - 10, top + _ROW // 2 + 5, title, 'text-anchor="end"'),
        ]
        for device, cases in paired.groupby("device"):
            index, speedups = devices.index(device), sorted(cases["speedup"])
            y, colour = top + _ROW * (index + 1) // (len(devices) + 1), _COLOURS[index]
            dot = f'cy="{y}" r="4" fill="{colour}" opacity="0.5"'
            shapes += [f'<circle cx="{x(speedup)}" {dot}/>' for speedup in speedups]
            shapes.append(_box(x(statistics.geometric_mean(speedups)) - 1, y - 6, 3, 12, "black"))
    size = f'xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 30}"'
    return "\n".join([f'<svg {size} font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'
