"""Array kernels with one spec and two back ends: Numba CUDA and OpenCL."""

import importlib.util
from typing import TYPE_CHECKING

from dualk.runtime import forks  # noqa: F401 (it counts forks from now on)

if TYPE_CHECKING:
    from dualk import ops
    from dualk.arrays.array import Array
    from dualk.arrays.creation import asarray, empty, ragged, zeros
    from dualk.arrays.ragged import Ragged
    from dualk.arrays.terms import Terms, terms
    from dualk.recording import Recording, record
    from dualk.recording.host import call_on_host
    from dualk.runtime.device import Device, DeviceError
    from dualk.runtime.discovery import device, devices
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

_NAMES_BY_MODULE = {
    "arrays.array": ["Array"],
    "arrays.creation": ["asarray", "empty", "ragged", "zeros"],
    "arrays.ragged": ["Ragged"],
    "arrays.terms": ["Terms", "terms"],
    "runtime.device": ["Device", "DeviceError"],
    "runtime.discovery": ["device", "devices"],
    "recording.host": ["call_on_host"],
    "recording": ["Recording", "record"],
    "tuning.search": ["Tuning", "tune"],
}


def __getattr__(name: str) -> object:
    """Each name is imported on first use, so a program pays only for what it needs."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"dualk.{module}"), name)
            return globals()[name]
    if name.isidentifier() and importlib.util.find_spec(f"dualk.{name}"):
        return importlib.import_module(f"dualk.{name}")
    raise AttributeError(f"module 'dualk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
