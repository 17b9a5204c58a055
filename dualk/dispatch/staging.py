"""The staging of one call's operands: they are checked, brought to its device, and brought back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dualk import operators
from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.borrower import Borrower
from dualk.arrays.combs import touched
from dualk.arrays.layout import Layout, Shape, axis_order, without_repeats
from dualk.arrays.overlap import Footprint, first_duplicates, overlaps
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse, sparse
from dualk.dispatch import outputs
from dualk.dispatch.arguments import host_array, is_many, real_numbers
from dualk.runtime import discovery, recorder
from dualk.runtime.device import Device
from dualk.runtime.pool import LARGEST_IN_SLAB
from dualk.runtime.recorder import Recorder

Operand = TypeVar("Operand", Array, Ragged)

_LARGE_ITEM = 1 << 20


class Stage:
    """What an op's `prepare` uses to turn the user's arguments into arrays on one device.

    `input`, `output` and their plurals take an argument by name. `empty` allocates a result, and
    `clear_of` protects an input that an output overlaps.
    """

    def __init__(
        self,
        arguments: dict[str, Any],
        device: Any,
        into: Recorder | None = None,
        borrower: Borrower | None = None,
    ):
        """`into` records the call. With a `borrower`, the arguments have been imported already."""
        self._borrower = borrower or Borrower()
        if borrower is None:
            imported = self._borrower.import_values([*arguments], [*arguments.values()])
            arguments.update(zip(arguments, imported, strict=True))
        self.arguments = arguments
        """Changed in place: other libraries' arrays give way to Arrays and ndarrays."""
        homes = {home: name for name, value in arguments.items() for home in _devices_of(value)}
        self._returns_numpy = not homes and into is None
        if device is not None:
            homes.setdefault(discovery.device(device), "the device argument")
        if into is not None:
            homes.setdefault(into.device, "the recording")
        if len(homes) > 1:
            places = " and ".join(f"{name} is on {home.name}" for home, name in homes.items())
            raise ValueError(f"a call runs on one device, but {places}")
        self.device: Device = next(iter(homes), None) or discovery.device()
        self.is_repeatable = not self._returns_numpy
        """Whether the call touches only memory that its arguments own, and what it `allocated`."""
        self.allocated: list[Array | Ragged] = []
        self.given_outputs: dict[str, Any] = {}
        self._recorder = into
        self._snapshots: list[tuple[Any, Any]] = []
        self._given: dict[int, tuple[Array | Ragged, Any]] = {}
        """By the id of an output on the device: that, and what the user gave for it."""
        self._write_backs: list[Callable[[], None]] = []

    def input(self, name: str, value: Any) -> Array:
        """An array to read."""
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

    def sparse(self, name: str, value: Any) -> Sparse:
        """A sparse matrix: dualk's own, or one of SciPy's."""
        if isinstance(value, Sparse):
            return value
        self._refuse_host_operand(name)
        self.is_repeatable = False
        return sparse(value, device=self.device)

    def constant(self, name: str, values: np.ndarray) -> Array:
        """An array of host values that are copied now, even in a recording."""
        self.is_repeatable = False
        return Array.upload(without_repeats(values), self.device, name).broadcast_to(values.shape)

    def read_now(self, value: Any) -> Any:
        """The value on the host, even in a recording. For what plans are made from."""
        if not isinstance(value, Array | Ragged):
            return value
        self.is_repeatable = False
        with recorder.paused():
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
        values = value if isinstance(value, Array) else real_numbers(name, value)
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
        """Items to read."""
        if isinstance(values, Ragged):
            return values
        values = self._borrow_items(name, values)
        on_host = [not isinstance(value, Array) for value in values]
        if values and not any(on_host):
            return _gather(name, values)
        self.is_repeatable = False
        arrays = [host_array(name, v) for v, host in zip(values, on_host, strict=True) if host]
        if any(array.ndim for array in arrays):
            self._refuse_host_operand(name)
        return _mix(name, values, on_host, self._upload_distinct(name, arrays))

    def output(self, name: str, value: Any, *, is_read: bool = True) -> Array:
        """An array to write. Unless it `is_read`, the call must write all of it."""
        if not isinstance(value, Array):
            self._check_host_output(name, value)
        outputs.check_array(name, value)
        self.given_outputs[name] = value
        if isinstance(value, Array):
            return value
        if (array := self._borrow(name, value)) is None:
            array = self._stand_in(name, value, is_read)
        self._given[id(array)] = array, value
        return array

    def outputs(self, name: str, values: Any, *, may_repeat: bool = False) -> Ragged:
        """Items to write, which are disjoint or, if they `may_repeat`, the very same view."""
        items = values if isinstance(values, Ragged) else self._listed_outputs(name, values)
        outputs.check_writeable(name, items.writeable)
        firsts = outputs.duplicates_among(name, items)
        repeats = np.flatnonzero((firsts != np.arange(len(items))) & (items.layout.sizes > 0))
        if len(repeats) and not may_repeat:
            raise ValueError(f"{name}[{repeats[0]}] overlaps {name}[{firsts[repeats[0]]}]")
        if len(repeats) and len(items.bases) > 1:
            # Borrowed memory can be reached through two buffers, and planners go by the buffer.
            items = items.take(firsts)
        self.given_outputs[name] = values
        self._given[id(items)] = items, values
        return items

    def check_outputs_apart(self) -> None:
        """Raise if one of the outputs overlaps another."""
        if len(self.given_outputs) > 1:
            outputs.check_apart(self.given_outputs)

    def empty(
        self,
        shape: Shape,
        dtype: DTypeLike,
        order: Sequence[int] | None = None,
        name: str = "the result",
    ) -> Array:
        """A new output, with its axes in `order` from outermost to innermost."""
        array = Array.allocate(
            self.device, shape, dtypes.supported(dtype, self.device, name), order
        )
        self.allocated.append(array)
        return array

    def empty_items(self, layout: Layout, dtype: np.dtype) -> Ragged:
        """A new output of many items."""
        items = Ragged.allocate(self.device, dtype, layout)
        self.allocated.append(items)
        return items

    def temporary(self, like: Operand, dtype: np.dtype | None = None) -> Operand:
        """A dense array, or items, that only this call needs. Recorded calls share the memory."""
        self.is_repeatable = False
        dtype = like.dtype if dtype is None else dtype
        take = self._recorder.temporary if self._recorder else None
        if isinstance(like, Array):
            return Array.allocate(self.device, like.shape, dtype, axis_order(like.strides), take)
        layout = Layout.packed(like.layout.ranks, like.layout.shapes, dtype.itemsize)
        return Ragged.allocate(self.device, dtype, layout, take)

    def snapshot(self, operand: Operand, dtype: np.dtype | None = None) -> Operand:
        """A copy of an input, which is made just before the call."""
        distinct = without_repeats(operand) if isinstance(operand, Array) else operand
        copy: Operand = self.temporary(distinct, dtype)
        self._snapshots.append((distinct, copy))
        return copy.broadcast_to(operand.shape) if isinstance(copy, Array) else copy

    def clear_of(self, operand: Any, *written: Array | Ragged) -> Any:
        """An input as it is, or its snapshot if it is an array that an output overlaps."""
        is_array = isinstance(operand, Array | Ragged)
        collides = is_array and any(overlaps(operand, output) for output in written)
        return self.snapshot(operand) if collides else operand

    def take_snapshots(self) -> None:
        """Make the calls that fill the snapshots."""
        for source, target in self._snapshots:
            operators.get().copy(source, target)

    def write_back(self) -> None:
        """Once the launches are queued, give the user's memory its results, and its order."""
        self._borrower.hand_back()
        for write in self._write_backs:
            write()

    def returned(self, result: Any) -> Any:
        """What the user gets for a result: the output that they gave, or a new one."""
        if isinstance(result, tuple):
            return getattr(type(result), "_make", tuple)(map(self.returned, result))
        if id(result) in self._given:
            return self._borrower.original(self._given[id(result)][1])
        if self._returns_numpy and result is not None:
            return _to_numpy(result)
        return self._borrower.original(result)

    def _borrow(self, name: str, host: np.ndarray) -> Array | None:
        self.is_repeatable = False
        return self._borrower.host(name, host, self.device)

    def _borrow_items(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        """The items, with Arrays for those on the host that the device should use in place.

        Each takes a launch of its own. So small ones are left to be packed, unless they may share
        memory with an Array among the items.
        """
        hosts = [index for index, item in enumerate(values) if isinstance(item, np.ndarray)]
        if self._recorder or not hosts or not self.device.shares_host:
            return values
        # Packing reads host memory, which queued work may still be writing through an Array.
        self.device.synchronize()
        is_shared = np.zeros(len(hosts), bool)
        if arrays := [item.bounds for item in values if isinstance(item, Array)]:
            spans = np.array([outputs.bounds_of(values[index]) for index in hosts])
            is_shared = touched(*spans.T, *np.array(arrays).T)
        items = list(values)
        for index, shared in zip(hosts, is_shared.tolist(), strict=True):
            if shared or _is_large(values[index]):
                borrowed = self._borrow(f"{name}[{index}]", values[index])
                items[index] = values[index] if borrowed is None else borrowed
        return items

    def _stand_in(self, name: str, output: np.ndarray, is_read: bool) -> Array:
        """An array on the device, whose values go to a host output after the call."""
        if is_read:
            array = Array.upload(output, self.device, name)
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
        self.is_repeatable = False
        arrays = [value for value, host in zip(values, on_host, strict=True) if host]
        for index in np.flatnonzero(on_host).tolist():
            self._check_host_output(f"{name}[{index}]", values[index])
        if arrays:
            outputs.check_items(name, Footprint.of_host(arrays))
        values = self._borrow_items(name, values)
        on_host = [not isinstance(value, Array) for value in values]
        arrays = list(itertools.compress(values, on_host))
        if values and not arrays:
            return _gather(name, values)
        if others := [value for value in values if isinstance(value, Array)]:
            outputs.check_apart({f"an Array in {name}": others, f"a host array in {name}": arrays})
        uploaded = self._upload_distinct(name, arrays)

        def write_back() -> None:
            for array, result in zip(arrays, uploaded.numpy(), strict=True):
                np.copyto(array, result)

        self._write_backs.append(write_back)
        return _mix(name, values, on_host, uploaded)

    def _upload_distinct(self, name: str, arrays: list[np.ndarray]) -> Ragged:
        """Items that are one view on the host are one view on the device."""
        if not arrays or any(array.dtype != arrays[0].dtype for array in arrays):
            return Ragged.upload(arrays, self.device, name)
        footprint = Footprint.of_host(arrays)
        distinct, positions = np.unique(first_duplicates(footprint), return_inverse=True)
        chosen = (arrays[index] for index in distinct)
        stored = [without_repeats(array) if 0 in array.strides else array for array in chosen]
        items = Ragged.upload(stored, self.device, name).take(positions)
        return items.broadcast_to(footprint.ranks, footprint.shapes)

    def _check_host_output(self, name: str, value: Any) -> None:
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"{name} is an output, so it must be an array, not {type(value).__name__}"
            )
        self._refuse_host_operand(name)
        outputs.check_writeable(name, value.flags.writeable)
        self.is_repeatable = False

    def _refuse_host_operand(self, name: str) -> None:
        if self._recorder:
            raise TypeError(f"{name} is on the host; a recording takes arrays on its device")


def _is_large(item: np.ndarray) -> bool:
    return item.nbytes >= _LARGE_ITEM and without_repeats(item).nbytes >= _LARGE_ITEM


def _to_numpy(result: Array | Ragged) -> Any:
    """A large result has a buffer to itself, which the host can keep if it can reach it."""
    if isinstance(result, Array) and result.device.shares_host and result.nbytes > LARGEST_IN_SLAB:
        return np.asarray(result, copy=False)
    return result.numpy()


def _devices_of(value: Any) -> set[Device]:
    """The devices of an argument's arrays, which are checked to be still there."""
    devices = set()
    for item in value if isinstance(value, list | tuple) else (value,):
        if isinstance(item, Array | Ragged | Sparse):
            devices.add(item.device)
            for block in item.movable_blocks:
                block.check()
        elif type(item) is list:
            devices |= _devices_of(item)
    return devices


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
