"""The file of tuned variants: `{"version": 1, "devices": {device: {op: {kind: variant}}}}`."""

from __future__ import annotations

import json
import warnings
from functools import cache
from pathlib import Path
from typing import Any

from dualk.runtime.device import Device
from dualk.runtime.kernel_cache import cache_folder, write_atomically

VERSION = 1

Winners = dict[str, dict[str, dict[str, str]]]


def path() -> Path:
    """The file's path."""
    return cache_folder() / f"tuning-v{VERSION}.json"


def winners(device: Device, op: str) -> dict[str, str]:
    """The tuned variants of an op on a device, by kind of call."""
    stored = _all_winners()
    return stored.get(_name(device), {}).get(op, {}) if stored else {}


def remember(device: Device, op: str, kind: str, variant: str) -> None:
    """Make a variant the default for a kind of call: in this process, and in the file if it can."""
    try:
        _store(_name(device), op, kind, variant)
        forget()
    except OSError as error:
        message = f"the winner cannot be stored, and holds only in this process: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        _all_winners().setdefault(_name(device), {}).setdefault(op, {})[kind] = variant


def _store(device: str, op: str, kind: str, variant: str) -> None:
    from filelock import FileLock

    file = path()
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        try:
            stored = _read(file)
        except ValueError as error:
            kept = file.replace(file.with_suffix(".damaged"))
            warnings.warn(f"{error}; it was moved to {kept}", RuntimeWarning, stacklevel=4)
            stored = {}
        stored.setdefault(device, {}).setdefault(op, {})[kind] = variant
        text = json.dumps({"version": VERSION, "devices": stored}, indent=1, sort_keys=True)
        write_atomically(file, text.encode())


def forget() -> None:
    """Read the file again at the next call."""
    _all_winners.cache_clear()


def _name(device: Device) -> str:
    """A device's name in the file: its hardware, not its number, which can change."""
    return f"{device.backend} {device.hardware}"


@cache
def _all_winners() -> Winners:
    """The file's contents. It is read once, so defaults change only when this process tunes."""
    try:
        return _read(path())
    except (OSError, ValueError) as error:
        warnings.warn(f"{error}; using the default variants", RuntimeWarning, stacklevel=6)
        return {}


def _read(file: Path) -> Winners:
    if not file.is_file():
        return {}
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        content = None
    is_sound = isinstance(content, dict) and content.get("version") == VERSION
    if not (is_sound and _is_nested(content.get("devices"), depth=3)):
        raise ValueError(f"dualk's tuning file {file} is damaged")
    stored: Winners = content["devices"]
    return stored


def _is_nested(value: Any, depth: int) -> bool:
    if depth == 0:
        return isinstance(value, str)
    return isinstance(value, dict) and all(_is_nested(item, depth - 1) for item in value.values())
