"""conv2d_backward on OpenCL."""

from dualk.ops.convolution.planning.methods import backward_variants
from kernels_cl.convolution import METHODS
from kernels_cl.convolution.kernels import slope_kernel

VARIANTS = backward_variants(METHODS, slope_kernel)
