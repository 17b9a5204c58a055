"""Build asv's dashboard from the stored results, and serve it on localhost. It needs no network."""

import argparse
import itertools
import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd

from asv_bench import stored, suite
from asv_bench.workers import ROOT

_VENDOR = ROOT / "asv_bench/vendor"
_FROM_CDN = re.compile(r'(src|href)="https://[^"]*/([^"/]+\.(?:js|css))"(?: integrity="[^"]*")?')


def build(folder: Path) -> None:
    """asv replaces all that is in `folder`."""
    stored.describe_suite(stored.RESULTS)
    publish = [sys.executable, "-m", "asv", "publish", "--no-pull", "--html-dir", str(folder)]
    subprocess.run(publish, cwd=ROOT, check=True)
    shutil.copytree(_VENDOR, folder / "vendor")
    page = folder / "index.html"
    page.write_text(_FROM_CDN.sub(_local_copy, page.read_text("utf-8")), "utf-8")
    for summary in folder.glob("graphs/summary/*.json"):
        files = (file for file in folder.glob(f"graphs/**/{summary.name}") if file != summary)
        graphs = [json.loads(file.read_text()) for file in files]
        summary.write_text(json.dumps(trend(graphs, thumbnail_cases(summary.stem))))
    for listing in folder.glob("graphs/**/summary.json"):
        measured = [row for row in json.loads(listing.read_text()) if row["last_value"] is not None]
        listing.write_text(json.dumps(measured))


def thumbnail_cases(name: str) -> list[bool]:
    """For each case of a benchmark, in asv's order, whether its thumbnail counts it.

    An error counts only in float32: the other modes give up accuracy for speed by design.
    """
    benchmark, _, figure = name.partition(".track_")
    combinations = itertools.product(*suite.classes()[benchmark].params)
    cases = (suite.Case(benchmark, params).named_params for params in combinations)
    return [figure != "error" or case.get("mode", "float32") == "float32" for case in cases]


def trend(graphs: list[list], counted: list[bool]) -> list[tuple[int, float]]:
    """A benchmark's thumbnail: the geometric mean of its cases on all machines, by revision.

    asv's own averages whatever was measured at each commit, and so leaps where that differs. Here a
    case's first value also counts for earlier commits, and each holds until the next.
    """
    cases = [pd.DataFrame.from_dict(dict(graph), "index", float) for graph in graphs if graph]
    if not cases:
        return []
    values = pd.concat([each.loc[:, counted] for each in cases], axis=1).sort_index()
    logarithms = np.log(values.where(values > 0)).ffill().bfill()
    return list(np.exp(logarithms.mean(axis=1)).dropna().items())


def _local_copy(link: re.Match) -> str:
    attribute, name = link.groups()
    # npm has no minified flot.
    for candidate in name, name.replace(".min", ""):
        if (_VENDOR / candidate).exists():
            return f'{attribute}="vendor/{candidate}"'
    raise FileNotFoundError(f"this version of asv loads {name}; add it to {_VENDOR}")


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def server(folder: Path, port: int) -> ThreadingHTTPServer:
    """Unlike `asv preview`, it answers only this machine."""
    return ThreadingHTTPServer(("127.0.0.1", port), partial(_QuietHandler, directory=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="default 8080; 0 takes a free one")
    parser.add_argument("--no-serve", action="store_true", help="only build it, in .asv/html")
    arguments, folder = parser.parse_args(), ROOT / ".asv/html"
    try:
        build(folder)
        if not arguments.no_serve:
            with server(folder, arguments.port) as running, suppress(KeyboardInterrupt):
                print(f"http://127.0.0.1:{running.server_port}/ (Ctrl-C stops it)", flush=True)
                running.serve_forever()
    except (OSError, OverflowError, subprocess.CalledProcessError) as error:
        sys.exit(f"dashboard: {error}")


if __name__ == "__main__":
    main()
