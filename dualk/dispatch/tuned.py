"""The file of tuned variants: `{"version": 1, "devices": {device: {op: {kind: variant}}}}`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dualk.dispatch.tuning_keys import kind_of
from dualk.runtime.device import Device
from dualk.runtime.kernel_cache import cache_folder, write_atomically

VERSION = 1

Winners = dict[str, dict[str, dict[str, str]]]


def path() -> Path:
    return cache_folder() / f"tuning-v{VERSION}.json"


def tuned_variant(device: Device, op: str, arguments: Mapping[str, Any]) -> str | None:
    by_kind = _winners().get(_name(device), {}).get(op)
    return by_kind.get(kind_of(arguments)) if by_kind else None


def remember(device: Device, op: str, kind: str, variant: str) -> None:
    from filelock import FileLock

    file = path()
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        try:
            winners = _read(file)
        except ValueError as error:
            kept = file.replace(file.with_suffix(".damaged"))
            warnings.warn(f"{error}; it was moved to {kept}", RuntimeWarning, stacklevel=3)
            winners = {}
        winners.setdefault(_name(device), {}).setdefault(op, {})[kind] = variant
        text = json.dumps({"version": VERSION, "devices": winners}, indent=1, sort_keys=True)
        write_atomically(file, text.encode())
    forget()


def forget() -> None:
    """Read the file again at the next call."""
    _winners.cache_clear()


def _name(device: Device) -> str:
    """The hardware, not its number, which can change."""
    return f"{device.backend} {device.hardware}"


@cache
def _winners() -> Winners:
    """Read once, so that a process's defaults change only when it tunes."""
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
    return content["devices"]


def _is_nested(value: Any, depth: int) -> bool:
    if depth == 0:
        return isinstance(value, str)
    return isinstance(value, dict) and all(_is_nested(item, depth - 1) for item in value.values())
