"""The planners of convolution, which both back ends share. The back ends supply the kernels.

Start with `correlation`, which states all four directions as one operation, and `methods`, which
turns each way to compute it into a variant. The methods are `simple`, `strips`, `depthwise`,
`gemm`, `tensor_cores`, `fourier` and `panels`. The other modules hold what those need.
"""
