"""The performance page, and the README's table and picture, from the stored results."""

import re
from pathlib import Path

import pandas as pd

from asv_bench import frames
from asv_bench.report import headline, page
from asv_bench.report.picture import picture
from asv_bench.workers import ROOT

_GENERATED = re.compile(r"(?<=<!-- python -m asv_bench\.report -->\n).*(?=<!-- end -->)", re.S)


def files(results: pd.DataFrame) -> dict[Path, str]:
    """The text that each generated file should have."""
    machines = _machines(frames.newest(results))
    name, first = next(iter(machines.items()))
    readme = (ROOT / "README.md").read_text("utf-8")
    return {
        ROOT / "docs/performance.md": page.page(machines),
        ROOT / "docs/speed.svg": picture(name, headline.comparisons(first)),
        ROOT / "README.md": _GENERATED.sub(lambda _: headline.for_readme(name, first), readme),
    }


def _machines(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Those that were measured beside peers: GPUs first, then by headlines, then by date."""
    compared = frames.against_peers(results).groupby("machine")
    order = compared.agg({"on_cpu": "min", "date": "median"})
    order["headlines"] = [
        len(headline.comparisons(results[results["machine"] == name])) for name in order.index
    ]
    order = order.sort_values(
        ["on_cpu", "headlines", "date"], ascending=[True, False, False], kind="stable"
    )
    return {name: results[results["machine"] == name] for name in order.index}
