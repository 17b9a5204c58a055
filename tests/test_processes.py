"""The disk cache, the command line, and what only a new process shows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dualk import kernel_cache
from tests.subprocesses import run_python

PROGRAM = """
import sys, numpy as np, dualk
from dualk import kernel_cache, ops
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

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(compilations, range(8))) > 0
    assert compilations() == 0


def test_exit_while_kernels_run(accelerator):
    program = """
import sys, dualk
array = dualk.empty(1 << 25, device=sys.argv[1])
for value in range(10):
    array[...] = value
print("queued")
"""
    assert run_python("-c", program, accelerator.name) == "queued\n"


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
