"""Starting the OpenCL runtimes, and listing their devices."""

from __future__ import annotations

import os
import shutil
import site
import sysconfig
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyopencl as cl

from dualk.runtime import exits, forks
from dualk.runtime.device import DeviceError

_KINDS = "gpu", "cpu", "accelerator", "simulator"


def listed_devices() -> list[Any]:
    """PyOpenCL's devices, best first: discrete GPUs, integrated ones, CPUs, and the rest."""
    _announce_intel_runtime()
    _give_pocl_a_folder()
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"no OpenCL runtime was found ({error})") from error
    handles, failure = [], None
    for platform in platforms:
        try:
            handles += platform.get_devices()
        except cl.Error as error:
            failure = f"an OpenCL runtime cannot list its devices ({error})"
    # After a fork NVIDIA's fails so, and its devices' names must not pass to other devices.
    if failure and (not handles or forks.may_be_child()):
        raise DeviceError(failure)
    # A driver that is registered twice lists its devices twice.
    usable = [each for each in dict.fromkeys(handles) if each.available and each.compiler_available]
    return sorted(usable, key=_rank)


def kind_of(handle: Any) -> Literal["gpu", "cpu", "accelerator", "simulator"]:
    """A device's `kind`. FPGAs and their emulators are accelerators."""
    if "Oclgrind" in handle.platform.name:
        return "simulator"
    if handle.type & cl.device_type.CPU:
        return "cpu"
    return "gpu" if handle.type & cl.device_type.GPU else "accelerator"


def is_nvidias(handle: Any) -> bool:
    """Whether NVIDIA's own driver runs a device. PoCL's CUDA devices have its extension too."""
    return bool(handle.platform.name == "NVIDIA CUDA")


def knows_kernel_limits(handle: Any) -> bool:
    """Whether a driver's limit for a kernel is real. Two give one number, and run larger groups."""
    is_early_rusticl = handle.platform.name == "rusticl" and handle.driver_version.startswith("22.")
    return not (is_nvidias(handle) or is_early_rusticl)


def advice() -> str | None:
    """What to do if the `cpu` extra is installed, and yet the OpenCL loader does not have it."""
    library = _intel_runtime()
    if library is None:
        return None
    with suppress(cl.Error):
        if any(each.name == "Intel(R) OpenCL" for each in cl.get_platforms()):
            return None
    return (
        "install your GPU's OpenCL driver; the 'cpu' extra is installed but was not loaded, as "
        "happens if OpenCL starts before dualk: call dualk.devices() first, or set "
        f"OCL_ICD_FILENAMES={library}"
    )


def _rank(handle: Any) -> tuple[Any, ...]:
    """A device's place in the order. Compute units differ in size from one maker to the next."""
    kind, is_integrated = kind_of(handle), False
    # OpenCL has no other way to tell, and has deprecated this one.
    with suppress(cl.Error):
        is_integrated = kind == "gpu" and bool(handle.host_unified_memory)
    return _KINDS.index(kind), is_integrated, -handle.max_compute_units, not is_nvidias(handle)


def _intel_runtime() -> Path | None:
    """The library of the `cpu` extra, in this environment or where `pip install --user` puts it."""
    roots = [sysconfig.get_path("data"), *([site.getuserbase()] if site.ENABLE_USER_SITE else [])]
    names = "lib/libintelocl.so", "Library/bin/intelocl64.dll"
    return next(
        filter(os.path.exists, (Path(root, name) for root in roots for name in names)), None
    )


def _announce_intel_runtime() -> None:
    """Name the `cpu` extra's library to the OpenCL loader, which its install does not do."""
    known = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    if (library := _intel_runtime()) and str(library) not in known:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [*known, str(library)]))


def _give_pocl_a_folder() -> None:
    """Give PoCL a temporary cache if it cannot write its own, or it would show no device."""
    if "POCL_CACHE_DIR" in os.environ or os.name != "posix":
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl/kcache")
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return
    with suppress(OSError):
        os.environ["POCL_CACHE_DIR"] = made = tempfile.mkdtemp(prefix="dualk-pocl-")
        exits.last_thing(partial(shutil.rmtree, made, ignore_errors=True))
