"""Checking and timing the variants of one call."""

from __future__ import annotations

import statistics
import timeit
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualk import dispatch, ops, recording, specs
from dualk.arrays.array import Array
from dualk.arrays.creation import ragged
from dualk.arrays.layout import VECTOR_BYTES
from dualk.arrays.ragged import Ragged
from dualk.dispatch.checking import flatten, wrong_elements
from dualk.dispatch.tuning_keys import kind_of
from dualk.runtime.device import Command, Device, DeviceError, chain

_REPLAY_SECONDS = 0.005
_MOST_CALLS = 100
_REPLAYS = 5
_NOISE = 0.02
"""The variant that the rules prefer is kept unless another is faster by more than this share."""


class Tuning(NamedTuple):
    variant: str
    """The winner, which is now the default for this kind of call on this device."""
    seconds: dict[str, float]
    """For one call of each variant that gave the right result."""
    kind: str


def tune(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tuning:
    """Find and store the fastest variant for `op(*args, **kwargs)` and calls like it.

    The variants run on copies, so the arrays given stay as they are.
    """
    name = getattr(op, "__name__", "")
    if name not in specs.names() or op is not getattr(ops, name):
        raise TypeError(f"op must be one of the functions in dualk.ops, not {op!r}")
    if kwargs.get("variant") is not None:
        raise ValueError("variant cannot be given, since tune tries them all")
    if recording.active.recording is not None:
        raise RuntimeError("tune runs kernels, so it cannot be part of a recording")
    stage, call = dispatch.prepare_call(name, *args, **kwargs)
    if call.problem is None:
        raise ValueError(f"this call of {name} has nothing to do, and so nothing to tune")
    device, arguments = stage.device, stage.arguments
    candidates = [variant.name for variant in dispatch.ranked_variants(name, call.problem, device)]
    del stage, call
    expected, allowed = _reference(name, arguments)
    seconds = {}
    for variant in candidates:
        trial = _Trial(name, _copy(arguments, device), device)
        if not trial.start(variant):
            continue
        if any(
            wrong_elements(*each).any()
            for each in zip(trial.results(), expected, allowed, strict=True)
        ):
            message = f"{name}'s variant {variant!r} gave a wrong result on {device!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        else:
            seconds[variant] = trial.seconds()
    if not seconds:
        raise DeviceError(f"no variant of {name} gave the right result on {device!r}")
    best = next(each for each in seconds if seconds[each] <= (1 + _NOISE) * min(seconds.values()))
    tuning = Tuning(best, seconds, kind_of(arguments))
    from dualk.dispatch.tuned import remember

    remember(device, name, tuning.kind, best)
    dispatch.forget_plans()
    return tuning


class _Trial:
    """One variant on operands of its own."""

    def __init__(self, op: str, arguments: dict[str, Any], device: Device):
        self._op, self._device = op, device
        self._stage, self._call = dispatch.prepare_call(op, **arguments, device=device)
        self._stage.take_snapshots()

    def start(self, variant: str) -> bool:
        """Run it once. False if the copies of the operands lie so that it cannot serve them."""
        able = dispatch.ranked_variants(self._op, self._call.problem, self._device)
        if variant not in (each.name for each in able):
            return False
        self._plan = dispatch.plan_for(self._op, self._call.problem, self._device, variant)
        self._scratch = self._device.pool.take(self._plan.scratch_bytes)
        self._commands = self._plan.bind(self._call.arguments, self._scratch)
        self._first_run = self._clock(chain(self._commands))
        return True

    def results(self) -> list[np.ndarray]:
        return _on_host(self._call.result)

    def seconds(self) -> float:
        once = self._clock(chain(self._commands))
        calls = min(int(_REPLAY_SECONDS / once), _MOST_CALLS)
        if not calls:
            return min(once, self._first_run)
        replay = self._device.record(self._commands * calls)
        return statistics.median(self._clock(replay) for _ in range(_REPLAYS)) / calls

    def _clock(self, command: Command) -> float:
        def run() -> None:
            self._device.submit(command)
            self._device.synchronize()

        self._device.synchronize()
        return timeit.timeit(run, number=1)


def _reference(op: str, arguments: dict[str, Any]) -> tuple[list[np.ndarray], list[Any]]:
    """The right outputs, and the error allowed in each."""
    from dualk.runtime import discovery
    from dualk.runtime.host import on_host

    spec, numpy = specs.get(op), discovery.device("numpy")
    stage, call = dispatch.prepare_call(op, **_copy(arguments, numpy), device=numpy)
    stage.take_snapshots()
    with np.errstate(all="ignore"):
        allowed = spec.tolerance and spec.tolerance(**on_host(call.arguments))
        spec.reference(**on_host(call.arguments))
    expected = _on_host(call.result)
    return expected, allowed or [None] * len(expected)


def _on_host(result: Any) -> list[np.ndarray]:
    return result.numpy() if isinstance(result, Ragged) else [a.numpy() for a in flatten(result)]


def _copy(value: Any, device: Device) -> Any:
    """Arguments with a copy in place of each array that a kernel could write."""
    if isinstance(value, dict):
        return {name: _copy(item, device) for name, item in value.items()}
    if isinstance(value, Ragged):
        return ragged(value.numpy(), value.dtype, device=device)
    if isinstance(value, Array):
        return _copy_with_gaps(value, device)
    if isinstance(value, np.ndarray) and value.flags.writeable:
        return value.copy("K")
    if isinstance(value, list | tuple):
        copies = [_copy(item, device) for item in value]
        return copies if isinstance(value, list) else tuple(copies)
    return value


def _copy_with_gaps(array: Array, device: Device) -> Array:
    """A copy with the same strides and alignment, since they decide which variant wins."""
    low, high = array.bounds
    span = np.empty(high - low, np.uint8)
    block = device.pool.take(span.size + VECTOR_BYTES)
    start = block.pointer.moved(low % VECTOR_BYTES)
    if span.size:
        array.device.download(array.pointer.moved(low - array.pointer.address), span)
        device.upload(start, span)
    first = start.moved(array.pointer.address - low)
    return Array(device, block, first, array.shape, array.strides, array.dtype)
