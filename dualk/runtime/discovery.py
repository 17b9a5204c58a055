"""Finding devices, and choosing among them by name."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
import warnings
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from dualk.runtime import exits, forks
from dualk.runtime.device import Device, DeviceError


class _Queue(Protocol):
    """A `pyopencl.CommandQueue`."""

    @property
    def int_ptr(self) -> int: ...


DeviceLike = Device | str | _Queue | None
"""What `device=` takes."""


class Backend(NamedTuple):
    """Where a back end is, and what to install if it has no device."""

    module: str
    """Its `discover()` returns the devices, best first. Its `advice()` may replace the remedy."""
    remedy: str


BACKENDS = {
    "cuda": Backend(
        "kernels_cuda.runtime",
        "install NVIDIA's driver and dualk's 'cuda' extra "
        "('cuda12' for drivers before 580, and for GPUs before Turing)",
    ),
    "opencl": Backend(
        "kernels_cl.runtime",
        "install your GPU's OpenCL driver, or for the CPU dualk's 'cpu' extra "
        "or Debian's pocl-opencl-icd",
    ),
    "numpy": Backend("dualk.runtime.host", "install NumPy"),
}


class Survey(NamedTuple):
    """The devices that a back end lists, and why it has no others."""

    devices: list[Device]
    trouble: str = "no such device was found"


_surveys: dict[str, Survey] = {}
_lock = forks.new_lock(threading.RLock)
exits.last_thing(_lock.acquire)


def devices() -> list[Device]:
    """List every device that works, best first.

    Returns
    -------
    list of Device
        CUDA's GPUs; OpenCL's discrete GPUs, integrated GPUs, CPUs and accelerators; NumPy; and
        any simulators. `python -m dualk devices` says why a device is not among them.

    Examples
    --------
    >>> "numpy" in [device.name for device in dualk.devices()]
    True
    """
    found = [device for backend in BACKENDS for device in survey(backend).devices]
    found = [device for device in found if not device.fault()]
    return sorted(found, key=lambda device: device.kind == "simulator")


def device(name: DeviceLike = None) -> Device:
    """Get a device by its name, or the default one.

    Parameters
    ----------
    name : str, Device or pyopencl.CommandQueue, optional
        A back end ("cuda", "opencl" or "numpy"), alone or with a number ("cuda:1") or a kind
        ("opencl:gpu", "opencl:cpu"). A queue gives the device in its context, which then runs on
        that queue. The default is $DUALK_DEVICE, or else the first of `dualk.devices()`.

    Returns
    -------
    Device
        The same object each time.

    Raises
    ------
    DeviceError
        If the device is absent or does not work. The message says what to install.
    ValueError
        If the string is not a device's name.

    Warns
    -----
    RuntimeWarning
        Once, if the default passes over a device that does not work, or falls back to NumPy.

    Examples
    --------
    >>> dualk.device("numpy").kind
    'cpu'
    """
    if isinstance(name, Device):
        return name
    if name is None:
        name = os.environ.get("DUALK_DEVICE")
        if not name:
            return _best()
    if not isinstance(name, str):
        if "pyopencl" in sys.modules and isinstance(name, sys.modules["pyopencl"].CommandQueue):
            in_context: Device = opencl_interchange().device_on(name)
            return in_context
        raise TypeError(f"device must be a Device or its name, not {type(name).__name__}")
    match = re.fullmatch(rf"({'|'.join(BACKENDS)})(?::(\d+|gpu|cpu|accelerator|simulator))?", name)
    if not match:
        raise ValueError(
            f"device {name!r} is not a device's name, such as 'cuda', 'cuda:1', 'opencl', "
            "'opencl:gpu', 'opencl:cpu' or 'numpy'"
        )
    backend, choice = match.groups()
    found = survey(backend).devices
    named = [each for each in found if choice in (None, str(each.index), each.kind)]
    for candidate in named:
        if not candidate.fault():
            return candidate
    if named:
        raise DeviceError(explain_fault(named[0]))
    present = f" ({backend} has {', '.join(map(repr, found))})" if found else ""
    raise DeviceError(f"device {name!r} is not available{present}: {explain_absence(backend)}")


def device_like(backend: str, kind: str, index: int) -> Device:
    """The device of that number if it is of that kind, or else the first that is."""
    found = survey(backend).devices
    is_same = index < len(found) and found[index].kind == kind
    return device(f"{backend}:{index if is_same else kind}")


def _pickled(self: Any) -> tuple[Any, ...]:
    return device_like, self.description


Device.__reduce__ = _pickled  # type: ignore[method-assign]


def survey(backend: str) -> Survey:
    """A back end's devices, working or not. The first call starts it."""
    with _lock:
        if backend not in _surveys:
            try:
                _surveys[backend] = Survey(
                    importlib.import_module(BACKENDS[backend].module).discover()
                )
            except (ImportError, DeviceError) as error:
                is_suspect = isinstance(error, DeviceError) and forks.may_be_child()
                _surveys[backend] = Survey(
                    [], f"{error}; {forks.ADVICE}" if is_suspect else str(error)
                )
        return _surveys[backend]


def opencl_interchange() -> ModuleType:
    """The module that knows PyOpenCL's arrays and queues."""
    return importlib.import_module("kernels_cl.interchange")


def explain_absence(backend: str) -> str:
    """Why a back end lacks a device, and what to do."""
    return f"{survey(backend).trouble.rstrip('.')}; {_remedy(backend)}"


def explain_fault(device: Device) -> str:
    """Why a listed device does not work, and what to do."""
    if device.backend == "cuda":
        # Each of its faults has a remedy of its own.
        return f"{device!r} cannot be used: {device.fault()}"
    return (
        f"{device!r} is broken: {device.fault()}; {_remedy(device.backend)}, "
        "and `python -m dualk devices` tries it again"
    )


def _remedy(backend: str) -> str:
    module, remedy = BACKENDS[backend]
    advice = getattr(sys.modules.get(module), "advice", None)
    return (advice and advice()) or remedy


@cache
def _best() -> Device:
    """The first device that works and is no simulator."""
    for best in (device for backend in BACKENDS for device in survey(backend).devices):
        if best.fault():
            warnings.warn(explain_fault(best), RuntimeWarning, stacklevel=3)
        elif best.kind != "simulator":
            break
    if best.backend == "numpy":
        warnings.warn(
            f"dualk found no CUDA or OpenCL device and runs on NumPy: {_remedy('opencl')}",
            RuntimeWarning,
            stacklevel=3,
        )
    return best
