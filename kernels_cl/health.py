"""Whether a listed device really works. Some cannot build a kernel; some give wrong data.

The trial runs in a process of its own, since a broken runtime may abort or hang, and its verdict
is kept on disk, since it takes a few seconds.
"""

from __future__ import annotations

import secrets
import shutil
import subprocess
import sys
import textwrap
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from dualk.runtime import children, kernel_cache
from kernels_cl.compiler import compiler_of

_TRIAL = Path(__file__).with_name("trial.py")
_TRIAL_SECONDS = 120
_FAULT_SECONDS = 3600
"""How long a failure is believed. Its cause may pass, or be mended."""
_LONGEST_REPORT = 400


def fault_of(device: Any, afresh: bool) -> str | None:
    """What is wrong with a device, if anything."""
    # PoCL links each kernel with whichever `ld` it finds, and a CPU gets other kernels than a GPU.
    key = str((compiler_of(device.handle), device.kind, sys.prefix, shutil.which("ld")))
    if not afresh and (stored := kernel_cache.read(key)) is not None:
        when, _, fault = stored.decode().partition(" ")
        if not fault or abs(time.time() - float(when)) < _FAULT_SECONDS:
            return fault or None
    fault = _try(device, secrets.randbits(30) if afresh else zlib.crc32(key.encode()) >> 2)
    kernel_cache.write(key, f"{time.time()} {fault}".encode())
    return fault or None


def _try(device: Any, number: int) -> str:
    if children.can_start():
        with suppress(OSError):
            return _try_in_child(device.hardware, device.handle.driver_version, str(number))
    from kernels_cl import trial

    report = trial.fault_of(device, number)
    return report and f"a trial kernel failed ({_shortened(report)})"


def _try_in_child(*arguments: str) -> str:
    try:
        run = children.run([str(_TRIAL), *arguments], _TRIAL_SECONDS, PYOPENCL_NO_CACHE="1")
    except subprocess.TimeoutExpired:
        return f"a trial kernel did not finish in {_TRIAL_SECONDS} seconds"
    if not run.returncode:
        return ""
    report = _shortened(run.stderr.decode(errors="replace")) or f"status {run.returncode}"
    return f"a trial kernel {'crashed' if run.returncode < 0 else 'failed'} ({report})"


def _shortened(report: str) -> str:
    lines = dict.fromkeys(filter(None, map(str.strip, report.splitlines())))
    return textwrap.shorten(" ".join(lines), _LONGEST_REPORT)
