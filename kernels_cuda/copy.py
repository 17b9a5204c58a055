"""copy on CUDA."""

from kernels_cuda.elementwise import STRIDED, TILED
from kernels_cuda.elementwise.driver import DRIVER

VARIANTS = [DRIVER, TILED, STRIDED]
