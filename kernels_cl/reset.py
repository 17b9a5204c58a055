"""reset on OpenCL."""

from kernels_cl.elementwise import KERNELS
from kernels_cl.elementwise.driver import DRIVER

VARIANTS = [DRIVER, *KERNELS]
