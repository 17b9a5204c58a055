"""The memory that one call borrows from its arguments."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.imports import OWN_TYPES, borrow_host, imported
from dualk.runtime.device import Device
from dualk.runtime.loans import Loan

_PLAIN_ITEMS = OWN_TYPES | {list, tuple}


class Borrower:
    """The arrays that one call has made of other libraries' memory, and of the host's."""

    def __init__(self) -> None:
        self._originals: dict[int, tuple[Any, Any]] = {}
        """By the id of what was imported: that, which keeps the id in use, and the user's own."""
        self._hosts: dict[Hashable, Array | None] = {}
        self.loans: list[Loan] = []

    def import_values(self, names: Sequence[str], values: Sequence[Any]) -> Sequence[Any]:
        """The values, with an Array or an ndarray for each named array of another library."""
        if OWN_TYPES.issuperset(map(type, values)):
            return values
        return [*map(self._import, names, values), *values[len(names) :]]

    def original(self, value: Any) -> Any:
        """What the user gave for an argument or one of its items."""
        return self._originals.get(id(value), (value, value))[1]

    def host(self, name: str, data: np.ndarray, device: Device) -> Array | None:
        """The host's own memory, if the device can use it. One view gives one Array."""
        if not device.shares_host:
            return None
        view = data.ctypes.data, data.shape, data.strides, data.dtype, data.flags.writeable
        if view not in self._hosts:
            self._hosts[view] = borrow_host(data, device, name)
            self._note_loan(self._hosts[view])
        return self._hosts[view]

    @property
    def streams(self) -> list[Any]:
        """The distinct streams of the other libraries' arrays."""
        return (
            [*{id(each.stream): each.stream for each in self.loans}.values()] if self.loans else []
        )

    def hand_back(self) -> None:
        """Put what the owners do next behind the work that is queued now."""
        for loan in self.loans:
            loan.hand_back()

    def _import(self, name: str, value: Any) -> Any:
        if type(value) in OWN_TYPES:
            return value
        if isinstance(value, list | tuple):
            # A tuple of operands may hold lists of arrays, but a list's lists are numbers.
            if {*map(type, value)} <= (_PLAIN_ITEMS if isinstance(value, list) else OWN_TYPES):
                return value
            items = [self._import(f"{name}[{index}]", item) for index, item in enumerate(value)]
            if all(map(operator.is_, items, value)):
                return value
            result: Any = items if isinstance(value, list) else tuple(items)
        elif (result := imported(value, name)) is value:
            return value
        self._note_loan(result)
        self._originals[id(result)] = result, value
        return result

    def _note_loan(self, value: object) -> None:
        if isinstance(value, Array) and isinstance(value.block, Loan):
            self.loans.append(value.block)
