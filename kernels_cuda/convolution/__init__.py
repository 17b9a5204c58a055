"""The ways to do a correlation on CUDA. The default is the first that serves and suits."""

from dualk.planning.convolution.simple import method as simple_method
from kernels_cuda.convolution.simple import simple_kernel

METHODS = [
    simple_method(simple_kernel),
]
