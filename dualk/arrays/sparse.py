"""A sparse matrix on a device."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from dualk.arrays import dtypes, sliced_ell
from dualk.arrays.array import Array
from dualk.arrays.csr import Csr, is_scipy_matrix
from dualk.arrays.hints import SparseLike
from dualk.runtime import discovery, recorder
from dualk.runtime.device import Device
from dualk.runtime.discovery import DeviceLike

_LONGEST_LANE = 128
"""Entries for one thread. A small matrix gets fewer, until its lanes fill a GPU."""
_LANES_TO_FILL_A_UNIT = 1024


class Sparse:
    """An immutable sparse matrix on a device, for `ops.multi_gemv`. Make one with `dualk.sparse`.

    Attributes
    ----------
    shape : tuple of int
    dtype : dtype
    nnz : int
        The number of stored entries.
    device : Device
    """

    movable_blocks = ()

    def __init__(self, matrix: Csr, device: Device):
        self.shape = matrix.shape
        self.dtype: np.dtype = matrix.values.dtype
        self.nnz = len(matrix.values)
        self.device = device
        self.packing, packed = sliced_ell.pack(matrix, _lane_length(self.nnz, device))
        self._bytes = stored = Array.upload(packed, device, "the matrix")
        self.placeholder = Array(
            device, stored.block, stored.pointer, self.shape, (0, 0), self.dtype, writeable=False
        )
        """An array of its shape and dtype, which points to its bytes and has no other meaning."""
        # The reference must not depend on the packing that it checks.
        self._on_host = matrix if device.backend == "numpy" else None

    @property
    def nbytes(self) -> int:
        """The device memory that it takes."""
        return self._bytes.nbytes

    def __repr__(self) -> str:
        return f"<Sparse {self.shape} {self.dtype} with {self.nnz} entries on {self.device.name}>"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"{self!r} is no dense array; it can only be multi_gemv's A")

    def __copy__(self) -> Sparse:
        return Sparse(self.entries(), self.device)

    def __deepcopy__(self, memo: object) -> Sparse:
        return self.__copy__()

    def entries(self) -> Csr:
        """Its compressed rows on the host, which must not be changed."""
        if self._on_host is not None:
            return self._on_host
        with recorder.paused():
            return sliced_ell.unpack(self.packing, self._bytes.numpy(), self.shape, self.dtype)

    def scipy(self) -> Any:
        """A copy on the host, as a `scipy.sparse.csr_array`. 16-bit floats become float32."""
        shape, starts, columns, values = self.entries()
        arrays = values.astype(dtypes.accumulator(self.dtype)), columns, starts
        return import_module("scipy.sparse").csr_array(arrays, shape, copy=True)

    def numpy(self) -> np.ndarray:
        """A dense copy on the host."""
        dense, matrix = np.zeros(self.shape, self.dtype), self.entries()
        dense[matrix.rows, matrix.columns] = matrix.values
        return dense


def sparse(
    matrix: SparseLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Sparse:
    """A copy of a SciPy sparse matrix on a device, for `ops.multi_gemv`.

    Parameters
    ----------
    matrix : scipy.sparse array or matrix, or Sparse
        In any format. Repeated entries add up. A Sparse is returned as it is, unless its dtype or
        device has to change.
    dtype : dtype, optional
        A floating-point one. By default the matrix's own, or float32 for integers and booleans.
    device : Device or str, optional
        By default the one that a Sparse is on, or else `dualk.device()`.

    Examples
    --------
    >>> import scipy.sparse
    >>> S = dualk.sparse(scipy.sparse.eye_array(3, k=1), "float32")
    >>> ops.multi_gemv(S, np.float32([1, 2, 3])).numpy()
    array([2., 3., 0.], dtype=float32)
    """
    if not (isinstance(matrix, Sparse) or is_scipy_matrix(matrix)):
        raise TypeError(f"matrix must be a scipy.sparse matrix, not {type(matrix).__name__}")
    given = np.dtype(matrix.dtype)
    if dtypes.kind(given) not in "biuf":
        raise TypeError(f"matrix must be real, not {given}")
    target = discovery.device(
        matrix.device if isinstance(matrix, Sparse) and device is None else device
    )
    if dtype is None:
        dtype = given if dtypes.kind(given) == "f" else np.float32
    wanted = dtypes.supported(dtype, target, "matrix")
    if wanted not in dtypes.FLOATS:
        raise TypeError(f"dtype is {wanted}; it must be {dtypes.FLOAT_NAMES}")
    if isinstance(matrix, Sparse) and matrix.device is target and given == wanted:
        return matrix
    entries = matrix.entries() if isinstance(matrix, Sparse) else Csr.from_scipy(matrix)
    with np.errstate(over="ignore"):
        return Sparse(entries._replace(values=entries.values.astype(wanted)), target)


def _lane_length(entries: int, device: Device) -> int:
    if device.kind == "cpu":
        return _LONGEST_LANE
    # Teams are rounded up to twice their size at most. All then run at once, and move along x
    # together, so that one finds in the cache what another has fetched.
    share = 2 * entries // (device.compute_units * _LANES_TO_FILL_A_UNIT)
    return min(max(share, 2 * sliced_ell.QUAD), _LONGEST_LANE)
