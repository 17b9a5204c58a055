import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.runtime import discovery
from tests.helpers.subprocesses import run_python


@pytest.mark.parametrize("backend", discovery.BACKENDS)
def test_back_end_is_present(backend):
    if not discovery.survey(backend).devices:
        pytest.skip(f"NO {backend} DEVICE WAS TESTED: {discovery.explain_absence(backend)}")
    assert dualk.device(backend) is discovery.survey(backend).devices[0]


def test_devices_come_best_first():
    order = [("cuda", "gpu"), ("opencl", "gpu"), ("opencl", "cpu"), ("numpy", "cpu")]
    ranks = [order.index((device.backend, device.kind)) for device in dualk.devices()]
    assert ranks == sorted(ranks)
    assert dualk.devices()[-1].name == "numpy"


def test_a_name_finds_its_device(device, monkeypatch):
    assert dualk.device(device.name) is dualk.device(device) is device
    assert dualk.device(f"{device.backend}:{device.kind}").kind == device.kind
    monkeypatch.setenv("DUALK_DEVICE", device.name)
    assert dualk.device() is dualk.zeros(1).device is device


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("cuda:99", dualk.DeviceError, "install NVIDIA's driver"),
        ("opencl:99", dualk.DeviceError, "pocl-opencl-icd"),
        ("metal", ValueError, "not a device's name"),
        ("cuda:-1", ValueError, "not a device's name"),
        (0, TypeError, "Device or its name"),
    ],
)
def test_bad_names_are_refused(name, error, message):
    with pytest.raises(error, match=message):
        dualk.device(name)


def test_one_call_runs_on_one_device(accelerator):
    here, there = dualk.zeros(3, device=accelerator), dualk.zeros(3, device="numpy")
    with pytest.raises(ValueError, match=f"src is on {accelerator.name} and dst is on numpy"):
        ops.copy(here, there)
    with pytest.raises(ValueError, match="device argument is on numpy"):
        ops.copy(here, here, device="numpy")
    with pytest.raises(ValueError, match="recording is on numpy"), dualk.record("numpy"):
        ops.copy(here, here)


def test_float64_is_refused_where_the_device_lacks_it(device, monkeypatch):
    monkeypatch.setattr(device, "has_float64", False)
    with pytest.raises(dualk.DeviceError, match="float64"):
        dualk.asarray(np.ones(3), device=device)


def test_import_starts_no_back_end():
    loaded = run_python("-c", "import sys; from dualk import *; print(*sys.modules)").split()
    heavy = {"numba", "pyopencl", "cuda", "kernels_cuda", "kernels_cl", "torch"}
    assert not heavy & set(loaded)


@pytest.mark.parametrize("name", dualk.__all__)
def test_any_name_can_be_the_first_that_is_imported(name):
    assert name in dir(dualk)
    assert run_python("-c", f"import dualk; print(dualk.{name}.__name__)").endswith(f"{name}\n")


@pytest.mark.parametrize("make", ["asarray", "ragged"])
def test_bfloat16_can_be_named_before_anything_has_loaded_it(make):
    program = f"import dualk; print(dualk.{make}([[1, 2]], 'bfloat16', device='numpy').dtype)"
    assert run_python("-c", program) == "bfloat16\n"


def test_falling_back_to_numpy_warns_once():
    program = """
import sys, warnings
sys.modules["pyopencl"] = sys.modules["cuda"] = None
import dualk
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    print(dualk.device().name, dualk.device().name, len(seen), "runs on NumPy" in str(seen[0]))
"""
    assert run_python("-c", program, DUALK_DEVICE="").split() == ["numpy", "numpy", "1", "True"]
