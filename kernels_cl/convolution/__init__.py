"""The methods of convolution on OpenCL. A job goes to the first that supports and prefers it."""

from dualk.ops.convolution.planning import (
    depthwise,
    fourier,
    gemm,
    panels,
    simple,
    strips,
    tensor_cores,
)
from dualk.ops.convolution.planning.tensor_cores import diagonal
from kernels_cl.convolution import kernels

METHODS = [
    panels.method(kernels.panels_kernel),
    depthwise.method(kernels.depthwise_kernel, kernels.total_kernel),
    diagonal.method(kernels.tensor_kernel, kernels.pack_kernel, kernels.total_kernel),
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
    *(method for method in METHODS if method.name not in ("depthwise", "diagonal", "fft")),
]
