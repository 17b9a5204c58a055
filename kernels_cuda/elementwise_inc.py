"""elementwise_inc on CUDA."""

from kernels_cuda.moves import STRIDED, TILED

VARIANTS = [TILED, STRIDED]
