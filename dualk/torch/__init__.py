"""PyTorch's convolutions and their layers, on dualk's kernels.

A call goes `modules` → `functional` → `eager` or `library` → `launching`, which runs the `steps`
that `kernels` describes. Start with `convolution`, which has the terms that they share.
"""

from dualk.torch import batching, derivatives
from dualk.torch.conversion import convert
from dualk.torch.functional import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from dualk.torch.modules import (
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
    LazyConv1d,
    LazyConv2d,
    LazyConvTranspose1d,
    LazyConvTranspose2d,
)

__all__ = [
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "convert",
]

derivatives.register()
batching.register()
