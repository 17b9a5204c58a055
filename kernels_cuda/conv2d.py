"""conv2d on CUDA."""

from dualk.ops.convolution.planning.methods import forward_variants
from kernels_cuda.convolution import METHODS

VARIANTS = forward_variants(METHODS)
