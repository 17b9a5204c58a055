"""Starting the OpenCL runtimes, and listing their devices."""

from __future__ import annotations

import atexit
import os
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pyopencl as cl

from dualk.runtime import forks
from dualk.runtime.device import DeviceError


def listed_devices() -> list[Any]:
    """GPUs first, and larger ones before smaller."""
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
    kinds = "gpu", "cpu", "simulator"
    return sorted(usable, key=lambda each: (kinds.index(kind_of(each)), -each.max_compute_units))


def kind_of(handle: Any) -> Literal["gpu", "cpu", "simulator"]:
    if "Oclgrind" in handle.platform.name:
        return "simulator"
    return "cpu" if handle.type & cl.device_type.CPU else "gpu"


def _announce_intel_runtime() -> None:
    """The runtime of the `cpu` extra is not registered with the OpenCL loader by its install."""
    root = Path(sysconfig.get_path("data"))
    known = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    for library in (root / "lib/libintelocl.so", root / "Library/bin/intelocl64.dll"):
        if library.exists() and str(library) not in known:
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [*known, str(library)]))


def _give_pocl_a_folder() -> None:
    """PoCL shows no device if it cannot write its own cache, as in a read-only container."""
    if "POCL_CACHE_DIR" in os.environ or os.name != "posix":
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl/kcache")
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return
    with suppress(OSError):
        os.environ["POCL_CACHE_DIR"] = made = tempfile.mkdtemp(prefix="dualk-pocl-")
        atexit.register(_remove_unless_forked, made, os.getpid())


def _remove_unless_forked(folder: str, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)
