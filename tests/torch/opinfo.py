"""PyTorch's own samples of the four convolutions, as a program.

Importing them changes PyTorch's global settings, so they get a process of their own.
"""

import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

import dualk.torch

NAMES = "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"


def results(function, sample):
    tensors = [each for each in (sample.input, *sample.args) if isinstance(each, torch.Tensor)]
    y = function(sample.input, *sample.args, **sample.kwargs)
    upstream = torch.linspace(-1, 1, y.numel(), device=y.device).view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, tensors, upstream)


def check(info, device, dtype):
    ours, count = getattr(dualk.torch, info.name.removeprefix("nn.functional.")), 0
    for dense in info.sample_inputs_func(info, device, dtype, requires_grad=True):
        expected = results(info.op, dense)
        for sample in dense, dense.noncontiguous():
            for actual, right in zip(results(ours, sample), expected, strict=True):
                scale = max(right.abs().max().item(), 100) if right.numel() else 0
                error = 50 * torch.finfo(dtype).eps * scale
                torch.testing.assert_close(actual, right, rtol=0, atol=error)
        count += 1
    for wrong in info.error_inputs_func(info, device) if info.error_inputs_func else ():
        sample = wrong.sample_input
        # Unlike PyTorch, dualk takes padding="same" with any stride.
        if "strided convolutions" not in wrong.error_regex:
            try:
                ours(sample.input, *sample.args, **sample.kwargs)
            except (TypeError, ValueError):
                continue
            raise AssertionError(f"{sample} should fail with {wrong.error_regex!r}")
    return count


if __name__ == "__main__":
    device, dtype = sys.argv[1:]
    torch.set_num_threads(1)
    for name in NAMES:
        (info,) = (each for each in op_db if each.name == f"nn.functional.{name}")
        print(name, check(info, device, getattr(torch, dtype)))
