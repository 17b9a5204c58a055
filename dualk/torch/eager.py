"""The lean path, which plain tensors take when nothing traces or transforms them.

It leaves out the dispatcher, whose trips to Python and back take longer than the launches, and
gives one plan all of a layer's forward or backward pass, casts included.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKeySet,
    _dispatch_key_parse,
    _dispatch_keys,
    _dispatch_tls_local_include_set,
)
from torch.autograd import forward_ad

from dualk.torch import kernels
from dualk.torch.derivatives import bare_apply, differentiate
from dualk.torch.launching import run
from dualk.torch.library import autocast
from dualk.torch.options import Options, convolution_for, frozen
from dualk.torch.steps import Steps

_PLAIN_KEYS = [
    *(kind + device for kind in ("", "Autograd", "Autocast") for device in ("CPU", "CUDA")),
    "ADInplaceOrView",
    "BackendSelect",
    # torch.jit.trace records an autograd function whole.
    "Tracer",
]
_OTHER_KEYS = ~reduce(
    or_, (DispatchKeySet(_dispatch_key_parse(name)).raw_repr() for name in _PLAIN_KEYS)
)


def are_plain(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    """Whether they are real, and the dispatcher would add only reverse-mode autograd and autocast.

    Each mode, transform and kind of tensor that needs more has a dispatch key of its own.
    """
    keys = _dispatch_tls_local_include_set().raw_repr()
    keys |= _dispatch_keys(first).raw_repr() | _dispatch_keys(second).raw_repr()
    if third is not None:
        keys |= _dispatch_keys(third).raw_repr()
    return not (keys & _OTHER_KEYS or first.is_complex() or forward_ad._current_level >= 0)


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """A layer's result for a batch of images, where the tensors are plain."""
    if list in map(type, options):
        options = tuple(map(frozen, options))
    describe = kernels.forward
    if torch.is_autocast_enabled(device_type := "cuda" if input.is_cuda else "cpu"):
        input = autocast(input, dtype := torch.get_autocast_dtype(device_type))
        if input.dtype == dtype:
            describe = kernels.autocast_forward
    if bias is None:
        return _apply(describe, options, input, weight)
    return _apply(describe, options, input, weight, bias)


class DualkConvolution(torch.autograd.Function):
    """A layer's node in the autograd graph. Its tensors are the input, the weight and any bias."""

    @staticmethod
    def forward(
        ctx: Any, describe: Callable[..., Steps], options: Options, *tensors: Tensor
    ) -> Tensor:
        ctx.save_for_backward(tensors[0], tensors[1])
        ctx.options = options
        if torch._C._is_tracing():
            with _untraced():
                return run(describe, options, *tensors)[0]
        return run(describe, options, *tensors)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        is_watched = torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling()
        if is_watched or not are_plain(grad, input, weight):
            convolution = convolution_for(input, weight, ctx.options)
            operands = input, weight.to(input.dtype)
            return None, None, *differentiate(convolution, grad, *operands, wanted)
        gradients = run(kernels.backward, (ctx.options, wanted), grad, input, weight)
        if False in wanted:
            found = iter(gradients)
            return None, None, *[next(found) if is_wanted else None for is_wanted in wanted]
        return None, None, *gradients


_apply = bare_apply(DualkConvolution)


@contextmanager
def _untraced() -> Iterator[None]:
    """Pause `torch.jit.trace`, under which lengths are tensors."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
