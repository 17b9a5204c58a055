"""copy on CUDA."""

from kernels_cuda.moves import STRIDED, TILED
from kernels_cuda.moves.driver import DRIVER

VARIANTS = [DRIVER, TILED, STRIDED]
