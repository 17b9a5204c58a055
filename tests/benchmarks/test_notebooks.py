"""The notebooks run and plot: as plain Python, and with --thorough in Jupyter."""

import json

import pytest

from tests.helpers.subprocesses import ROOT, run_python

pytest.importorskip("asv", reason="the bench extra is not installed")
pytest.importorskip("pandas", reason="the bench extra is not installed")

import matplotlib.pyplot as plt
import pandas as pd

from asv_bench import frames

FOLDER = ROOT / "asv_bench/notebooks"
NOTEBOOKS = sorted(file.stem for file in FOLDER.glob("*.ipynb"))
LIVE = "5_my_machine"


def code_of(name):
    cells = json.loads((FOLDER / f"{name}.ipynb").read_text("utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.fixture
def titles(monkeypatch):
    """Runs a notebook on the given results, and gives its plots' titles. Nothing is drawn."""
    monkeypatch.syspath_prepend(ROOT)
    plt.switch_backend("agg")

    def run(name, results):
        monkeypatch.setattr(frames, "load", results.copy)
        with plt.rc_context({"figure.max_open_warning": 0}):
            exec(compile(code_of(name), name, "exec"), {})
        return [axes.get_title() for n in plt.get_fignums() for axes in plt.figure(n).axes]

    yield run
    plt.close("all")


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name != LIVE])
def test_a_notebook_plots_the_stored_results(name, titles, results):
    assert any("NVIDIA-H200" in title for title in titles(name, results))


def test_whole_programs_need_no_figures(titles, results):
    assert titles("6_programs", results.query("benchmark == 'moves.Copy'")) == []


def test_whole_programs_show_what_is_stored_later(titles, results):
    nengo = results.query("benchmark == 'nengo_simulator.Simulation' and device == 'cuda'")
    cpu = nengo.assign(machine="laptop", device="opencl:cpu", on_cpu=True)
    eager = results.query("benchmark == 'training.Training' and launch == 'eager'")
    no_bandwidth = pd.concat([nengo, eager]).assign(machine="card")
    assert titles("6_programs", pd.concat([cpu, no_bandwidth], ignore_index=True)) == [
        "Nengo models on card",
        "Nengo models on laptop",
        "Training steps on card",
    ]


def test_my_machine_measures_every_device(small):
    program = (
        # PyTorch would take longer to import than all the rest takes.
        code_of(LIVE).replace("peer=numpy,torch,torch:cpu,", "peer=numpy,")
        + "\nassert all(own.machine.str.contains(f'{each.name}: ').any() for each in here)"
        + "\nprint(len(plots.plt.get_fignums()) >= 2 * len(lineups))"
    )
    # PoCL then lists the CPU twice.
    twice = {"POCL_DEVICES": "pthread pthread", "DUALK_BENCH_DEVICES": "", "MPLBACKEND": "agg"}
    assert run_python("-c", program, **small | twice).endswith("True\n")


@pytest.mark.thorough
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_draws_in_jupyter(name, monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="nbclient is not installed")
    import nbformat

    monkeypatch.setenv("DUALK_BENCH_SMALL", "1" if name == LIVE else "")
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=FOLDER)
    assert "image/png" in nbformat.writes(notebook)
