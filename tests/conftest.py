"""A test that takes `device` runs on every device; `accelerator`, `cuda` and `opencl` on some.

DUALK_TEST_DEVICES=cuda,opencl:cpu picks devices. DUALK_REQUIRE=cuda,opencl fails on an absence.
"""

import os

import pytest
from hypothesis import HealthCheck, settings

import dualk
import tests.helpers.suites  # noqa: F401 (it imports every op)
from dualk.dispatch import tuned

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def _listed(variable):
    return [name for name in os.environ.get(variable, "").split(",") if name]


@pytest.fixture(autouse=True)
def tuning_file(tmp_path_factory, monkeypatch, request):
    """Tests neither see nor change what the user has tuned."""
    file = tmp_path_factory.getbasetemp() / f"tuning-{id(request)}.json"
    monkeypatch.setattr(tuned, "path", lambda: file)
    tuned.forget()
    yield file
    file.unlink(missing_ok=True)


@pytest.fixture
def without_fusion(monkeypatch):
    """Recordings only merge, as they do where fusion would gain nothing."""
    monkeypatch.setattr("dualk.recording.planning.fused", lambda *arguments: None)


def pytest_sessionstart():
    for name in _listed("DUALK_REQUIRE"):
        try:
            dualk.device(name)
        except dualk.DeviceError as error:
            raise pytest.UsageError(f"DUALK_REQUIRE: {error}") from None


def pytest_generate_tests(metafunc):
    chosen = [dualk.device(name) for name in _listed("DUALK_TEST_DEVICES")] or dualk.devices()
    fixtures = {
        "device": chosen,
        "accelerator": [device for device in chosen if device.backend != "numpy"],
        "cuda": [device for device in chosen if device.backend == "cuda"],
        "opencl": [device for device in chosen if device.backend == "opencl"],
    }
    for name, devices in fixtures.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, devices, ids=lambda device: device.name)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests that take long")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with --thorough")
    config.addinivalue_line("markers", "slow_on_a_cpu: runs on a GPU, or with --thorough")


def _is_slow(item):
    if item.get_closest_marker("slow_on_a_cpu"):
        devices = (each for each in item.callspec.params.values() if isinstance(each, dualk.Device))
        if any(device.kind != "gpu" for device in devices):
            return True
    return item.get_closest_marker("thorough") is not None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]
