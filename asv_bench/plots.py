"""What the notebooks' plots share."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from asv_bench.frames import NAMES

_STYLES = {
    "cuda": {"color": "#0072b2", "s": 70},
    "opencl:gpu": {"color": "#d55e00", "s": 24},
    "opencl:cpu": {"color": "#009e73", "s": 36},
}


def _log_ticks(axis: Axis, unit: str, steps: tuple[int, ...]) -> None:
    """Plain numbers on a logarithmic axis."""
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}{unit}"))
    axis.set_minor_formatter(NullFormatter())


def dots(rows: pd.DataFrame, value: str, title: str, unit: str) -> Axes:
    """A line for each label, with a dot for each device, on a logarithmic axis."""
    labels = list(rows.sort_values(["benchmark", "position"], kind="stable")["label"].unique())
    _, axes = plt.subplots(figsize=(8, 1.3 + 0.22 * len(labels)), layout="constrained")
    for device, some in rows.groupby("device"):
        style = _STYLES[device] | {"label": NAMES[device]}
        axes.scatter(some[value], some["label"].map(labels.index), **style)
    axes.set(xscale="log", title=title, ylim=(len(labels) - 0.5, -0.5))
    axes.set_yticks(range(len(labels)), labels)
    wide = rows[value].max() > 1000 * rows[value].min()
    _log_ticks(axes.xaxis, unit, (1,) if wide else (1, 2, 5))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def speedups(paired: pd.DataFrame, title: str) -> None:
    """Of rows from `frames.against_peers`. Losses lie in the shade."""
    axes = dots(paired, "speedup", title, "×")
    low, high = axes.get_xlim()
    axes.set(xlim=(min(low, 0.45), max(high, 2.2)), xlabel="speed-up over the fastest peer")
    axes.axvspan(axes.get_xlim()[0], 1, color="#fbe9e7", zorder=0)
    axes.axvline(1, color="black", linewidth=1)


def bars(
    grid: pd.DataFrame, title: str, unit: str, stacked: bool = False, logx: bool = False
) -> None:
    """A group of bars for each row, or one stack, with a colour for each column."""
    if grid.empty:
        return
    count = len(grid) if stacked else grid.size
    _, axes = plt.subplots(figsize=(8, 1.3 + 0.22 * count), layout="constrained")
    grid.plot.barh(ax=axes, stacked=stacked, logx=logx, width=0.8, legend=False, title=title)
    axes.set(xlabel=unit, ylabel="")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    if logx:
        _log_ticks(axes.xaxis, "", (1,))
    if len(grid.columns) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
