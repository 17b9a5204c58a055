"""elementwise_inc on CUDA."""

from kernels_cuda.elementwise import STRIDED, TILED

VARIANTS = [TILED, STRIDED]
