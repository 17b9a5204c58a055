"""Whether a listed device really works. Some cannot build a kernel; some give wrong data.

The trial runs in a process of its own, since a broken runtime may abort or hang, and its verdict
is kept on disk, since it takes a second.
"""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import textwrap
import time
import zlib
from pathlib import Path
from typing import Any

import pyopencl as cl

from dualk.runtime import kernel_cache

_TRIAL = Path(__file__).with_name("trial.py")
_TRIAL_SECONDS = 120
_FAULT_SECONDS = 3600
"""How long a failure is believed. Its cause may pass, or be mended."""
_LONGEST_REPORT = 400


def fault_of(handle: Any, afresh: bool) -> str | None:
    """What is wrong with a device, if anything."""
    platform = handle.platform
    # PoCL links each kernel with whichever `ld` it finds.
    key = str(
        (platform.version, handle.name, handle.driver_version, sys.prefix, shutil.which("ld"))
    )
    if not afresh and (stored := kernel_cache.read(key)) is not None:
        when, _, fault = stored.decode().partition(" ")
        if not fault or abs(time.time() - float(when)) < _FAULT_SECONDS:
            return fault or None
    number = secrets.randbits(30) if afresh else zlib.crc32(key.encode()) >> 2
    fault = _try(cl.get_platforms().index(platform), platform.get_devices().index(handle), number)
    kernel_cache.write(key, f"{time.time()} {fault}".encode())
    return fault or None


def _try(*arguments: int) -> str:
    environment = os.environ | {"PYOPENCL_NO_CACHE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        run = subprocess.run(
            [sys.executable, "-P", str(_TRIAL), *map(str, arguments)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"a trial kernel did not finish in {_TRIAL_SECONDS} seconds"
    if not run.returncode:
        return ""
    lines = dict.fromkeys(filter(None, map(str.strip, run.stderr.splitlines())))
    report = textwrap.shorten(" ".join(lines), _LONGEST_REPORT)
    outcome = "crashed" if run.returncode < 0 else "failed"
    return f"a trial kernel {outcome} ({report or f'status {run.returncode}'})"
