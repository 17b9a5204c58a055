"""The ways to do a correlation on CUDA. The default is the first that serves and suits."""

from dualk.planning.convolution.fourier import method as fourier_method
from dualk.planning.convolution.gemm import methods as gemm_methods
from dualk.planning.convolution.simple import method as simple_method
from dualk.planning.convolution.strips import method as strips_method
from kernels_cuda.convolution.fourier import inverse_kernel, transform_kernel
from kernels_cuda.convolution.gemm import gemm_kernel
from kernels_cuda.convolution.simple import simple_kernel
from kernels_cuda.convolution.strips import strips_kernel
from kernels_cuda.convolution.total import total_kernel

METHODS = [
    fourier_method(transform_kernel, inverse_kernel, gemm_kernel),
    strips_method(strips_kernel, total_kernel),
    *gemm_methods(gemm_kernel, total_kernel),
    simple_method(simple_kernel),
]
