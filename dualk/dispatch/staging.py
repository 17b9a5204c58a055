"""One call's operands: checked, brought to its device, and brought back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from dualk import recording
from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.borrower import Borrower
from dualk.arrays.creation import allocate, upload, upload_items
from dualk.arrays.layout import Layout, Shape, axis_order, without_repeats
from dualk.arrays.overlap import (
    Footprint,
    first_duplicates,
    first_overlapping_item,
    is_nested,
    overlaps,
    overlaps_itself,
)
from dualk.arrays.ragged import Ragged
from dualk.runtime import discovery
from dualk.runtime.device import Device
from dualk.runtime.memory import LARGEST_IN_SLAB

Operand = TypeVar("Operand", Array, Ragged)

_LARGE_ITEM = 1 << 20
_twins: WeakKeyDictionary[Ragged, np.ndarray] = WeakKeyDictionary()


def is_many(value: Any) -> bool:
    """Whether an argument is a Ragged or a list of arrays, as against one array's values."""
    if isinstance(value, list | tuple):
        return not value or any(isinstance(item, Array | np.ndarray) for item in value)
    return isinstance(value, Ragged)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


class Stage:
    """What a spec uses to turn the user's arguments into arrays on one device."""

    def __init__(self, arguments: dict[str, Any], device: Any, recording_on: Device | None):
        self.arguments = arguments
        """Changed in place: other libraries' arrays give way to Arrays and ndarrays."""
        self._borrower = Borrower()
        self._borrower.import_arguments(arguments)
        homes = {home: name for name, value in arguments.items() for home in _devices_of(value)}
        self.returns_numpy = not homes and recording_on is None
        if device is not None:
            homes.setdefault(discovery.device(device), "the device argument")
        if recording_on is not None:
            homes.setdefault(recording_on, "the recording")
        if len(homes) > 1:
            places = " and ".join(f"{name} is on {home.name}" for home, name in homes.items())
            raise ValueError(f"a call runs on one device, but {places}")
        self.device = next(iter(homes), None) or discovery.device()
        self.repeatable = True
        """Whether the call touches only memory that its arguments own, and what it `allocated`."""
        self.allocated: list[Array | Ragged] = []
        self._snapshots: list[tuple[Any, Any]] = []
        self._recording = recording_on is not None
        self._given: dict[Array | Ragged, Any] = {}
        self._write_backs: list[Callable[[], None]] = []

    def input(self, name: str, value: Any) -> Array:
        if isinstance(value, Array):
            return value
        if is_many(value) and len(value):
            raise TypeError(f"{name} must be one array, not a {type(value).__name__} of arrays")
        host = host_array(name, value)
        if host.ndim:
            self._refuse_host_operand(name)
            if (borrowed := self._borrow(name, host)) is not None:
                return borrowed
        return self.constant(name, host)

    def constant(self, name: str, values: np.ndarray) -> Array:
        """Host values that are copied now, even in a recording."""
        self.repeatable = False
        return upload(without_repeats(values), self.device, name).broadcast_to(values.shape)

    def read_now(self, value: Any) -> Any:
        """For values that plans are made from: on the host, even in a recording."""
        if not isinstance(value, Array | Ragged):
            return value
        self.repeatable = False
        with recording.paused():
            return value.numpy()

    def coefficient(
        self, name: str, value: Any, dtype: np.dtype, count: int | None = None
    ) -> np.generic | Array:
        """A scalar in the output's dtype or, given their `count`, one for each output.

        It stays a NumPy scalar if it is one value on the host. Otherwise kernels read it from an
        Array, of shape `(count,)` or `()`.
        """
        if is_many(value) and _devices_of(value):
            value = self._gathered_scalars(name, value, dtype)
        values = value if isinstance(value, Array) else host_array(name, value)
        if dtypes.kind(values.dtype) not in "biuf":
            raise TypeError(f"{name} must be real, not {values.dtype}")
        if values.shape not in ((), (count,)):
            wanted = "" if count is None else f" or have one value for each of {count} outputs"
            raise ValueError(f"{name} must be a scalar{wanted}, and has shape {values.shape}")
        if isinstance(values, np.ndarray):
            with np.errstate(over="ignore"):
                host = values.astype(dtype)
            return self.constant(name, host) if host.ndim else dtype.type(host)
        if values.dtype != dtype:
            values = self.snapshot(values, dtype)
        return values.broadcast_to(() if count is None else (count,))

    def inputs(self, name: str, values: Any) -> Ragged:
        if isinstance(values, Ragged):
            return values
        values = self._borrow_large(name, values)
        on_host = [not isinstance(value, Array) for value in values]
        if values and not any(on_host):
            return _gather(name, values)
        self.repeatable = False
        arrays = [host_array(name, v) for v, host in zip(values, on_host, strict=True) if host]
        if any(array.ndim for array in arrays):
            self._refuse_host_operand(name)
        return _mix(name, values, on_host, self._upload_distinct(name, arrays))

    def output(self, name: str, value: Any, *, is_read: bool = True) -> Array:
        """An array to write, checked not to overlap itself."""
        if isinstance(value, Array):
            _check_writeable(name, value.writeable)
            if not is_nested(value):
                _check_disjoint(name, Footprint.of(value))
            return value
        self._check_host_output(name, value)
        if not is_nested(value):
            _check_disjoint(name, Footprint.of_host([value]))
        if (array := self._borrow(name, value)) is None:
            array = self._stand_in(name, value, is_read)
        self._given[array] = value
        return array

    def outputs(self, name: str, values: Any, *, may_repeat: bool = False) -> Ragged:
        """Items to write, which are disjoint or, if they `may_repeat`, the very same view."""
        items = values if isinstance(values, Ragged) else self._listed_outputs(name, values)
        _check_writeable(name, items.writeable)
        twins = output_twins(name, items)
        if not may_repeat:
            repeats = np.flatnonzero((twins != np.arange(len(items))) & (items.layout.sizes > 0))
            if len(repeats):
                raise ValueError(f"{name}[{repeats[0]}] overlaps {name}[{twins[repeats[0]]}]")
        self._given[items] = values
        return items

    def empty(
        self, shape: Shape, dtype: Any, order: Sequence[int] | None = None, name: str = "the result"
    ) -> Array:
        array = allocate(self.device, shape, dtypes.supported(dtype, self.device, name), order)
        self.allocated.append(array)
        return array

    def empty_items(self, layout: Layout, dtype: np.dtype) -> Ragged:
        items = Ragged.allocate(self.device, dtype, layout)
        self.allocated.append(items)
        return items

    def snapshot(self, operand: Operand, dtype: np.dtype | None = None) -> Operand:
        """A copy of an input, made before the call, for one that an output overlaps."""
        dtype = operand.dtype if dtype is None else dtype
        if isinstance(operand, Array):
            distinct = without_repeats(operand)
            copy = self.empty(distinct.shape, dtype, axis_order(operand.strides))
            self._snapshots.append((distinct, copy))
            return copy.broadcast_to(operand.shape)
        layout = Layout.packed(operand.layout.ranks, operand.layout.shapes, dtype.itemsize)
        copies = self.empty_items(layout, dtype)
        self._snapshots.append((operand, copies))
        return copies

    def clear_of(self, operand: Any, *outputs: Array | Ragged) -> Any:
        """An input as it is, or its snapshot if it is an array that an output overlaps."""
        is_array = isinstance(operand, Array | Ragged)
        collides = is_array and any(overlaps(operand, output) for output in outputs)
        return self.snapshot(operand) if collides else operand

    def take_snapshots(self) -> None:
        from dualk import ops

        for source, target in self._snapshots:
            ops.copy(source, target)

    @property
    def lenders(self) -> list[Any]:
        """The distinct streams of the other libraries' arrays."""
        return [*{id(loan.stream): loan.stream for loan in self._borrower.loans}.values()]

    def write_back(self) -> None:
        """Once the launches are queued, give the user's memory its results, and its order."""
        for loan in self._borrower.loans:
            loan.hand_back()
        for write in self._write_backs:
            write()

    def returned(self, result: Any) -> Any:
        """What the user gets for a result: the output that they gave, or a new one."""
        if isinstance(result, tuple):
            return type(result)(*map(self.returned, result))
        if result in self._given or not self.returns_numpy:
            return self._borrower.original(self._given.get(result, result))
        return None if result is None else _to_numpy(result)

    def _borrow(self, name: str, host: np.ndarray) -> Array | None:
        self.repeatable = False
        return self._borrower.host(name, host, self.device)

    def _borrow_large(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        """Each borrowed item takes a launch of its own, so the small ones are left to be packed."""
        if self._recording or not self.device.shares_host:
            return values
        items = list(values)
        for index, item in enumerate(values):
            if isinstance(item, np.ndarray) and _is_large(item):
                borrowed = self._borrow(f"{name}[{index}]", item)
                items[index] = item if borrowed is None else borrowed
        return items

    def _stand_in(self, name: str, output: np.ndarray, is_read: bool) -> Array:
        """An array on the device, whose values go to a host output after the call."""
        if is_read:
            array = upload(output, self.device, name)
        else:
            array = self.empty(output.shape, output.dtype, axis_order(output.strides), name)
        self._write_backs.append(lambda: np.copyto(output, array.numpy()))
        return array

    def _gathered_scalars(self, name: str, values: Any, dtype: np.dtype) -> Array:
        items, gathered = self.inputs(name, values), self.empty((len(values),), dtype)
        if items.layout.ranks.any():
            raise ValueError(f"{name}[{items.layout.ranks.argmax()}] must be a scalar")
        self._snapshots.append((items, Ragged.from_stack(gathered)))
        return gathered

    def _listed_outputs(self, name: str, values: Sequence[Any]) -> Ragged:
        on_host = [not isinstance(value, Array) for value in values]
        if values and not any(on_host):
            return _gather(name, values)
        self.repeatable = False
        arrays = [value for value, host in zip(values, on_host, strict=True) if host]
        for index in np.flatnonzero(on_host).tolist():
            self._check_host_output(f"{name}[{index}]", values[index])
        if arrays:
            _twins_of_disjoint(name, Footprint.of_host(arrays))
        values = self._borrow_large(name, values)
        on_host = [not isinstance(value, Array) for value in values]
        arrays = list(itertools.compress(values, on_host))
        if values and not arrays:
            return _gather(name, values)
        uploaded = self._upload_distinct(name, arrays)

        def write_back() -> None:
            for array, result in zip(arrays, uploaded.numpy(), strict=True):
                np.copyto(array, result)

        self._write_backs.append(write_back)
        return _mix(name, values, on_host, uploaded)

    def _upload_distinct(self, name: str, arrays: list[np.ndarray]) -> Ragged:
        """Items that are one view on the host are one view on the device."""
        if not arrays or any(array.dtype != arrays[0].dtype for array in arrays):
            return upload_items(arrays, self.device, name)
        footprint = Footprint.of_host(arrays)
        distinct, positions = np.unique(first_duplicates(footprint), return_inverse=True)
        chosen = (arrays[index] for index in distinct)
        stored = [without_repeats(array) if 0 in array.strides else array for array in chosen]
        items = upload_items(stored, self.device, name).take(positions)
        return items.broadcast_to(footprint.ranks, footprint.shapes)

    def _check_host_output(self, name: str, value: Any) -> None:
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"{name} is an output, so it must be an array, not {type(value).__name__}"
            )
        self._refuse_host_operand(name)
        _check_writeable(name, value.flags.writeable)
        self.repeatable = False

    def _refuse_host_operand(self, name: str) -> None:
        if self._recording:
            raise TypeError(f"{name} is on the host; a recording takes arrays on its device")


def output_twins(name: str, items: Ragged) -> np.ndarray:
    """For each output, the first that is the same view; a ValueError if any overlap otherwise."""
    if items not in _twins:
        _twins[items] = _twins_of_disjoint(name, Footprint.of(items))
    return _twins[items]


def _twins_of_disjoint(name: str, footprint: Footprint) -> np.ndarray:
    twins = first_duplicates(footprint)
    distinct = np.flatnonzero(twins == np.arange(len(twins)))
    if overlaps_itself(footprint := footprint.take(distinct)):
        item = distinct[first_overlapping_item(footprint)]
        raise ValueError(f"{name}[{item}] overlaps itself or an earlier item of {name}")
    return twins


def _check_disjoint(name: str, footprint: Footprint) -> None:
    if overlaps_itself(footprint):
        raise ValueError(f"{name} is an output, and overlaps itself")


def _check_writeable(name: str, writeable: bool) -> None:
    if not writeable:
        raise ValueError(f"{name} is an output, and is read-only")


def _is_large(item: np.ndarray) -> bool:
    return item.nbytes >= _LARGE_ITEM and without_repeats(item).nbytes >= _LARGE_ITEM


def _to_numpy(result: Array | Ragged) -> Any:
    """A large result has a buffer to itself, which the host can keep if it can reach it."""
    if isinstance(result, Array) and result.device.shares_host and result.nbytes > LARGEST_IN_SLAB:
        return np.asarray(result, copy=False)
    return result.numpy()


def _devices_of(value: Any) -> set[Device]:
    items = value if isinstance(value, list | tuple) else (value,)
    return {item.device for item in items if isinstance(item, Array | Ragged)}


def host_array(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def _gather(name: str, views: Sequence[Array]) -> Ragged:
    try:
        return Ragged.from_views(views)
    except TypeError as error:
        raise TypeError(f"in {name}, {error}") from None


def _mix(name: str, values: Sequence[Any], on_host: list[bool], uploaded: Ragged) -> Ragged:
    """`values`, with the uploaded items in the places of those on the host."""
    if all(on_host):
        return uploaded
    moved = iter(uploaded)
    return _gather(
        name, [next(moved) if host else v for v, host in zip(values, on_host, strict=True)]
    )
