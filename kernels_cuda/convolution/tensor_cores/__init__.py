"""The implicit matrix product on tensor cores. docs/tensor_cores.md has the layout of its tiles."""

from __future__ import annotations

import numpy as np

from dualk.ops.convolution.planning.tensor_cores.design import Design
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.tensor_cores.gathered import gathered
from kernels_cuda.convolution.tensor_cores.piped import piped


def product_kernel(dtype: np.dtype, activation: str | None, design: Design) -> Kernel:
    return Kernel(
        piped if design.kernel == "piped" else gathered,
        (dtype, activation, design),
        design.resident,
        shared_bytes=4 * design.shared_words,
        is_specific=design.kernel != "mma",
    )
