"""The ways to do a correlation on OpenCL. The default is the first that serves and suits."""

from dualk.planning.convolution import simple
from kernels_cl.convolution import kernels

METHODS = [
    simple.method(kernels.simple_kernel),
]
