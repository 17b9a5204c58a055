"""Checking and timing the variants of one call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.creation import ragged
from dualk.arrays.layout import VECTOR_BYTES
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse, sparse
from dualk.dispatch import Op, forget_plans, tuned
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
    del stage, call
    expected, allowed = _reference(spec, arguments)
    seconds = {}
    for variant in candidates:
        trial = spec.check(device, _copy(arguments, device))
        # The copies may lie so that it does not support them.
        if variant not in (each.name for each in trial.variants()):
            continue
        try:
            run = trial.start(variant)
        except KernelTooLarge:
            continue
        outcome = zip(_on_host(trial.call.result), expected, allowed, strict=True)
        if any(wrong_elements(*each).any() for each in outcome):
            message = f"{spec.name}'s variant {variant!r} gave a wrong result on {device!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        else:
            seconds[variant] = seconds_on_device(device, run.command, _RUNS)
    if not seconds:
        raise DeviceError(f"no variant of {spec.name} gave the right result on {device!r}")
    best = next(each for each in seconds if seconds[each] <= (1 + _NOISE) * min(seconds.values()))
    tuning = Tuning(best, seconds, spec.tuning_key(arguments))
    tuned.remember(device, spec.name, tuning.kind, best)
    forget_plans()
    return tuning


def _reference(op: Op, arguments: dict[str, Any]) -> tuple[list[np.ndarray], list[Any]]:
    """The right outputs, and the error allowed in each."""
    numpy = discovery.device("numpy")
    _, stage, call, _ = op.check(numpy, _copy(arguments, numpy))
    stage.take_snapshots()
    with np.errstate(all="ignore"):
        allowed = op.tolerance and op.tolerance(**on_host(call.arguments))
        op.reference(**on_host(call.arguments))
    expected = _on_host(call.result)
    errors = allowed or [None] * len(expected)
    return expected, [None if error is None else _SLACK * error for error in errors]


def _on_host(result: Any) -> list[np.ndarray]:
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
    span = np.empty(high - low, np.uint8)
    block = device.pool.take(span.size + VECTOR_BYTES)
    start = block.pointer.moved(low % VECTOR_BYTES)
    if span.size:
        array.device.download(array.pointer.moved(low - array.pointer.address), span)
        device.upload(start, span)
    first = start.moved(array.pointer.address - low)
    return Array(device, block, first, array.shape, array.strides, array.dtype)
