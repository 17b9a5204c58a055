"""The methods of convolution on OpenCL. A job goes to the first that supports and prefers it."""

from dualk.ops.convolution.planning import fourier, gemm, panels, simple, strips, tensor_cores
from kernels_cl.convolution import kernels

METHODS = [
    panels.method(kernels.panels_kernel),
    *tensor_cores.methods(
        ["mma"], kernels.tensor_kernel, kernels.pack_kernel, kernels.total_kernel
    ),
    fourier.method(kernels.transform_kernel, kernels.inverse_kernel, kernels.gemm_kernel),
    strips.method(kernels.strips_kernel, kernels.total_kernel),
    *gemm.methods(kernels.gemm_kernel, kernels.total_kernel),
    simple.method(kernels.simple_kernel),
]
MATMUL_METHODS = [
    *gemm.methods(kernels.gemm_kernel, kernels.total_kernel, [gemm.MATMUL_TILE]),
    *(method for method in METHODS if method.name != "fft"),
]
