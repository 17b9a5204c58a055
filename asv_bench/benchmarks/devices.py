"""Which device a benchmark's "cuda", "opencl:gpu" or "opencl:cpu" stands for.

These names are slots, so that results mean the same on every machine. Each holds the first device
of its kind, unless DUALK_BENCH_DEVICES names the devices to measure.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import zip_longest
from unittest import mock

import dualk

from .common import DEVICES, PORTABLE, Absent

VARIABLE = "DUALK_BENCH_DEVICES"

Lineup = dict[str, dualk.Device]
"""The device in each slot, for one pass over the cases."""

portable_devices: set[dualk.Device] = set()
"""Those in use, which `dualk.devices()` does not list."""


def is_on_cpu(name: str) -> bool:
    """Of a slot or a peer."""
    return name == "numpy" or name.endswith(":cpu")


def slot_of(device: dualk.Device) -> str:
    if device.backend == "cuda":
        return "cuda"
    return "opencl:cpu" if device.kind == "cpu" else "opencl:gpu"


def listed() -> list[dualk.Device]:
    """The devices that DUALK_BENCH_DEVICES names. Each must exist."""
    names = map(str.strip, os.environ.get(VARIABLE, "").split(","))
    try:
        return [dualk.device(name) for name in names if name]
    except (dualk.DeviceError, ValueError) as error:
        raise ValueError(f"{VARIABLE}: {error}") from None


def lineups(devices: Iterable[dualk.Device]) -> list[Lineup]:
    """The fewest passes that measure all these devices."""
    by_slot = defaultdict(list)
    for device in dict.fromkeys(devices):
        by_slot[slot_of(device)].append(device)
    passes = zip_longest(*by_slot.values())
    return [{slot_of(device): device for device in each if device} for each in passes]


def listed_lineup() -> Lineup:
    """That of DUALK_BENCH_DEVICES, for a run of one pass. It is empty if the variable is."""
    first, *others = lineups(listed()) or [{}]
    if others:
        slot, second = next(iter(others[0].items()))
        raise ValueError(
            f"{VARIABLE}: {first[slot].name} and {second.name} would both be saved as {slot}; "
            "measure one at a time, or both with `python -m asv_bench.compare`"
        )
    return first


def using(lineup: Lineup) -> AbstractContextManager[object]:
    """Measure these devices inside a with block, and in the processes that it starts."""
    names = ",".join(device.name for device in lineup.values())
    return mock.patch.dict(os.environ, {VARIABLE: names})


def device_named(name: str) -> dualk.Device:
    """The device in a slot."""
    if name == PORTABLE:
        if not hasattr(gpu := device_named("opencl:gpu"), "portable"):
            raise Absent("this commit has no portable device")
        portable_devices.add(gpu.portable)
        return gpu.portable
    if name in DEVICES and (lineup := listed_lineup()):
        if name not in lineup:
            raise Absent(f"{VARIABLE} leaves out {name}")
        return lineup[name]
    try:
        return dualk.device(name)
    except dualk.DeviceError as error:
        raise Absent(str(error)) from None
