"""Imagined GPUs and drivers, with the real assembler; and their arrays."""

import pytest

import dualk
from dualk.arrays import imports
from dualk.runtime import discovery

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

from cuda.bindings import driver, nvjitlink

from kernels_cuda import health, runtime

V100, GTX_1080, H100 = (7, 0), (6, 1), (9, 0)
needs_13 = pytest.mark.skipif(nvjitlink.version()[0] != 13, reason="this is not CUDA 13")


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine a driver and some GPUs, which can be listed and no more."""

    def install(version, *capabilities):
        def attribute(which, index):
            part = which.name.removeprefix("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_")
            return 0, dict(zip(("MAJOR", "MINOR"), capabilities[index], strict=True)).get(part, 1)

        calls = {
            "cuDriverGetVersion": lambda: (0, version),
            "cuDeviceGet": lambda index: (0, index),
            "cuDeviceGetName": lambda size, index: (0, b"imagined"),
            "cuDeviceGetAttribute": attribute,
            "cuDeviceTotalMem": lambda index: (0, 1 << 30),
        }
        for name, call in calls.items():
            monkeypatch.setattr(driver, name, call)
        devices = [runtime.CudaDevice(index) for index in range(len(capabilities))]
        monkeypatch.setitem(discovery._surveys, "cuda", discovery.Survey(devices))
        return devices

    monkeypatch.delenv("DUALK_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "_best", discovery._best.__wrapped__)
    monkeypatch.setattr(health, "fault_of", health.fault_of.__wrapped__)
    monkeypatch.setattr(imports, "_cuda_device", imports._cuda_device.__wrapped__)
    return install


@needs_13
@pytest.mark.parametrize(
    ("version", "capability", "message"),
    [
        (13000, V100, "no compiler for compute capability 7.0; .* 'cuda12' extra"),
        (12080, GTX_1080, "no compiler for compute capability 6.1; .* 'cuda12' extra"),
        (12080, H100, "too old for CUDA 13; install driver 580 .* 'cuda12' extra"),
        (11080, H100, "install NVIDIA's driver 525"),
        (19000, (19, 0), "no compiler for compute capability 19.0; upgrade"),
    ],
)
def test_a_gpu_that_cannot_be_served_is_passed_over(machine, version, capability, message):
    (gpu,) = machine(version, capability)
    assert gpu not in dualk.devices()
    with pytest.warns(RuntimeWarning) as warnings:
        assert dualk.device() is not gpu
    assert "cuda:0: imagined> cannot be used" in str(warnings[0].message)
    with pytest.raises(dualk.DeviceError, match=message):
        dualk.device("cuda")


@needs_13
def test_an_older_linker_does_not_vouch_for_the_compiler(machine, monkeypatch):
    monkeypatch.setattr(health, "_can_assemble", lambda *_: True)
    assert "'cuda12' extra" in machine(13000, V100)[0].fault()


@needs_13
def test_an_old_gpu_hides_no_newer_one(machine):
    _, newer = machine(13000, V100, H100)
    assert dualk.device("cuda") is dualk.devices()[0] is newer


@pytest.mark.parametrize(("version", "extra"), [(13000, "cuda"), (12080, "cuda12")])
def test_a_missing_compiler_names_the_extra_for_the_driver(machine, monkeypatch, version, extra):
    def missing():
        raise RuntimeError("no such library")

    monkeypatch.setattr(nvjitlink, "version", missing)
    assert machine(version, H100)[0].fault().endswith(f"install dualk's '{extra}' extra")


def test_an_empty_array_stays_on_its_gpu(machine, monkeypatch):
    class EmptyCuPyArray:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (0,), "typestr": "<f4", "data": (0, False), "stream": 1}

        def __dlpack_device__(self):
            return 2, 1

    devices = machine(13000, H100, H100)
    monkeypatch.setattr(imports, "_borrow", lambda loan, device, *_: device)
    assert imports.imported(EmptyCuPyArray(), "x") is devices[1]


def test_a_rocm_tensor_is_refused_for_what_it_is(monkeypatch):
    torch = pytest.importorskip("torch")

    class OnAnAmdGpu(torch.Tensor):
        is_cuda, is_cpu = True, False

    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pytest.raises(TypeError, match=r"x is on an AMD GPU.*\.cpu\(\)"):
        imports.imported(torch.ones(3).as_subclass(OnAnAmdGpu), "x")
