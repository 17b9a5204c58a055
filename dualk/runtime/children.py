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
    arguments: list[str], timeout: float, **environment: str
) -> subprocess.CompletedProcess[bytes]:
    """Run Python to its end, and keep its output."""
    return subprocess.run(
        _command(arguments),
        input=b"",
        env=_environment() | environment,
        capture_output=True,
        timeout=timeout,
    )


def start(arguments: list[str]) -> subprocess.Popen[bytes]:
    """Start Python, with pipes to its input and from its output. Its errors are dropped."""
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(
        _command(arguments), stdin=pipe, stdout=pipe, stderr=nowhere, env=_environment()
    )


def _command(arguments: list[str]) -> list[str]:
    return [sys.executable, "-P", *arguments]


def _environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
