"""Compiled kernels on disk, shared by all of a user's processes."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from dualk.runtime import garbage, progress

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass
class Compilations:
    """A tally of compiled kernels."""

    count: int = 0
    seconds: float = 0.0


compilations = Compilations()
"""What this process has compiled."""


def cache_folder() -> Path:
    """The folder of all that dualk keeps between runs."""
    return Path(os.environ.get("DUALK_CACHE_DIR") or platformdirs.user_cache_dir("dualk"))


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()


def holds(key: str) -> bool:
    """Whether something is stored for `key`."""
    return os.path.exists(_path(key))


def compiled(key: str, compile_kernel: Callable[[], bytes], afresh: bool = False) -> bytes:
    """The binary stored for `key`, which must hold all that it depends on; or a new one.

    `afresh` replaces a stored binary, which a driver has refused.
    """
    binary = None if afresh else read(key)
    if binary is None:
        start = time.perf_counter()
        with progress.compiling(), garbage.uncollected():
            binary = compile_kernel()
        compilations.count += 1
        compilations.seconds += time.perf_counter() - start
        write(key, binary)
    return binary


def read(key: str) -> bytes | None:
    """The bytes stored for `key`, if they are there and whole."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write(key: str, content: bytes) -> None:
    """Store bytes for `key`. A cache that cannot be written costs only a recompile."""
    with suppress(OSError):
        write_atomically(_path(key), hashlib.sha256(content).digest() + content)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)
