"""Calls that come again with the same views and values, and so need no checks and no binding."""

from __future__ import annotations

import hashlib
import operator
import struct
from array import array
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dualk.arrays.array import Array, Named
from dualk.arrays.imports import torch_view
from dualk.arrays.ragged import Ragged
from dualk.dispatch.plans import Plan
from dualk.dispatch.staging import Stage
from dualk.runtime.device import Command, Device, chain
from dualk.runtime.memory import Block, DevicePointer

_MOST_PLACES = 4
"""The pool gives a loop that drops its results the same few blocks in turn."""
_LARGEST_KEPT_SCRATCH = 1 << 20
"""More is taken from the pool for each call."""
_PLAIN = frozenset({int, str})

Getter = Callable[[Mapping[Any, Any]], Any]
"""Finds a result among a call's arguments, by name, and its new arrays, by number."""


class Repeat:
    """It keeps none of the call's arrays alive, and is found only by those same views."""

    def __init__(
        self,
        plan: Plan,
        scratch: Block | None,
        makers: list[Callable[[], Any]],
        result: Getter,
        lenders: Collection[Any],
    ):
        self.plan = plan
        self.scratch = scratch if plan.scratch_bytes <= _LARGEST_KEPT_SCRATCH else None
        self.nbytes = plan.table_bytes + (plan.scratch_bytes if self.scratch else 0)
        self._takes_scratch = self.scratch is not scratch
        # A graph starts sooner than even one launch. But borrowed memory may be freed and
        # allocated again between calls, which the driver's copies in a graph do not allow.
        self._join = chain if lenders else plan.device.record
        self._lenders = lenders
        """The streams of the libraries whose memory it borrows."""
        self._makers = makers
        self._result = result
        self._commands: dict[tuple[DevicePointer, ...], list[Command] | Command] = {}
        """By where the new arrays and the scratch space lie. A list has not yet come again."""

    @classmethod
    def of(
        cls, plan: Plan, scratch: Block | None, stage: Stage, given: dict[str, Any], result: Any
    ) -> Repeat | None:
        """None if the call made temporaries, which are gone."""
        results = result if isinstance(result, tuple) else [result]
        if not all(any(new is each for each in results) for new in stage.allocated):
            return None
        getter = _getter({**given, **dict(enumerate(stage.allocated))}, result)
        return getter and cls(plan, scratch, [*map(_maker, stage.allocated)], getter, stage.lenders)

    def learn(
        self, allocated: Sequence[Array | Ragged], scratch: Block | None, commands: list[Command]
    ) -> None:
        places = _places(allocated) + (
            (scratch.pointer,) if scratch and self._takes_scratch else ()
        )
        newest = [*self._commands.items()][1 - _MOST_PLACES :]
        self._commands = dict([*newest, (places, commands)])

    def run(self, arguments: dict[Any, Any]) -> Any:
        """The result; or None, with nothing run, if the new arrays lie elsewhere this time."""
        places: tuple[DevicePointer, ...] = ()
        if self._makers:
            allocated = [make() for make in self._makers]
            places, arguments = _places(allocated), arguments | dict(enumerate(allocated))
        if self._takes_scratch:
            scratch = self.plan.device.pool.take_for_one_call(self.plan.scratch_bytes)
            places += (scratch.pointer,)
        known = self._commands
        command = known.get(places)
        if command is None:
            return None
        if isinstance(command, list):
            command = known[places] = self._join(command)
        device = self.plan.device
        for stream in self._lenders:
            device.wait_for(stream)
        device.submit(command)
        for stream in self._lenders:
            device.signal(stream)
        return self._result(arguments)


def _places(allocated: Sequence[Array | Ragged]) -> tuple[DevicePointer, ...]:
    return tuple([each.bases[0] for each in allocated])


def _maker(new: Array | Ragged) -> Callable[[], Array | Ragged]:
    device, dtype = new.device, new.dtype
    if isinstance(new, Ragged):
        return partial(Ragged.allocate, device, dtype, new.layout)
    shape, strides, nbytes = new.shape, new.strides, new.nbytes

    def make() -> Array:
        block = device.pool.take(nbytes)
        return Array(device, block, block.pointer, shape, strides, dtype)

    return make


def _getter(values: Mapping[Any, Any], result: Any) -> Getter | None:
    if result is None:
        return lambda _: None
    for name, value in values.items():
        if value is result:
            return operator.itemgetter(name)
        for index, item in enumerate(value if isinstance(value, tuple) else ()):
            if item is result:
                return partial(_item, name, index)
    if isinstance(result, tuple):
        kind = type(result)
        getters: list[Any] = [_getter(values, each) for each in result]
        return (lambda values: kind(*[get(values) for get in getters])) if all(getters) else None
    return None


def _item(name: str, index: int, values: Mapping[Any, Any]) -> Any:
    return values[name][index]


def fingerprint(values: Any) -> tuple[Hashable, ...] | None:
    """A key that is equal only for the same operands and values; None if they can change."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if value is None or kind is int or kind is str:
            key.append(value)
        elif isinstance(value, Named):
            key.append((Named, value.token))
        elif kind is tuple and {*map(type, value)} <= _PLAIN:
            key.append((kind, value))
        elif kind is float:
            # Not the value, since 0.0 == -0.0 and 1.0 == 1.
            key.append(struct.pack("d", value))
        elif kind is bool or isinstance(value, Device):
            key.append((kind, value))
        elif isinstance(value, np.generic):
            key.append((kind, value.tobytes()))
        elif kind is list and all(type(item) is Array for item in value):
            key.append(hashlib.sha256(array("q", [item.token for item in value])).digest())
        elif (view := torch_view(value)) is not None:
            key.append(view)
        elif isinstance(value, tuple) and (inner := fingerprint(value)) is not None:
            key.append((kind, inner))
        else:
            return None
    return tuple(key)
