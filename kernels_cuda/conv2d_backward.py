"""conv2d_backward on CUDA."""

from dualk.ops.convolution.planning.methods import backward_variants
from kernels_cuda.convolution import METHODS
from kernels_cuda.convolution.slope import slope_kernel

VARIANTS = backward_variants(METHODS, slope_kernel)
