"""The performance pages, and the README's tables and picture, from the stored results."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from asv_bench import frames
from asv_bench.report import headline
from asv_bench.report.page import page
from asv_bench.report.picture import picture
from asv_bench.workers import ROOT

MACHINE_PAGES = ROOT / "docs/performance"
_GENERATED = re.compile(r"(?<=<!-- python -m asv_bench\.report -->\n).*(?=<!-- end -->)", re.S)


def files(results: pd.DataFrame) -> dict[Path, str]:
    """The text that each generated file should have."""
    machines = _machines(frames.newest(results))
    name, first = next(iter(machines.items()))
    readme = (ROOT / "README.md").read_text("utf-8")
    figures = _joined(headline.for_readme(machines))
    return {
        ROOT / "docs/performance.md": _joined(_overview(machines)),
        **{
            MACHINE_PAGES / f"{each}.md": _joined(page(each, rows))
            for each, rows in machines.items()
        },
        ROOT / "docs/speed.svg": picture(name, headline.comparisons(first)),
        ROOT / "README.md": _GENERATED.sub(lambda _: figures, readme),
    }


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def _overview(machines: dict[str, pd.DataFrame]) -> Iterator[str]:
    opening, method = Path(__file__).with_name("overview.md").read_text("utf-8").split("{machines}")
    yield opening.strip()
    for name, results in machines.items():
        yield f"## {name}"
        yield from headline.summaries(results, headline.PROGRAMS | headline.HEADLINES)
        yield f"[Every case on {name}]({MACHINE_PAGES.name}/{name}.md)"
    yield method.strip()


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
