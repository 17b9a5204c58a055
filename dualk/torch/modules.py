"""PyTorch's layers, each with the same arguments and state, and a `precision`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from dualk.ops.convolution.layer import PRECISIONS, check_choice
from dualk.torch import functional

if TYPE_CHECKING:
    from torch.nn.modules.conv import _ConvTransposeNd as _Base
else:
    _Base = nn.Module


class Layer(_Base):
    """What dualk's layers add to PyTorch's. It comes before one of those among their bases."""

    def __init__(self, *args: Any, precision: str = "full", **kwargs: Any):
        check_choice("precision", precision, PRECISIONS)
        super().__init__(*args, **kwargs)
        self.precision = precision

    def _get_name(self) -> str:
        name = type(self).__name__
        return f"dualk.torch.{name}" if type(self).__module__ == __name__ else name

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, precision={self.precision!r}"


class _Direct(Layer):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins, padding = self._reversed_padding_repeated_twice, (0,)
            input = torch.nn.functional.pad(input, margins, self.padding_mode)
        axes = len(self.kernel_size)
        function = functional.conv1d if axes == 1 else functional.conv2d
        options = self.stride, padding, None, self.dilation, self.groups, self.precision
        return functional.convolve(function, axes, input, weight, bias, options)


class _Transposed(Layer):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        axes = len(self.kernel_size)
        stride, padding, taps, dilation = self.stride, self.padding, self.kernel_size, self.dilation
        geometry: tuple[Any, ...] = stride, padding, taps, axes, dilation
        output_padding = self._output_padding(input, output_size, *geometry)
        convolve = functional.conv_transpose1d if axes == 1 else functional.conv_transpose2d
        options: tuple[Any, ...] = stride, padding, output_padding, self.groups, dilation
        return convolve(input, self.weight, self.bias, *options, precision=self.precision)


class Conv1d(_Direct, nn.Conv1d):
    """A `torch.nn.Conv1d` that runs on dualk."""


class Conv2d(_Direct, nn.Conv2d):
    """A `torch.nn.Conv2d` that runs on dualk."""


class ConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    """A `torch.nn.ConvTranspose1d` that runs on dualk."""


class ConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    """A `torch.nn.ConvTranspose2d` that runs on dualk."""


class LazyConv1d(_Direct, nn.LazyConv1d):  # type: ignore[misc]
    """A layer that becomes a `Conv1d` at its first call."""

    cls_to_become = Conv1d


class LazyConv2d(_Direct, nn.LazyConv2d):  # type: ignore[misc]
    """A layer that becomes a `Conv2d` at its first call."""

    cls_to_become = Conv2d


class LazyConvTranspose1d(_Transposed, nn.LazyConvTranspose1d):  # type: ignore[misc]
    """A layer that becomes a `ConvTranspose1d` at its first call."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_Transposed, nn.LazyConvTranspose2d):  # type: ignore[misc]
    """A layer that becomes a `ConvTranspose2d` at its first call."""

    cls_to_become = ConvTranspose2d


REPLACEMENTS: dict[type, type[Layer]] = {
    layer.__bases__[1]: layer for kind in (_Direct, _Transposed) for layer in kind.__subclasses__()
}
"""dualk's layer for each of PyTorch's."""
