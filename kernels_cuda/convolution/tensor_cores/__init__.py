"""The kernels of the implicit matrix product on tensor cores.

`gathered` and `piped` are the two main loops, and `pack` and `interleave` the kernels that may run
before them. The other modules are their pieces. docs/tensor_cores.md draws the tiles.
"""

from __future__ import annotations

import numpy as np

from dualk.ops.convolution.planning.tensor_cores.config import TensorConfig
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.tensor_cores.gathered import gathered
from kernels_cuda.convolution.tensor_cores.piped import piped


def product_kernel(dtype: np.dtype, activation: str | None, config: TensorConfig) -> Kernel:
    """The kernel that a config names."""
    return Kernel(
        piped if config.kernel == "piped" else gathered,
        (dtype, activation, config),
        config.resident,
        shared_bytes=4 * config.shared_words,
        is_specific=config.kernel != "mma",
        starts_early=True,
    )
