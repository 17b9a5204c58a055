"""Helper processes that compile a CUDA device's kernels. The driver is a mock."""

import pickle
import threading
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
    monkeypatch.setattr(runtime, "driver", mock.Mock())
    monkeypatch.setattr(runtime, "checked", lambda outcome: b"a mock")
    monkeypatch.setattr(runtime.CudaDevice, "_in_context", mock.Mock())
    monkeypatch.setattr(runtime.CudaDevice, "_attribute", lambda _, name: 9 * ("MAJOR" in name))
    return runtime.CudaDevice(0)


def load(mocked, kernels):
    return [mocked.load(kernel, SIGNATURE, (1,), 128, ()) for kernel in kernels]


def wait_for_helpers():
    for thread in threading.enumerate():
        if thread.name == parallel.__name__:
            thread.join()


def test_helpers_compile_the_rest_of_a_plan(mocked):
    first, *rest = load(mocked, KERNELS)
    first.load()
    wait_for_helpers()
    for launch in rest:
        launch.load()
    assert kernel_cache.compilations.count == 1


def test_a_helper_compiles_ahead(mocked):
    (launch,) = load(mocked, KERNELS[:1])
    mocked.compile_ahead()
    wait_for_helpers()
    launch.load()
    assert kernel_cache.compilations.count == 0


def test_nothing_waits_for_a_helper_and_none_begins_what_is_done(mocked, monkeypatch):
    begun, both_have_begun, release = [], threading.Barrier(3), threading.Event()

    def hang(arguments, timeout, job):
        begun.append(pickle.loads(job)[0])
        both_have_begun.wait(60)
        release.wait(60)
        raise OSError

    monkeypatch.setattr(children, "run", hang)
    launches = load(mocked, KERNELS)
    mocked.compile_ahead()
    both_have_begun.wait(60)
    for launch in launches:
        launch.load()
    release.set()
    wait_for_helpers()
    assert kernel_cache.compilations.count == 3
    assert len(begun) == 2
    assert set(begun) == set(KERNELS[1:])


def test_an_exit_drops_the_kernels_that_are_not_begun():
    program = """
import threading
from dualk.runtime import children
from kernels_cuda import parallel
begun = threading.Barrier(3)
def run(*_):
    print(end="+", flush=True), begun.wait(60), threading.main_thread().join()
children.run, parallel._cores, parallel.cache_key = run, lambda: 3, str
backlog = parallel.Backlog()
for number in range(9):
    backlog.add((number,))
backlog.offer(), begun.wait(60)
"""
    assert run_python("-c", program) == "++"
