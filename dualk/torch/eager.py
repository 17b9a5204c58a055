"""The lean path, which plain tensors take when nothing traces or transforms them.

It leaves out the dispatcher, whose trips to Python and back take longer than the launches, and
gives one plan all of a layer's forward or backward pass, casts included. A call that is like
the last with its weight skips the checks and the lookup too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from operator import is_, or_
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import (
    DispatchKeySet,
    _dispatch_key_parse,
    _dispatch_keys,
    _dispatch_tls_local_include_set,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from dualk.torch import kernels
from dualk.torch.derivatives import bare_apply, differentiate
from dualk.torch.foresight import foresee
from dualk.torch.launching import Runner, run, runner, shortcuts
from dualk.torch.library import autocast
from dualk.torch.options import Options, convolution_for, frozen
from dualk.torch.steps import Steps

_MOST_SHORTCUTS = 4096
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


class _Pass(NamedTuple):
    """A forward or a backward pass, and how to tell that it serves a call."""

    kind: Hashable
    """Whether a forward pass lacks a bias; or the gradients that a backward pass gives."""
    fits: Callable[..., bool]
    run: Runner


class _Layer:
    """The passes of some like calls. The backward one is the last that any of them took."""

    __slots__ = "backward", "dtype", "forward", "options"

    def __init__(self, options: Options, dtype: torch.dtype | None, forward: _Pass):
        self.options, self.forward, self.backward = options, forward, _NO_PASS
        self.dtype = dtype
        """That of autocast, if it is on."""

    def __repr__(self) -> str:
        """`torch.jit.trace` compares the text of two traces."""
        return repr(self.options)


_NO_PASS = _Pass(None, bool, list)


def _recogniser(*tensors: Tensor) -> Callable[..., bool]:
    """A test, in one call, for tensors of these types, layouts and dispatch keys.

    The keys include those of the thread, as autocast and transforms set them, but not of modes.
    """
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def repeat(input: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor | None:
    """A layer's result, if the last call with this weight was like this one."""
    layer: Any = shortcuts.get(id(weight))
    kind, fits, _ = layer.forward if layer else _NO_PASS
    # Equal options would not do, since 1.0 equals 1.
    if kind is not (bias is None) or not all(map(is_, options, layer.options)):
        return None
    tensors = (input, weight) if bias is None else (input, weight, bias)
    if not fits(*tensors) or _len_torch_dispatch_stack() or forward_ad._current_level >= 0:
        return None
    if layer.dtype and layer.dtype != torch.get_autocast_dtype("cuda" if input.is_cuda else "cpu"):
        return None
    return _apply(layer, *tensors)


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """A layer's result for a batch of images, where the tensors are plain."""
    if list in map(type, options):
        options = tuple(map(frozen, options))
    describe, dtype, given = kernels.forward, None, input
    if torch.is_autocast_enabled(device_type := "cuda" if input.is_cuda else "cpu"):
        input = autocast(input, dtype := torch.get_autocast_dtype(device_type))
        if input.dtype == dtype:
            describe = kernels.autocast_forward
    tensors = (input, weight) if bias is None else (input, weight, bias)
    if torch._C._is_tracing():
        untraced = _NO_PASS._replace(run=partial(_run_untraced, describe, options))
        return _apply(_Layer(options, dtype, untraced), *tensors)
    forward = runner(describe, options, tensors, foresee)
    layer = _Layer(options, dtype, _Pass(bias is None, _recogniser(*tensors), forward))
    if input is given:
        if len(shortcuts) >= _MOST_SHORTCUTS:
            shortcuts.clear()
        shortcuts[id(weight)] = layer
    return _apply(layer, *tensors)


class DualkConvolution(torch.autograd.Function):
    """A layer's node in the autograd graph. Its tensors are the input, the weight and any bias."""

    @staticmethod
    def forward(ctx: Any, layer: _Layer, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(tensors[0], tensors[1])
        ctx.layer = layer
        return layer.forward.run(tensors)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layer, tensors, wanted = ctx.layer, (grad, *ctx.saved_tensors), ctx.needs_input_grad[1:]
        is_watched = torch.is_grad_enabled() or is_dynamo_compiling() or _len_torch_dispatch_stack()
        is_watched = is_watched or forward_ad._current_level >= 0
        last = layer.backward
        if is_watched or last.kind != wanted or not last.fits(*tensors):
            if is_watched or not are_plain(*tensors):
                return None, *_through_ops(layer.options, wanted, *tensors)
            backward = runner(kernels.backward, (layer.options, wanted), tensors)
            last = layer.backward = _Pass(wanted, _recogniser(*tensors), backward)
        gradients = last.run(tensors)
        if False in wanted:
            found = iter(gradients)
            return None, *[next(found) if is_wanted else None for is_wanted in wanted]
        return None, *gradients


_apply = bare_apply(DualkConvolution)


def _through_ops(
    options: Options, wanted: Sequence[bool], grad: Tensor, input: Tensor, weight: Tensor
) -> list[Tensor | None]:
    convolution = convolution_for(input, weight, options)
    return differentiate(convolution, grad, input, weight.to(input.dtype), wanted)


def _run_untraced(
    describe: Callable[..., Steps], options: Options, tensors: Sequence[Tensor]
) -> list[Tensor]:
    """With `torch.jit.trace` paused, under which lengths are tensors."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return run(describe, options, *tensors)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
