"""Where the tests of dualk.torch run. Without PyTorch they are left out."""

import importlib.util

import pytest

from tests.helpers.devices import skip_simulators

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    import torch


@pytest.fixture
def home(accelerator, monkeypatch):
    """Where tensors live so that the accelerator convolves them."""
    skip_simulators(accelerator)
    if accelerator.backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    monkeypatch.setenv("DUALK_DEVICE", accelerator.name)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return torch.device(accelerator.name if accelerator.backend == "cuda" else "cpu")


@pytest.fixture
def gpu(cuda, monkeypatch):
    if cuda.kind == "simulator" or not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch sees")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return torch.device(cuda.name)


@pytest.fixture
def on_numpy(monkeypatch):
    """For what does not depend on the kernels."""
    monkeypatch.setenv("DUALK_DEVICE", "numpy")
    torch.manual_seed(0)
