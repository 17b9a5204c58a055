"""Child processes that run Python, with this process's modules."""

import os
import subprocess
import sys
from pathlib import Path


def can_start() -> bool:
    """Whether `sys.executable` is Python. Where Python is embedded, it is the host or empty."""
    program = Path(sys.executable or "").name.lower()
    return program.startswith("python") and not hasattr(sys, "frozen")


def run(
    arguments: list[str], timeout: float, stdin: bytes = b"", **environment: str
) -> subprocess.CompletedProcess[bytes]:
    """Run Python to its end, and keep its output."""
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        input=stdin,
        env=os.environ | environment,
        capture_output=True,
        timeout=timeout,
    )
