"""Array kernels with one spec and two back ends: Numba CUDA and OpenCL."""

from importlib import import_module
from typing import TYPE_CHECKING

from dualk import lazy, old_names, operators
from dualk.runtime import forks  # noqa: F401 (it counts forks from now on)

__version__ = "0.2.0"
__all__ = [
    "Array",
    "Device",
    "DeviceError",
    "Elementwise",
    "Op",
    "Ragged",
    "Recording",
    "Sparse",
    "Terms",
    "Tuning",
    "asarray",
    "call_on_host",
    "device",
    "devices",
    "elementwise",
    "empty",
    "ops",
    "ragged",
    "record",
    "sparse",
    "terms",
    "tune",
    "zeros",
]

if TYPE_CHECKING:
    from dualk import ops
    from dualk.arrays.array import Array
    from dualk.arrays.creation import asarray, empty, ragged, zeros
    from dualk.arrays.ragged import Ragged
    from dualk.arrays.sparse import Sparse, sparse
    from dualk.arrays.terms import Terms, terms
    from dualk.dispatch import Op
    from dualk.ops.fused.function import Elementwise, elementwise
    from dualk.recording import Recording, call_on_host, record
    from dualk.runtime.device import Device, DeviceError
    from dualk.runtime.discovery import device, devices
    from dualk.tuning.search import Tuning, tune
else:
    lazy.export_lazily(
        globals(),
        {
            "arrays.array": "Array",
            "arrays.creation": "asarray empty ragged zeros",
            "arrays.ragged": "Ragged",
            "arrays.sparse": "Sparse sparse",
            "arrays.terms": "Terms terms",
            "dispatch": "Op",
            "nengo": "nengo",
            "ops": "ops",
            "ops.fused.function": "Elementwise elementwise",
            "recording": "Recording call_on_host record",
            "runtime.device": "Device DeviceError",
            "runtime.discovery": "device devices",
            "torch": "torch",
            "tuning.search": "Tuning tune",
        },
    )

old_names.install()
operators.get = lambda: import_module("dualk.ops")
