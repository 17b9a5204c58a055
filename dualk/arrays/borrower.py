"""The memory that one call borrows from its arguments."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.imports import OWN_TYPES, borrow_host, imported
from dualk.runtime.device import Device
from dualk.runtime.loans import Loan

_PLAIN_ITEMS = OWN_TYPES | {list, tuple}


class Borrower:
    def __init__(self) -> None:
        self._originals: dict[int, Any] = {}
        self._hosts: dict[Hashable, Array | None] = {}
        self._borrowed: list[Any] = []

    def import_arguments(self, arguments: dict[str, Any]) -> None:
        """Put an Array or an ndarray in the place of each array of another library."""
        for name, value in arguments.items():
            if type(value) not in OWN_TYPES:
                arguments[name] = self._import(name, value)

    def original(self, value: Any) -> Any:
        """What the user gave for an argument or one of its items."""
        return self._originals.get(id(value), value)

    def host(self, name: str, data: np.ndarray, device: Device) -> Array | None:
        """The host's own memory, if the device can use it. One view gives one Array."""
        if not device.shares_host:
            return None
        view = data.ctypes.data, data.shape, data.strides, data.dtype, data.flags.writeable
        if view not in self._hosts:
            self._hosts[view] = borrow_host(data, device, name)
            self._borrowed.append(self._hosts[view])
        return self._hosts[view]

    @property
    def loans(self) -> list[Loan]:
        blocks = (array.block for array in self._borrowed if isinstance(array, Array))
        return [block for block in blocks if isinstance(block, Loan)]

    def _import(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            if {*map(type, value)} <= _PLAIN_ITEMS:
                return value
            items = [self._import(f"{name}[{index}]", item) for index, item in enumerate(value)]
            if all(map(operator.is_, items, value)):
                return value
            result: Any = items if isinstance(value, list) else tuple(items)
        elif (result := imported(value, name)) is value:
            return value
        self._borrowed.append(result)
        self._originals[id(result)] = value
        return result
