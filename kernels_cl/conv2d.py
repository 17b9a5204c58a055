"""conv2d on OpenCL."""

from dualk.ops.convolution.planning.methods import forward_variants
from kernels_cl.convolution import METHODS

VARIANTS = forward_variants(METHODS)
