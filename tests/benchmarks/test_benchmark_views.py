"""What is made from the stored results: the performance pages and the dashboard."""

import os
import re
import shutil
import subprocess
import threading

import pytest

from tests.helpers.subprocesses import ROOT

pytest.importorskip("asv", reason="the bench extra is not installed")
pytest.importorskip("pandas", reason="the bench extra is not installed")

import pandas as pd

from asv_bench import dashboard, report, suite
from asv_bench.report.tables import ratio


def test_the_committed_pages_are_what_the_results_give(results):
    files = report.files(results)
    for path, text in files.items():
        assert path.read_text("utf-8") == text, "run `python -m asv_bench.report`"
    assert set(report.MACHINE_PAGES.iterdir()) <= set(files)


@pytest.mark.parametrize(
    ("speedup", "text"),
    [(4.97, "4.97×"), (4.999, "4.99×"), (19.99, "19.9×"), (0.29, "**0.29×**"), (0.95, "0.95×")],
)
def test_a_speedup_is_never_rounded_up(speedup, text):
    assert ratio(speedup) == text


def test_the_headline_is_of_the_newest_gpu_and_shows_losses(results):
    rows = results.query("benchmark == 'moves.Copy' and not on_cpu")
    seconds = rows["is_peer"].map({True: 1.0, False: 2.0})
    newer = rows.assign(machine="new", date=rows["date"] + pd.Timedelta(days=9999), seconds=seconds)
    older = results.query("benchmark == 'moves.Reset'")
    files = report.files(pd.concat([older, newer], ignore_index=True))
    readme, page = files[ROOT / "README.md"], files[ROOT / "docs/performance.md"]
    assert "`new`" in readme
    assert "| PyTorch | **0.50×** | **0.50×** | 5 of 5 |" in readme
    assert page.index("## new") < page.index("## NVIDIA-H200") < page.index("## AMD")
    assert "## copy" in files[report.MACHINE_PAGES / "new.md"]


def test_a_thumbnail_moves_only_when_a_case_does():
    gpu, cpu = [[1, [1.0, None]], [3, [0.25, None]]], [[2, [None, 100.0]]]
    revisions, means = zip(*dashboard.trend([gpu, cpu], [True, True]), strict=True)
    assert revisions == (1, 2, 3)
    assert means == pytest.approx([10, 10, 5])


def test_a_thumbnail_of_errors_follows_float32_alone():
    modes = [case.named_params["mode"] for case in suite.select([r"^conv2d\.Conv2d\."])]
    before, after = [1e-7] * len(modes), [1e-7 if mode == "float32" else 1e-4 for mode in modes]

    def rise(figure):
        counted = dashboard.thumbnail_cases(f"conv2d.Conv2d.track_{figure}")
        (_, first), (_, last) = dashboard.trend([[[1, before], [2, after]]], counted)
        return last / first

    assert rise("error") == pytest.approx(1)
    assert rise("seconds") > 100


@pytest.fixture
def browse(results, tmp_path):
    """Gives a page of the dashboard as Chromium renders it, with no other host in reach."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    oldest = ["git", "cat-file", "-e", results["commit"].iloc[0]]
    if not shutil.which("git") or subprocess.run(oldest, cwd=ROOT).returncode:
        pytest.skip("the dashboard needs the whole git history")
    dashboard.build(tmp_path / "html")
    server = dashboard.server(tmp_path / "html", port=0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    command = [
        *(chromium, "--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path / 'profile'}",
        *("--window-size=1400,900", "--virtual-time-budget=10000", "--dump-dom"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]

    def page(fragment):
        address = f"http://127.0.0.1:{server.server_port}/#{fragment}"
        return subprocess.check_output([*command, address], text=True, timeout=120)

    yield page
    server.shutdown()
    server.server_close()


def test_the_dashboard_draws_offline(browse, results):
    graph = browse("conv2d.Conv2d.track_seconds?p-case='go_32c5'&p-mode='float32'")
    assert re.search(r'id="main-graph"[^>]*><canvas class="flot-base"', graph)
    assert re.search(r'class="legendLabel"[^>]*>[^<]*NVIDIA-H200', graph)
    assert all(machine in graph for machine in results["machine"].unique())
    assert not re.search(r'<(script|link)[^>]*"https?:', graph)
