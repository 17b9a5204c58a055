"""What is made from the stored results: the performance page, the dashboard and the notebooks."""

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

from asv_bench import dashboard, frames, report

DRAW_QUICKLY = """
%config InlineBackend.print_figure_kwargs = {"bbox_inches": None, "dpi": 30}
import matplotlib.layout_engine
matplotlib.layout_engine.ConstrainedLayoutEngine.execute = lambda *_: None
"""
"""Fitting each figure to its labels would take most of a notebook's time."""


@pytest.fixture(scope="module")
def results():
    return frames.load()


def test_the_committed_pages_are_what_the_results_give(results):
    for path, text in report.files(results).items():
        assert path.read_text("utf-8") == text, "run `python -m asv_bench.report`"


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


def test_a_thumbnail_moves_only_when_a_case_does():
    gpu, cpu = [[1, [1.0, None]], [3, [0.25, None]]], [[2, [None, 100.0]]]
    revisions, means = zip(*dashboard.trend([gpu, cpu]), strict=True)
    assert revisions == (1, 2, 3)
    assert means == pytest.approx([10, 10, 5])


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


def test_the_notebooks_run_and_plot(monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="nbclient is not installed")
    import nbformat
    from jupyter_client import KernelManager

    folder = ROOT / "asv_bench/notebooks"
    *stored, live = sorted(folder.glob("*.ipynb"))
    # Those that read stored results share a kernel, which saves each its imports.
    for files, small in (stored, ""), ([live], "1"):
        monkeypatch.setenv("DUALK_BENCH_SMALL", small)
        kernel = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
        kernel.start_kernel(cwd=folder)
        try:
            for file in files:
                notebook = nbformat.read(file, as_version=4)
                notebook.cells.insert(0, nbformat.v4.new_code_cell(DRAW_QUICKLY))
                notebook.cells.append(nbformat.v4.new_code_cell("%reset -f"))
                client = nbclient.NotebookClient(notebook, km=kernel)
                client.execute()
                client.kc.stop_channels()
                assert "image/png" in nbformat.writes(notebook), file.name
        finally:
            kernel.shutdown_kernel(now=True)
