"""copy on OpenCL."""

from kernels_cl.moves import KERNELS
from kernels_cl.moves.driver import DRIVER

VARIANTS = [DRIVER, *KERNELS]
