"""An OpenCL runtime that is listed, and does not work."""

import sys
import time
from types import SimpleNamespace

import pyopencl as cl
import pytest

import dualk
from dualk import __main__
from dualk.runtime import discovery, forks
from kernels_cl import health, platforms, trial
from kernels_cl.runtime import OpenCLDevice

TRIAL = health._TRIAL.read_text("utf-8")


@pytest.fixture
def start(opencl, tmp_path, monkeypatch):
    """Finds the device anew, as another process would, with a given program for its trial."""
    if opencl.capability != (0, 0):
        pytest.skip("NVIDIA's runtime is not put on trial")
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("DUALK_DEVICE", raising=False)
    monkeypatch.setattr(health, "_TRIAL", tmp_path / "trial.py")
    monkeypatch.setattr(discovery, "_best", discovery._best.__wrapped__)
    monkeypatch.setitem(discovery._surveys, "cuda", discovery.Survey([]))

    def find(program):
        health._TRIAL.write_text(program, "utf-8")
        device = OpenCLDevice(0, opencl.handle)
        monkeypatch.setitem(discovery._surveys, "opencl", discovery.Survey([device]))
        return device

    return find


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (TRIAL.replace("mirror[item] =", "mirror[item] :="), "failed.*BUILD_PROGRAM_FAILURE"),
        (TRIAL.replace("] + NUMBER", "]"), "failed .its results are wrong"),
        (TRIAL.replace('"argmax"', '"argmin"'), "failed .its reductions are wrong"),
        ("import os; os.kill(os.getpid(), 9)", "crashed"),
    ],
    ids=["builds nothing", "wrong data", "wrong reduction", "crashes"],
)
def test_it_is_passed_over_and_refused_with_the_reason(start, program, reason):
    start(program)
    with pytest.warns(RuntimeWarning) as warnings:
        assert dualk.device().name == "numpy"
    assert "is broken" in str(warnings[0].message)
    assert [device.name for device in dualk.devices()] == ["numpy"]
    for name in "opencl", "opencl:0":
        with pytest.raises(dualk.DeviceError, match=f"is broken: .*{reason}.*install"):
            dualk.device(name)


@pytest.mark.parametrize("executable", ["", None, "/usr/bin/blender", "/no/such/python"])
def test_with_no_python_to_start_the_trial_runs_in_this_process(start, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(trial, "_SOURCE", trial._SOURCE.replace("] + NUMBER", "]"))
    assert start("").fault() == "a trial kernel failed (its results are wrong)"


def test_the_trial_finds_its_device_among_other_platforms(start, opencl, monkeypatch):
    """A new process may load runtimes that came too late for this one."""
    device = start(TRIAL)
    monkeypatch.setattr(cl, "get_platforms", lambda: [None] * 9 + [opencl.handle.platform])
    assert device.fault() is None


def test_a_hang_is_cut_short(start, monkeypatch):
    monkeypatch.setattr(health, "_TRIAL_SECONDS", 0.2)
    assert "did not finish" in start("import time; time.sleep(60)").fault()


def test_verdicts_are_kept_and_the_devices_command_tries_again(start, capsys):
    assert start("").fault() is None
    assert start("raise SystemExit('no linker')").fault() is None
    __main__.list_devices(None)
    assert "(no linker); install" in capsys.readouterr().out
    assert "no linker" in start("").fault()
    __main__.list_devices(None)
    assert capsys.readouterr().out.startswith("opencl:0")


def test_a_failure_is_not_believed_for_ever(start, monkeypatch):
    assert start("raise SystemExit(1)").fault()
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert start("").fault() is None


def test_a_runtime_that_cannot_list_its_devices_hides_no_other(opencl, monkeypatch):
    def fail():
        raise cl.RuntimeError("no memory")

    broken = SimpleNamespace(get_devices=fail)
    monkeypatch.setattr(cl, "get_platforms", lambda: [broken, opencl.handle.platform])
    assert opencl.handle in platforms.listed_devices()
    monkeypatch.setattr(forks, "may_be_child", lambda: True)
    monkeypatch.setattr(discovery, "_surveys", {})
    with pytest.raises(dualk.DeviceError, match=r"cannot list its devices.*'spawn'"):
        dualk.device("opencl")
