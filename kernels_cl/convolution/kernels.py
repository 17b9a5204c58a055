"""The kernels that the shared plans launch."""

from __future__ import annotations

import numpy as np

from dualk.dtypes import accumulator
from kernels_cl.compiler import Kernel


def kernel(name: str, dtype: np.dtype, activation: str | None, **macros: np.dtype | int) -> Kernel:
    """The kernel `name` in `name`.cl, with the macros that epilogue.cl needs."""
    types = {"T": dtype, "REAL": accumulator(dtype), "OUT": dtype}
    constants = {**types, "ACTIVATION": str(activation).upper(), **macros}
    return Kernel.of(f"convolution/{name}.cl", name, **constants)


def simple_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return kernel("simple", dtype, activation)


def slope_kernel(dtype: np.dtype, activation: str) -> Kernel:
    return kernel("slope", dtype, activation)
