"""Finding devices, and choosing among them by name."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
import warnings
from functools import cache
from typing import Any, NamedTuple

from dualk.backend import Device, DeviceError


class Backend(NamedTuple):
    module: str
    """Has `discover()`, which returns the devices, best first."""
    remedy: str


BACKENDS = {
    "cuda": Backend(
        "kernels_cuda.runtime",
        "install NVIDIA's driver and dualk's 'cuda' extra ('cuda12' for drivers before 580)",
    ),
    "opencl": Backend(
        "kernels_cl.runtime",
        "install your GPU's OpenCL driver, or for the CPU dualk's 'cpu' extra "
        "or Debian's pocl-opencl-icd",
    ),
    "numpy": Backend("dualk.host", "install NumPy"),
}


class Survey(NamedTuple):
    devices: list[Device]
    trouble: str = "no such device was found"


_surveys: dict[str, Survey] = {}
_lock = threading.Lock()


def devices() -> list[Device]:
    """Every usable device, best first: CUDA, OpenCL GPUs, OpenCL CPUs, NumPy."""
    found = [device for backend in BACKENDS for device in survey(backend).devices]
    return sorted(found, key=lambda device: device.kind == "simulator")


def device(name: str | Device | Any = None) -> Device:
    """The device of that name; by default $DUALK_DEVICE, or else the best one.

    Names are "cuda", "cuda:1", "opencl", "opencl:1", "opencl:gpu", "opencl:cpu" and "numpy".
    A `pyopencl.CommandQueue` gives the device in its context, which then runs on that queue.
    """
    if isinstance(name, Device):
        return name
    if name is None:
        name = os.environ.get("DUALK_DEVICE")
        if not name:
            return _best()
    if not isinstance(name, str):
        if "pyopencl" in sys.modules and isinstance(name, sys.modules["pyopencl"].CommandQueue):
            return importlib.import_module("kernels_cl.interchange").device_on(name)
        raise TypeError(f"device must be a Device or its name, not {type(name).__name__}")
    match = re.fullmatch(rf"({'|'.join(BACKENDS)})(?::(\d+|gpu|cpu|simulator))?", name)
    if not match:
        raise ValueError(
            f"device {name!r} is not a device's name, such as 'cuda', 'cuda:1', 'opencl', "
            "'opencl:gpu', 'opencl:cpu' or 'numpy'"
        )
    backend, choice = match.groups()
    found = survey(backend).devices
    for index, candidate in enumerate(found):
        if choice in (None, str(index), candidate.kind):
            return candidate
    present = f" ({backend} has {', '.join(map(repr, found))})" if found else ""
    raise DeviceError(f"device {name!r} is not available{present}: {explain_absence(backend)}")


def survey(backend: str) -> Survey:
    """Start a back end on first use, and see what it has."""
    with _lock:
        if backend not in _surveys:
            try:
                _surveys[backend] = Survey(
                    importlib.import_module(BACKENDS[backend].module).discover()
                )
            except (ImportError, DeviceError) as error:
                _surveys[backend] = Survey([], str(error))
        return _surveys[backend]


def explain_absence(backend: str) -> str:
    return f"{survey(backend).trouble.rstrip('.')}; {BACKENDS[backend].remedy}"


@cache
def _best() -> Device:
    best = next(
        device
        for backend in BACKENDS
        for device in survey(backend).devices
        if device.kind != "simulator"
    )
    if best.backend == "numpy":
        warnings.warn(
            f"dualk found no CUDA or OpenCL device and runs on NumPy: {BACKENDS['opencl'].remedy}",
            RuntimeWarning,
            stacklevel=3,
        )
    return best
