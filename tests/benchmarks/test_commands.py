"""`compare`, `save` and `asv run`, on tiny cases."""

import json
import os
import re
import runpy
import subprocess
import sys

import pytest

from tests.helpers.subprocesses import ROOT, attempt_python, run_python

pytest.importorskip("asv", reason="the bench extra is not installed")
pytest.importorskip("pandas", reason="the bench extra is not installed")

from asv_bench import compare, frames, save, stored, suite, workers
from asv_bench.benchmarks import devices
from asv_bench.benchmarks.common import Absent, Outcome

needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="results are saved by commit")


@pytest.fixture
def exit_of(monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code and all that it printed."""
    monkeypatch.setenv("DUALK_BENCH_PEERS", "")

    def run(command, *arguments, listed=""):
        monkeypatch.setenv(devices.VARIABLE, listed)
        monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            command.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def asv_run(small, tmp_path):
    config = json.loads((ROOT / "asv.conf.json").read_text()) | {
        "repo": str(ROOT),
        "benchmark_dir": str(ROOT / "asv_bench/benchmarks"),
        "results_dir": str(tmp_path / "results"),
        "env_dir": str(tmp_path / "env"),
    }
    (file := tmp_path / "asv.conf.json").write_text(json.dumps(config))
    machines = {"version": 1, "small": {"machine": "small"}}
    (tmp_path / ".asv-machine.json").write_text(json.dumps(machines))
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])

    def run(pattern):
        options = "--quick", "--python=same", "--show-stderr", "--config", file, "--bench", pattern
        output = run_python(
            "-m", "asv", "run", *options, HOME=tmp_path, ASV_PYTHONPATH=path, **small
        )
        assert "failed" not in output
        assert "DUALK_BENCH_DEVICES leaves out cuda" in output
        return output

    return run


@needs_git
def test_asv_runs_a_benchmark(asv_run):
    assert re.search(r"block +float32 +n/a +n/a +\d", asv_run(r"moves\.Reset\."))


@needs_git
@pytest.mark.thorough
def test_asv_runs_every_benchmark(asv_run):
    # Here each class of peers would import PyTorch anew.
    output = asv_run(r"(?<!Peers)\.track")
    assert not [name for name in suite.classes() if name not in output and "Peers" not in name]


@needs_git
def test_asv_writes_no_tracked_file():
    listing = ["git", "ls-files", stored.RESULTS / "benchmarks.json"]
    assert not subprocess.check_output(listing, cwd=ROOT)


@pytest.mark.parametrize(("extras", "requirement"), [("", "a.whl"), ("cuda", "a.whl[cuda]")])
def test_asv_installs_only_the_extras_that_are_named(extras, requirement, monkeypatch):
    [command] = json.loads((ROOT / "asv.conf.json").read_text())["install_command"]
    _, _, script, wheel = command.split()
    commands = []
    monkeypatch.setenv("DUALK_BENCH_EXTRAS", extras)
    monkeypatch.setattr(sys, "argv", [script, wheel.format(wheel_file="a.whl")])
    monkeypatch.setattr(subprocess, "call", commands.append)
    with pytest.raises(SystemExit):
        runpy.run_path(script.format(conf_dir=ROOT))
    assert commands == [[sys.executable, "-m", "pip", "install", requirement]]


@needs_git
def test_the_benchmarks_are_saved_beside_their_peers(small, tmp_path):
    # Those that compile from nothing are left to the thorough test, and CLBlast takes minutes.
    warm = r"^(?!overhead\.Compile\.|fused\.FirstCall\.)"
    chosen = "--bench", warm, "--only", "peer=numpy,torch:cpu,nengo_ocl:cpu"
    run_python("-m", "asv_bench.save", "here", "--peers", "--results", tmp_path, *chosen, **small)
    program = (
        "import sys, pathlib; from asv_bench import frames;"
        "paired = frames.against_peers(frames.load(pathlib.Path(sys.argv[1])));"
        "print(*paired.query('speedup > 0').op)"
    )
    assert {"multi_gemv", "matmul", "reduce", "copy"} <= {
        *run_python("-c", program, tmp_path, **small).split()
    }
    assert (tmp_path / "here/machine.json").exists()
    with pytest.raises(FileNotFoundError, match="no results of the current benchmarks"):
        frames.load(tmp_path)


def test_compare_measures_each_named_device_and_prints_as_it_goes(small, cpu):
    both = small | {"DUALK_BENCH_DEVICES": f"{cpu.name},numpy"}
    run = attempt_python("-m", "asv_bench.compare", "moves.Reset", **both)
    assert run.returncode == 0, run.stderr
    assert re.findall(r"moves.Reset, µs \| (\S+) \|", run.stdout) == [cpu.name, "numpy"]
    assert len(re.findall(r"moves.Reset block float32 \S+ [\d.,]+ µs", run.stderr)) == 2


def test_a_case_is_printed_before_the_next_begins(cpu, monkeypatch, capsys):
    monkeypatch.setenv(devices.VARIABLE, cpu.name)
    cases = suite.select([r"Reduce\..*'small', 'float32'.*cpu"])
    printed, begin = [], workers._Worker.begin

    def spy(*arguments, **options):
        printed.append(capsys.readouterr().err)
        begin(*arguments, **options)

    monkeypatch.setattr(workers._Worker, "begin", spy)
    [(_, outcomes)] = workers.measure(cases)
    assert f"sum opencl:cpu: {outcomes[cases[0]].figures['seconds'] * 1e6:,.1f} µs" in printed[1]


def test_a_named_device_takes_the_slot_of_its_kind(cpu, monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, f"opencl:{cpu.index}")
    assert devices.device_named("opencl:cpu") is cpu
    with pytest.raises(Absent, match="leaves out opencl:gpu"):
        devices.device_named("opencl:gpu")


@pytest.mark.parametrize("command", [compare, save])
@pytest.mark.parametrize(
    ("arguments", "listed", "message"),
    [
        (["--only", "dtype=float33"], "", "no benchmark has dtype=float33"),
        (["--bench", "conv3d"], "", "no case matches 'conv3d'"),
        ([], "opencl:99", "DUALK_BENCH_DEVICES: device 'opencl:99' is not available"),
        ([], "gpu", "DUALK_BENCH_DEVICES: device 'gpu' is not a device's name"),
    ],
)
def test_bad_choices_are_refused(command, arguments, listed, message, exit_of):
    code, printed = exit_of(command, *arguments, listed=listed)
    assert code == 2
    assert message in printed


def test_save_refuses_what_it_would_file_wrongly(cpu, exit_of, monkeypatch):
    assert "would both be saved as opencl:cpu" in exit_of(save, listed=f"{cpu.name},numpy")[1]
    assert "its times are not saved" in exit_of(save, listed="numpy")[1]
    monkeypatch.setattr(save, "SMALL", True)
    assert "DUALK_BENCH_SMALL is set" in exit_of(save)[1]


@pytest.mark.parametrize("option", ["--no-peers", "--compile-only"])
def test_comparing_nothing_is_a_failure(option, cpu, exit_of):
    code, printed = exit_of(
        compare, "moves.Reset", "--only", "device=cuda", option, listed=cpu.name
    )
    assert code == "nothing was measured"
    assert "leaves out cuda" in printed


@needs_git
def test_saving_nothing_is_a_failure(cpu, exit_of, tmp_path):
    chosen = "--bench", r"moves\.Reset\..*'cuda'", "--results", tmp_path
    assert exit_of(save, "here", *chosen, listed=cpu.name)[0] == "nothing was measured"
    assert not (tmp_path / "here").exists()


def test_one_failed_case_is_a_failure():
    outcomes = [Outcome({"seconds": 1.0}), Outcome({}, failure="wrong")]
    assert workers.complaint(outcomes[:1]) is None
    assert workers.complaint(outcomes) == "1 of 2 cases failed"
