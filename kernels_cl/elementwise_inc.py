"""elementwise_inc on OpenCL."""

from kernels_cl.elementwise import KERNELS

VARIANTS = KERNELS
