"""Memory for the checkers and the fuzzer, beyond what `dualk.testing` has."""

from types import SimpleNamespace

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES, view_of_address
from dualk.runtime.memory import Block, DevicePointer
from dualk.testing.guards import pool_that_takes
from dualk.testing.mirror import Mirror

_never_freed = []


def exact_pool(device):
    """Each block is an untouched buffer of its very size, as a checker of memory needs.

    None is freed, or Oclgrind would mistake a new one for the one whose place it takes.
    """

    def take(nbytes):
        _never_freed.append(buffer := device.allocate(max(nbytes, 1)))
        return Block(DevicePointer(buffer, buffer.address), nbytes)

    return pool_that_takes(device, take)


def trimmed(sampler, arguments):
    """A stand-in for the sampler, whose arenas are its arrays with no margins but for alignment."""
    whole = Mirror(sampler, "numpy")
    whole.of(arguments)
    arenas = []
    for arena, spans in zip(sampler.arenas, whole.spans, strict=True):
        merged = []
        for low, high in sorted(spans):
            if not merged or low - low % VECTOR_BYTES >= merged[-1][1]:
                merged.append([low - low % VECTOR_BYTES, low + 1])
            merged[-1][1] = max(merged[-1][1], high)
        arenas += [arena[low:high] for low, high in merged]
    return SimpleNamespace(arenas=arenas)


class HostMirror(Mirror):
    """The arenas as NumPy's own memory, for calls that take and give ndarrays."""

    def __init__(self, sampler, device):
        """Sparse matrices go to the `device`."""
        super().__init__(sampler, "numpy")
        self.device = device

    def _mirrored(self, value):
        if (array := super()._mirrored(value)) is value or not isinstance(value, np.ndarray):
            return array
        view = view_of_address(array.pointer.address, array.shape, array.strides, array.dtype)
        if not value.flags.writeable:
            view.flags.writeable = False
        return view
