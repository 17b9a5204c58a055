"""Checking and timing the variants of one call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.creation import ragged
from dualk.arrays.layout import VECTOR_BYTES
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse, sparse
from dualk.arrays.transfer import read_span
from dualk.dispatch import Op, Variant, forget_plans, tuned
from dualk.dispatch.checking import flatten, wrong_elements
from dualk.dispatch.reference import on_host
from dualk.dispatch.timing import seconds_on_device
from dualk.runtime import discovery, recorder
from dualk.runtime.device import Device, DeviceError, KernelTooLarge

_RUNS = 5
_SLACK = 32
"""Tolerances are for ordinary data. Constant data can take a right variant this much further."""
_NOISE = 0.02
"""The variant that the rules prefer is kept unless another is faster by more than this share."""


class Tuning(NamedTuple):
    """What `dualk.tune` found."""

    variant: str
    """The winner, which is now the default for this kind of call on this device."""
    seconds: dict[str, float]
    """For one call of each variant that gave the right result."""
    kind: str
    """The name of the kind of call, as in the tuning file."""


def tune(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tuning:
    """Find and store the fastest variant for a call, and for calls like it.

    Parameters
    ----------
    op : callable
        One of the functions in `dualk.ops`, that of an Op of your own, or an Elementwise.
    *args, **kwargs
        The call's arguments. The variants run on copies, so the arrays stay as they are.

    Warns
    -----
    RuntimeWarning
        If a variant gives a wrong result, or the winner cannot be stored for later processes.

    Examples
    --------
    >>> tuning = dualk.tune(dualk.ops.reduce, dualk.asarray(np.ones((30, 20), "f4")), axis=0)
    """
    if kwargs.get("variant") is not None:
        raise ValueError("variant cannot be given, since tune tries them all")
    if recorder.active.recorder is not None:
        raise RuntimeError("tune runs kernels, so it cannot be part of a recording")
    spec, stage, call, _ = Op.call_of(op, *args, **kwargs)
    if call.problem is None:
        raise ValueError(f"this call of {spec.name} has nothing to do, and so nothing to tune")
    device, arguments = stage.device, stage.arguments
    candidates = [variant.name for variant in spec.ranked_variants(call.problem, device)]
    adjustable = [(each, each.settings(call.problem, device)) for each in spec.variants(device)]
    del stage, call
    trials = _Trials(spec, device, arguments)
    for name in candidates:
        trials.time(name)
    for variant, settings in adjustable:
        _search_settings(trials, variant, settings)
    for name in trials.wrong:
        message = f"{spec.name}'s variant {name!r} gave a wrong result on {device!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if not (seconds := trials.seconds):
        raise DeviceError(f"no variant of {spec.name} gave the right result on {device!r}")
    best = _first_of_the_fastest(seconds)
    tuning = Tuning(best, seconds, spec.tuning_key(arguments))
    tuned.remember(device, spec.name, tuning.kind, best)
    forget_plans()
    return tuning


class _Trials:
    """Runs of one call's variants, each on new copies of its arguments."""

    def __init__(self, op: Op, device: Device, arguments: dict[str, Any]):
        self._op, self._device, self._arguments = op, device, arguments
        self._expected, self._allowed = _reference(op, arguments)
        self.seconds: dict[str, float] = {}
        """Of the variants that gave the right result."""
        self.wrong: list[str] = []

    def time(self, variant: str) -> None:
        """Check a variant and time it, unless that is done or it cannot run."""
        if variant in self.seconds or variant in self.wrong:
            return
        trial = self._op.check(self._device, _copy(self._arguments, self._device))
        # The copies may lie so that it does not support them.
        if variant not in (each.name for each in trial._replace(tuned=variant).variants()):
            return
        for output in trial.stage.allocated:
            _poison(output)
        try:
            run = trial.start(variant)
        except KernelTooLarge:
            return
        outcome = zip(_downloaded(trial.call.result), self._expected, self._allowed, strict=True)
        if any(wrong_elements(*each).any() for each in outcome):
            self.wrong.append(variant)
        else:
            self.seconds[variant] = seconds_on_device(self._device, run.command, _RUNS)


def _search_settings(
    trials: _Trials, variant: Variant, settings: Mapping[str, Sequence[str]]
) -> None:
    """Time each value of one setting after another, with the best of those before it."""
    chosen = {keyword: values[0] for keyword, values in settings.items()}
    for keyword, values in settings.items():
        names = {value: variant.with_settings(chosen | {keyword: value}).name for value in values}
        for name in names.values():
            trials.time(name)
        timed = {value: trials.seconds[n] for value, n in names.items() if n in trials.seconds}
        if timed:
            chosen[keyword] = _first_of_the_fastest(timed)


def _first_of_the_fastest(seconds: Mapping[str, float]) -> str:
    return next(each for each in seconds if seconds[each] <= (1 + _NOISE) * min(seconds.values()))


def _reference(op: Op, arguments: dict[str, Any]) -> tuple[list[np.ndarray], list[Any]]:
    """The right outputs, and the error allowed in each."""
    numpy = discovery.device("numpy")
    _, stage, call, _ = op.check(numpy, _copy(arguments, numpy))
    stage.take_snapshots()
    views = on_host(call.arguments)
    with np.errstate(all="ignore"):
        allowed = op.tolerance and op.tolerance(**views)
        op.reference(**views)
    expected = _downloaded(call.result)
    errors = allowed or [None] * len(expected)
    return expected, [None if error is None else _SLACK * error for error in errors]


def _poison(output: Array | Ragged) -> None:
    """Set every bit of a new output. Its memory may still hold another variant's right result."""
    low, high = output.bounds
    if high > low:
        start = output.bases[0]
        output.device.upload(start.moved(low - start.address), np.full(high - low, 0xFF, np.uint8))


def _downloaded(result: Any) -> list[np.ndarray]:
    return result.numpy() if isinstance(result, Ragged) else [a.numpy() for a in flatten(result)]


def _copy(value: Any, device: Device) -> Any:
    """Arguments with a copy in place of each array that a kernel could write."""
    if isinstance(value, dict):
        return {name: _copy(item, device) for name, item in value.items()}
    if isinstance(value, Ragged):
        return ragged(value.numpy(), value.dtype, device=device)
    if isinstance(value, Sparse):
        return sparse(value, device=device)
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
    span = read_span(array.device, array.block, low, high)
    block = device.pool.take(span.size + VECTOR_BYTES)
    start = block.pointer.moved(low % VECTOR_BYTES)
    if span.size:
        device.upload(start, span)
    first = start.moved(array.pointer.address - low)
    return Array(device, block, first, array.shape, array.strides, array.dtype)
