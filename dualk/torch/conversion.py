"""Turning a model's convolutions into dualk's."""

from __future__ import annotations

import warnings
from typing import TypeVar

from torch import nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import parametrize

from dualk.ops.convolution.layer import PRECISIONS, check_choice
from dualk.torch import foresight
from dualk.torch.modules import REPLACEMENTS, Layer

Model = TypeVar("Model", bound=nn.Module)


def convert(model: Model, *, precision: str = "full") -> Model:
    """Turn a model's 1-D and 2-D convolutions, transposed or not, into dualk's layers.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed in place, and keeps its parameters, parametrizations and hooks.
    precision : {"full", "tf32"}, default "full"
        Also for the layers that are dualk's already.

    Returns
    -------
    torch.nn.Module
        The same model.

    Warns
    -----
    UserWarning
        For each convolution that stays PyTorch's: a 3-D one, a subclass, or one in TorchScript.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_choice("precision", precision, PRECISIONS)
    # A warning may be an error, so nothing changes until all are given.
    for name, module in model.named_modules():
        if reason := _reason_to_leave(module):
            message = f"dualk leaves {name or 'the model'} to PyTorch: {reason}"
            warnings.warn(message, UserWarning, stacklevel=2)
    for module in model.modules():
        if replacement := REPLACEMENTS.get(_own_class(module)):
            if parametrize.is_parametrized(module):
                # Its class holds the parametrized tensors, and copies of the model share that.
                members = {**vars(type(module)), "__module__": replacement.__module__}
                replacement = type(type(module).__name__, (replacement,), members)
            module.__class__ = replacement
        if isinstance(module, Layer):
            module.precision = precision
    foresight.converted.add(model)
    return model


def _own_class(module: nn.Module) -> type:
    """Its class before any parametrization."""
    return parametrize.type_before_parametrizations(module)


def _reason_to_leave(module: nn.Module) -> str | None:
    kind = _own_class(module)
    if kind in REPLACEMENTS or isinstance(module, Layer):
        return None
    if isinstance(module, tuple(REPLACEMENTS)):
        return f"{kind.__name__} is a subclass, which may compute something else"
    if isinstance(module, _ConvNd):
        return f"dualk has no {kind.__name__}"
    if hasattr(nn.modules.conv, getattr(module, "original_name", "")):
        return "it is compiled to TorchScript"
    return None
