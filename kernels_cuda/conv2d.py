"""conv2d on CUDA."""

from dualk.planning.convolution.methods import forward_variants
from kernels_cuda.convolution import METHODS

VARIANTS = forward_variants(METHODS)
