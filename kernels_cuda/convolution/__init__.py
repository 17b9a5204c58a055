"""The methods of convolution on CUDA. The default is the first that supports and prefers a job."""

from dualk.ops.convolution.planning.depthwise import method as depthwise_method
from dualk.ops.convolution.planning.fourier import method as fourier_method
from dualk.ops.convolution.planning.gemm import MATMUL_TILE
from dualk.ops.convolution.planning.gemm import methods as gemm_methods
from dualk.ops.convolution.planning.simple import method as simple_method
from dualk.ops.convolution.planning.strips import method as strips_method
from dualk.ops.convolution.planning.tensor_cores import methods as tensor_methods
from dualk.ops.convolution.planning.tensor_cores.diagonal import method as diagonal_method
from kernels_cuda.convolution.depthwise import depthwise_kernel
from kernels_cuda.convolution.fourier import inverse_kernel, transform_kernel
from kernels_cuda.convolution.gemm import gemm_kernel
from kernels_cuda.convolution.simple import simple_kernel
from kernels_cuda.convolution.strips import strips_kernel
from kernels_cuda.convolution.tensor_cores import product_kernel
from kernels_cuda.convolution.tensor_cores.interleave import interleave_kernel
from kernels_cuda.convolution.tensor_cores.pack import pack_kernel
from kernels_cuda.convolution.total import total_kernel

_FOR_TENSOR_CORES = product_kernel, pack_kernel, interleave_kernel, total_kernel
METHODS = [
    depthwise_method(depthwise_kernel, total_kernel),
    diagonal_method(*_FOR_TENSOR_CORES),
    *tensor_methods(["wgmma", "mma"], *_FOR_TENSOR_CORES),
    fourier_method(transform_kernel, inverse_kernel, gemm_kernel),
    strips_method(strips_kernel, total_kernel),
    *gemm_methods(gemm_kernel, total_kernel),
    simple_method(simple_kernel),
]
MATMUL_METHODS = [
    *gemm_methods(gemm_kernel, total_kernel, [MATMUL_TILE]),
    *(method for method in METHODS if method.name not in ("depthwise", "diagonal", "fft")),
]
