"""A convolution as one of three bilinear functions.

A layer ties together images `x`, filters `w` and outputs `y`. Any two of them give the third:

| result | operands | is                                                  |
| ------ | -------- | --------------------------------------------------- |
| y      | x, w     | the convolution                                     |
| x      | y, w     | the transposed convolution, or the input's gradient |
| w      | y, x     | the weights' gradient                               |

The derivatives of each are the other two, so these three serve for derivatives of any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Role = Literal["x", "w", "y"]
OPERANDS: dict[Role, tuple[Role, Role]] = {"y": ("x", "w"), "x": ("y", "w"), "w": ("y", "x")}
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
AUTOCAST_FLOATS = FLOATS[:3]


class Convolution(NamedTuple):
    """All of a call but its tensors. The fields after the first are the ops' last arguments."""

    result: Role
    size: Sequence[int]
    """The result's rows and columns."""
    channels_last: bool
    """Whether the result is."""
    stride: Sequence[int]
    padding: Sequence[int]
    """Above and to the left of `x`. Below and to the right, the sizes tell."""
    dilation: Sequence[int]
    groups: int
    precision: str

    def giving(self, role: Role, like: Tensor) -> Convolution:
        """The function of the same layer that gives another role, in the form of a tensor."""
        return Convolution(role, like.shape[2:], is_channels_last(like), *self[3:])

    def empty_result(self, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
        """Check the operands, and allocate the result. They may be fake, with symbolic sizes."""
        names = ("grad_output", "input") if self.result == "w" else ("input", "weight")
        check_alike(dict(zip((*names, "bias"), (first, second, bias), strict=True)))
        if self.result == "y":
            leading = first.shape[0], second.shape[0]
        elif self.result == "x":
            leading = first.shape[0], second.shape[1] * self.groups
        else:
            leading = first.shape[1], second.shape[1] // self.groups
        if bias is not None and (self.result == "w" or bias.shape != leading[1:]):
            raise ValueError(
                f"bias {tuple(bias.shape)} must have a value for each of {leading[1]} channels"
            )
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        shape = *leading, *self.size
        return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=order)


def check_alike(tensors: dict[str, Tensor | None]) -> None:
    """Raise unless those that are not None have one device and one dtype, which dualk takes."""
    (lead, first), *others = ((name, each) for name, each in tensors.items() if each is not None)
    for name, tensor in others:
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, and {lead} on {first.device}")
        if tensor.dtype != first.dtype:
            raise TypeError(f"{name} is {_name(tensor.dtype)}, and {lead} is {_name(first.dtype)}")
    if first.device.type not in ("cpu", "cuda", "meta"):
        raise TypeError(f"{lead} must be on the CPU or a CUDA device, not on {first.device}")
    if first.dtype not in FLOATS:
        raise TypeError(f"{lead} is {_name(first.dtype)}; it must be floating-point or complex")


def is_channels_last(tensor: Tensor) -> bool:
    """Whether its strides ascend over channels, columns, rows and batch, with or without gaps.

    Where lengths of 1 leave it open, the answer is PyTorch's.
    """
    shape, strides = tensor.shape, tensor.stride()
    least = strides[1]
    if least == 0:
        return False
    for axis in 1, 3, 2, 0:
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
