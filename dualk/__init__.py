"""Array kernels with one spec and two back ends: Numba CUDA and OpenCL."""

from dualk import ops
from dualk.arrays.array import Array
from dualk.arrays.creation import asarray, empty, ragged, zeros
from dualk.arrays.ragged import Ragged
from dualk.arrays.terms import Terms, terms
from dualk.backend import Device, DeviceError
from dualk.discovery import device, devices
from dualk.merging.host import call_on_host
from dualk.recording import Recording, record
from dualk.tuning.search import Tuning, tune

__all__ = [
    "Array",
    "Device",
    "DeviceError",
    "Ragged",
    "Recording",
    "Terms",
    "Tuning",
    "asarray",
    "call_on_host",
    "device",
    "devices",
    "empty",
    "ops",
    "ragged",
    "record",
    "terms",
    "tune",
    "zeros",
]


def __getattr__(name: str) -> object:
    """`dualk.torch` is imported on first use, since it imports PyTorch."""
    if name != "torch":
        raise AttributeError(f"module 'dualk' has no attribute {name!r}")
    import dualk.torch

    return dualk.torch
