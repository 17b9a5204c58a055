"""The types of operands, for type checkers."""

from typing import Any, Protocol, TypeVar

import numpy as np


class _HasArray(Protocol):
    def __array__(self) -> Any: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _HasCudaInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


class _IsPyOpenCLArray(Protocol):
    @property
    def base_data(self) -> Any: ...


class _IsRagged(Protocol):
    @property
    def item_bounds(self) -> Any: ...


class SparseLike(Protocol):
    """A `dualk.Sparse`, or one of SciPy's sparse arrays or matrices."""

    @property
    def nnz(self) -> int: ...

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


Number = float | np.integer[Any] | np.floating[Any] | np.bool_
AnyArray = _HasArray | _HasDLPack | _HasCudaInterface | _IsPyOpenCLArray
"""An array of dualk's, NumPy's or another library's."""
ArrayLike = AnyArray | Number | list[Any] | tuple[Any, ...]
"""An array, or values that make one."""
ArraysLike = ArrayLike | _IsRagged
"""One array or many: a Ragged, or a list."""
Output = TypeVar("Output", bound=AnyArray)
"""An array to write, which the op returns."""
Outputs = TypeVar("Outputs", bound=AnyArray | _IsRagged | list[Any] | tuple[Any, ...])
"""One array to write or many, which the op returns."""
