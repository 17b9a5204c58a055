"""Other libraries' arrays, as views of the same memory.

One on a device becomes an Array, and dualk's next work waits for the stream that wrote it. One on
the host becomes an ndarray.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from dualk.arrays import dlpack, dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import VECTOR_BYTES, Shape, byte_bounds, dense_strides, view_of_address
from dualk.arrays.ragged import Ragged
from dualk.arrays.sparse import Sparse
from dualk.arrays.terms import Terms
from dualk.runtime import discovery
from dualk.runtime.device import Device
from dualk.runtime.loans import HostLoan, Loan
from dualk.runtime.memory import DevicePointer

OWN_TYPES = frozenset({Array, Ragged, Sparse, Terms, np.ndarray, type(None), bool, int, float, str})
"""The usual arguments, which need no closer look."""


def imported(value: Any, name: str) -> Any:
    """An Array or an ndarray for another library's array, and anything else as it is."""
    kind: type = type(value)
    return _importer(kind)(value, name)


def borrow_host(data: np.ndarray, device: Device, name: str) -> Array | None:
    """An Array of a host array's own memory, if the device can use that as it lies."""
    dtype = dtypes.supported(data.dtype, device, name)
    if not (device.shares_host and data.dtype == dtype and data.flags.aligned):
        return None
    address, strides = data.ctypes.data, data.strides
    low, high = byte_bounds(address, data.shape, strides, dtype.itemsize)
    if high - low + 2 * mmap.PAGESIZE > device.max_allocation:
        return None
    return _borrow(
        HostLoan, device, address, data.shape, strides, dtype, data.flags.writeable, data
    )


def pin_storage(value: object) -> None:
    """Make PyTorch refuse to resize a CPU tensor that is shared for good, as it does for NumPy."""
    kind: type = type(value)
    if _importer(kind) is _from_torch:
        torch = sys.modules["torch"]
        storage = torch.Tensor.untyped_storage(value)
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def check_aligned(name: str, address: int, shape: Shape, strides: Shape, itemsize: int) -> None:
    steps = (stride for length, stride in zip(shape, strides, strict=True) if length > 1)
    if 0 not in shape and any(nbytes % itemsize for nbytes in (address, *steps)):
        raise ValueError(
            f"{name} is not aligned to its elements of {itemsize} bytes: "
            f"it starts at byte {address:#x}, and has strides {strides}"
        )


class _TensorLoan(Loan):
    """A loan of a CUDA tensor's storage, which PyTorch cannot be told not to resize."""

    __slots__ = ("_start",)
    may_move = True

    def __init__(
        self, device: Device, pointer: DevicePointer, nbytes: int, owner: Any, stream: Any
    ):
        super().__init__(device, pointer, nbytes, owner, stream)
        self._start = owner.data_ptr()

    def check(self) -> None:
        if self.owner.data_ptr() != self._start:
            raise ValueError("a tensor that dualk shares has been resized; import it again")


def _borrow(
    kind: type[Loan],
    device: Device,
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: np.dtype,
    writeable: bool,
    owner: Any,
    stream: Any = None,
) -> Array:
    """An Array of memory that `owner` keeps alive."""
    low, high = byte_bounds(address, shape, strides, dtype.itemsize)
    if 0 in shape:
        block = device.empty_block()
        return Array(device, block, block.pointer, shape, strides, dtype, writeable)
    # Kernels may read the rest of an aligned vector, which is never on another page.
    buffer = device.wrap(low - low % VECTOR_BYTES, high + -high % VECTOR_BYTES)
    start, first = DevicePointer(buffer, low), DevicePointer(buffer, address)
    loan = kind(device, start, high - low, owner, stream)
    return Array(device, loan, first, shape, strides, dtype, writeable)


@cache
def _importer(kind: type) -> Callable[[Any, str], Any]:
    if issubclass(kind, (*OWN_TYPES, np.generic, list, tuple, Device)):
        return lambda value, name: value
    if _is_kind_of(kind, "torch", "Tensor"):
        return _from_torch
    if _is_kind_of(kind, "pyopencl.array", "Array"):
        importer: Callable[[Any, str], Any] = discovery.opencl_interchange().borrow
        return importer
    return _from_protocol


def _is_kind_of(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def _from_torch(tensor: Any, name: str) -> Any:
    """Read directly: PyTorch's own exports take longer than a launch, and hide its stream."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires grad, which dualk's ops do not track; "
            "detach it, or use dualk.torch for convolutions"
        )
    dtype = _torch_dtypes().get(tensor.dtype)
    if dtype is None:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which dualk lacks")
    is_cuda = tensor.is_cuda
    if is_cuda and torch.version.hip:
        raise TypeError(
            f"{name} is on an AMD GPU, whose memory PyTorch does not share with OpenCL; "
            "pass its .cpu()"
        )
    if tensor.layout is not torch.strided or tensor.is_neg() or not (is_cuda or tensor.is_cpu):
        raise TypeError(f"{name} must be a plain strided tensor on the CPU or a CUDA device")
    address, shape, itemsize = tensor.data_ptr(), tuple(tensor.shape), dtype.itemsize
    if not address and 0 not in shape:
        raise TypeError(f"{name} is a tensor with no memory of its own")
    strides = tuple([step * itemsize for step in tensor.stride()])
    # The storage, since a tensor can be given another.
    owner = tensor.untyped_storage()
    if not is_cuda:
        return _on_host(address, shape, strides, dtype, True, owner)
    if address % itemsize:
        check_aligned(name, address, shape, strides, itemsize)
    index = tensor.get_device()
    device = _cuda_device(index)
    stream = device.stream_of(torch._C._cuda_getCurrentRawStream(index))
    device.wait_for(stream)
    return _borrow(_TensorLoan, device, address, shape, strides, dtype, True, owner, stream)


def torch_view(value: Any) -> Hashable:
    """All that an import takes from a plain CUDA tensor, and None for anything else.

    A loop's new tensors lie where its old ones did, so with this its calls are seen to repeat.
    """
    kind: type = type(value)
    if _importer(kind) is not _from_torch:
        return None
    torch = sys.modules["torch"]
    if not value.is_cuda or value.layout is not torch.strided or value.is_neg():
        return None
    index, is_tracked = value.get_device(), value.requires_grad and torch.is_grad_enabled()
    stream = torch._C._cuda_getCurrentRawStream(index)
    return value.data_ptr(), value.shape, value.stride(), value.dtype, index, stream, is_tracked


@cache
def _torch_dtypes() -> dict[Any, np.dtype]:
    torch = sys.modules["torch"]
    return {getattr(torch, each.name): each for each in dtypes.ALL if hasattr(torch, each.name)}


def _from_protocol(value: Any, name: str) -> Any:
    """CUDA's interface goes first where it names the producer's stream, which DLPack never does."""
    # JAX's arrays are immutable whatever they export, and its CUDA interface waits.
    is_jax = "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)
    interface = None if is_jax else getattr(value, "__cuda_array_interface__", None)
    if interface is not None and ("stream" in interface or not hasattr(value, "__dlpack__")):
        return _from_cuda_interface(value, name, interface)
    if not hasattr(value, "__dlpack__"):
        return value
    try:
        return _from_dlpack(value, name, may_write=not is_jax)
    except BufferError as error:
        # An array that is spread over devices, say, can still be copied to the host.
        if hasattr(value, "__array__"):
            return value
        raise BufferError(f"{name} cannot be shared: {error}") from error


def _from_cuda_interface(owner: Any, name: str, interface: dict[str, Any]) -> Array:
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask, which dualk does not take")
    address, is_read_only = interface["data"]
    device = _cuda_device(None)
    if address:
        device = _cuda_device(device.index_of(address, name))
    elif hasattr(owner, "__dlpack_device__"):
        # An empty array has no address to tell its GPU by.
        device = _cuda_device(owner.__dlpack_device__()[1])
    # A typestr cannot name bfloat16.
    given = np.dtype(owner.dtype if "V" in interface["typestr"] else interface["typestr"])
    dtype, shape = dtypes.supported(given, device, name), tuple(map(int, interface["shape"]))
    if not given.isnative:
        raise TypeError(f"{name} has dtype {given}, which is not in the device's byte order")
    dense = (step * dtype.itemsize for step in dense_strides(shape))
    strides = tuple(map(int, interface.get("strides") or dense))
    check_aligned(name, address, shape, strides, dtype.itemsize)
    stream = device.stream_of(interface.get("stream"))
    device.wait_for(stream)
    known = stream if interface.get("stream") else None
    return _borrow(Loan, device, address, shape, strides, dtype, not is_read_only, owner, known)


def _from_dlpack(value: Any, name: str, may_write: bool) -> Array | np.ndarray:
    kind, index = value.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise BufferError(f"dualk has no device of DLPack's type {int(kind)}")
    device = _cuda_device(index) if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None
    # As a command, `int` gives the handle of its stream. The producer makes that wait.
    options = {} if device is None else {"stream": device.submit(int)}
    try:
        capsule = value.__dlpack__(**options, max_version=dlpack.VERSION)
    except TypeError:
        capsule = value.__dlpack__(**options)
    address, shape, strides, dtype, writeable = dlpack.unpack(capsule, name)
    if device is None:
        return _on_host(address, shape, strides, dtype, writeable and may_write, capsule)
    check_aligned(name, address, shape, strides, dtype.itemsize)
    return _borrow(Loan, device, address, shape, strides, dtype, writeable and may_write, capsule)


def _on_host(
    address: int, shape: Shape, strides: Shape, dtype: np.dtype, writeable: bool, owner: Any
) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    return view_of_address(address, shape, strides, dtype, writeable, owner)


@cache
def _cuda_device(index: int | None) -> Any:
    return discovery.device("cuda" if index is None else f"cuda:{index}")
