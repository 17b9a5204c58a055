"""Helper processes that compile a CUDA device's kernels. The driver is a mock."""

import time
from unittest import mock

import numpy as np
import pytest

from dualk.runtime import children, kernel_cache
from dualk.runtime.device import Parameter
from tests.helpers.subprocesses import run_python

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

from kernels_cuda import parallel, runtime
from kernels_cuda.convolution.slope import slope_kernel

REAL, INDEX = np.dtype(np.float32), np.dtype(np.int64)
SIGNATURE = (*[Parameter(REAL, True)] * 3, Parameter(INDEX, True), Parameter(INDEX, False))
KERNELS = [slope_kernel(REAL, name) for name in ("relu", "tanh", "sigmoid")]


@pytest.fixture
def mocked(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "compilations", kernel_cache.Compilations())
    monkeypatch.setattr(parallel, "_cores", lambda: 3)
    monkeypatch.setattr(parallel, "_IDLE_SECONDS", 0.1)
    monkeypatch.setattr(runtime, "backlog", parallel.Backlog())
    monkeypatch.setattr(runtime, "driver", mock.Mock())
    monkeypatch.setattr(runtime, "checked", lambda outcome: b"a mock")
    monkeypatch.setattr(runtime.CudaDevice, "_in_context", mock.Mock())
    monkeypatch.setattr(runtime.CudaDevice, "_attribute", lambda _, name: 9 * ("MAJOR" in name))
    return runtime.CudaDevice(0)


def load(mocked, kernels):
    return [mocked.load(kernel, SIGNATURE, (1,), 128, ()) for kernel in kernels]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_helpers():
    wait_until(lambda: not runtime.backlog._helpers)


@pytest.fixture
def helpers_run(monkeypatch):
    """Makes the helpers run a program of the test's, and gives the list of those that started."""
    start, started = children.start, []

    def use(program):
        def start_program(_):
            started.append(start(["-c", program]))
            return started[-1]

        monkeypatch.setattr(children, "start", start_program)
        return started

    yield use
    for helper in started:
        helper.kill()


def test_helpers_compile_a_plan_ahead(mocked):
    launches = load(mocked, KERNELS)
    mocked.compile_ahead()
    wait_for_helpers()
    for launch in launches:
        launch.load()
    assert kernel_cache.compilations.count == 0


def test_helpers_compile_the_rest_of_a_plan(mocked):
    first, *rest = load(mocked, KERNELS)
    first.load()
    wait_for_helpers()
    for launch in rest:
        launch.load()
    assert kernel_cache.compilations.count == 1


def test_a_call_waits_for_the_kernel_that_a_helper_has_begun(mocked):
    (launch,) = load(mocked, KERNELS[:1])
    mocked.compile_ahead()
    wait_until(lambda: not runtime.backlog._offered)
    launch.load()
    assert kernel_cache.compilations.count == 0


@pytest.mark.parametrize(
    "program",
    [
        "input()",
        "print(flush=True); import os; os.read(0, 1)",
        "print(flush=True); import time; time.sleep(200)",
    ],
    ids=["never ready", "dies at work", "hangs at work"],
)
def test_a_call_does_without_a_helper_that_fails(mocked, helpers_run, monkeypatch, program):
    monkeypatch.setattr(parallel, "_LONGEST_WAIT_SECONDS", 0.1 if "sleep" in program else 1000)
    started, launches = helpers_run(program), load(mocked, KERNELS)
    mocked.compile_ahead()
    for launch in launches:
        launch.load()
    assert (kernel_cache.compilations.count, len(started)) == (3, 2)


def test_helpers_start_early_once_for_a_cache_and_end_when_idle(mocked, helpers_run):
    started = helpers_run("print(flush=True); input()")
    for _ in range(2):
        runtime.backlog.expect("tests", helpers=3)
        wait_until(lambda: all(helper.returncode is not None for helper in started))
    assert len(started) == 2


def test_helpers_end_with_the_program():
    program = """
import subprocess, sys
from dualk.runtime import children
from kernels_cuda import parallel
linger = [sys.executable, "-c", "import time; time.sleep(20); exit('alive')"]
children.start = lambda _: subprocess.Popen(linger, stdout=subprocess.PIPE, stderr=sys.stdout)
parallel._cores, parallel.cache_key = lambda: 3, str
backlog = parallel.Backlog()
backlog.add((0,)), backlog.offer(), print(len(backlog._helpers))
"""
    assert run_python("-c", program) == "1\n"
