"""The disk cache, the command line, and what only a new process shows."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dualk.runtime import kernel_cache
from tests.helpers.subprocesses import attempt_python, run_python

PROGRAM = """
import sys, numpy as np, dualk
from dualk.runtime import kernel_cache
from dualk import ops
source = dualk.asarray(np.arange(12, dtype="f4"), device=sys.argv[1])
alive_at_exit = ops.copy(source[::-3], dualk.zeros(4, device=sys.argv[1]))
with dualk.record(sys.argv[1]) as step:
    ops.copy(source[::-3], alive_at_exit)
step()
assert alive_at_exit.numpy().tolist() == [11, 8, 5, 2]
print(kernel_cache.compilations.count)
"""


def test_processes_share_an_empty_cache_and_a_later_one_compiles_nothing(accelerator, tmp_path):
    def compilations(_=None):
        return int(run_python("-c", PROGRAM, accelerator.name, DUALK_CACHE_DIR=tmp_path))

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(compilations, range(4))) > 0
    assert compilations() == 0


def test_damaged_caches_cost_only_a_recompile(opencl, tmp_path):
    """PyOpenCL keeps a cache too, beside dualk's."""
    caches = {"DUALK_CACHE_DIR": tmp_path / "dualk", "XDG_CACHE_HOME": tmp_path}
    compilations = run_python("-c", PROGRAM, opencl.name, **caches)
    for file in [*tmp_path.glob("dualk/kernels/*"), *tmp_path.glob("pytools/*")]:
        file.write_bytes(file.read_bytes()[40:])
    assert run_python("-c", PROGRAM, opencl.name, **caches) == compilations


def test_no_cache_can_be_written(opencl, tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    (nowhere := tmp_path / "file").touch()
    caches = {"DUALK_CACHE_DIR": nowhere, "XDG_CACHE_HOME": nowhere}
    assert int(run_python("-c", PROGRAM, opencl.name, **caches)) > 0


def test_a_writer_that_is_killed_leaves_no_entry(tmp_path, monkeypatch):
    program = """
import os, pathlib
from dualk.runtime import kernel_cache
def write_half_and_die(path, content):
    path.write_text("half")
    os.kill(os.getpid(), 9)
pathlib.Path.write_bytes = write_half_and_die
kernel_cache.compiled("key", lambda: b"first")
"""
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    assert attempt_python("-c", program).returncode == -9
    assert not kernel_cache.holds("key")
    assert kernel_cache.compiled("key", lambda: b"second") == kernel_cache.read("key") == b"second"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_after_a_fork_a_call_works_or_names_spawn(accelerator):
    lines = run_python("-m", "tests.helpers.forking", accelerator.name).splitlines()
    outcomes = dict(line.rsplit(" ", 1) for line in lines)
    assert outcomes.pop("started by another") in ("works", "refuses")
    assert outcomes == {
        "unstarted": "works",
        "a new call": "refuses",
        "an old array": "refuses",
        "numpy": "works",
    }


def test_exit_while_kernels_run(accelerator):
    program = """
import sys, numpy as np, dualk
array = dualk.empty(1 << 25, device=sys.argv[1])
exported = array.to_pyopencl() if array.device.backend == "opencl" else array.__dlpack__()
copy = None if array.device.kind == "gpu" else False
borrowed = dualk.asarray(np.empty(1 << 24, "f4"), device=array.device, copy=copy)
for value in range(10):
    array[...] = borrowed[...] = value
del borrowed
print("queued")
"""
    run = attempt_python("-c", program, accelerator.name)
    assert (run.returncode, run.stdout, run.stderr) == (0, "queued\n", "")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b""])
def test_a_damaged_entry_is_compiled_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    assert kernel_cache.compiled("key", lambda: b"first") == b"first"
    assert kernel_cache.compiled("key", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert kernel_cache.compiled("key", lambda: b"third") == b"third"


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path / "file"))
    assert kernel_cache.compiled("key", lambda: b"binary") == b"binary"


def test_devices_command(device):
    assert f"{device.name:<10} {device.kind}" in run_python("-m", "dualk", "devices")


def test_demo_command(accelerator):
    output = run_python("-m", "dualk", "demo", "--device", accelerator.name)
    assert accelerator.hardware in output
    assert "relative error" in output
    assert output.count("GB/s") == 3


def test_command_explains_a_missing_device():
    with pytest.raises(AssertionError, match=r"^dualk: device 'cuda:99' is not available"):
        run_python("-m", "dualk", "demo", "--device", "cuda:99")
