"""Arrays as plain values, which other processes and later releases can load.

Pickles name the functions `load_array`, `load_ragged` and `load_sparse` of this module, so those
stay. A change to what a state holds needs a new VERSION, and the old ones must go on loading.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.csr import Csr
from dualk.arrays.layout import Layout, without_repeats
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse
from dualk.runtime import discovery
from dualk.runtime.device import Device, DeviceError
from dualk.runtime.memory import Block

VERSION = 1
_TABLES = "ranks", "shapes", "strides", "offsets"

State = dict[str, Any]


def array_state(array: Array) -> State:
    """Only the view's own elements, each once, in their order in memory."""
    values = without_repeats(array).numpy()
    steps = zip(array.strides, values.strides, strict=True)
    strides = tuple(dense // values.itemsize if own else 0 for own, dense in steps)
    return _state(array, values.ravel("K"), shape=array.shape, strides=strides)


def ragged_state(items: Ragged) -> State:
    """Items that are the same view stay so, and are stored once."""
    layout, values = items.packed()
    return _state(items, values, **{name: getattr(layout, name) for name in _TABLES})


def sparse_state(matrix: Sparse) -> State:
    """Compressed rows, which do not depend on how a device holds them."""
    shape, starts, columns, values = matrix.entries()
    return _state(matrix, values, shape=shape, starts=starts, columns=columns)


def load_array(state: State) -> Array:
    device, dtype, block = _load(state)
    strides = tuple(stride * dtype.itemsize for stride in state["strides"])
    return Array(device, block, block.pointer, state["shape"], strides, dtype)


def load_ragged(state: State) -> Ragged:
    device, dtype, block = _load(state)
    ranks, shapes, strides, offsets = (np.array(state[name], np.int64) for name in _TABLES)
    layout = Layout(ranks, shapes, strides, offsets, np.zeros_like(offsets))
    return Ragged(device, dtype, layout, (block.pointer,), [block], layout.buffers)


def load_sparse(state: State) -> Sparse:
    device, dtype, bits = _values(state)
    given = Csr(state["shape"], state["starts"], state["columns"], bits.view(dtype))
    return Sparse(Csr.of(given.shape, given.rows, given.columns, given.values.copy()), device)


def _state(operand: Array | Ragged | Sparse, values: np.ndarray, **layout: Any) -> State:
    return {
        "version": VERSION,
        "device": operand.device.description,
        "dtype": operand.dtype.name,
        # An ndarray, so that pickle's protocol 5 can send it without a further copy.
        "bits": values.view(dtypes.bits(values.dtype)),
        **layout,
    }


def _load(state: State) -> tuple[Device, np.dtype, Block]:
    device, dtype, bits = _values(state)
    block = device.pool.take(bits.nbytes)
    if bits.size:
        device.upload(block.pointer, bits)
    return device, dtype, block


def _values(state: State) -> tuple[Device, np.dtype, np.ndarray]:
    if state["version"] != VERSION:
        raise ValueError(
            f"this pickle has format version {state['version']}, and this dualk reads "
            f"{VERSION}; upgrade dualk"
        )
    device = _home(state["device"])
    dtype = dtypes.supported(state["dtype"], device, "the pickled array")
    return device, dtype, np.ascontiguousarray(state["bits"], dtypes.bits(dtype))


def _home(description: tuple[str, str, int]) -> Device:
    try:
        return discovery.device_like(*description)
    except DeviceError as error:
        device = discovery.device()
        message = f"a pickled array is loaded on {device.name}, since {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
        return device


# Set from here, since the loaders need the classes.
Array.__reduce__ = lambda self: (load_array, (array_state(self),))  # type: ignore[method-assign, arg-type]
Ragged.__reduce__ = lambda self: (load_ragged, (ragged_state(self),))  # type: ignore[method-assign, arg-type]
Sparse.__reduce__ = lambda self: (load_sparse, (sparse_state(self),))  # type: ignore[method-assign, arg-type]
