"""elementwise_inc on OpenCL."""

from kernels_cl.moves import KERNELS

VARIANTS = KERNELS
