"""Sums of equal terms, whose roundings all lean one way, on every device and variant."""

import math

import numpy as np
import pytest

import dualk
from dualk import ops
from tests.helpers.convolutions import by_variant

BOUND = 1e-5
QUICK = {
    "one output": ("y", (1, 512, 3, 3), (1, 512, 3, 3)),
    "channels": ("y", (6, 600, 8, 8), (16, 600, 3, 3)),
    "filters": ("x", (6, 16, 4, 4), (600, 16, 3, 3)),
    "pixels": ("w", (3, 8, 200, 200), (8, 8, 2, 2)),
    "one weight": ("w", (1, 1, 2000, 2000), (1, 1, 1, 1)),
    "bias": ("bias", (5, 1, 300, 300), (7, 1, 1, 1)),
}
LARGE = {
    "many outputs": ("y", (64, 640, 16, 16), (128, 640, 3, 3)),
    "few filters": ("y", (64, 640, 32, 32), (4, 640, 3, 3)),
    "many channels": ("y", (64, 30000, 8, 8), (128, 30000, 1, 1)),
    "large filters": ("y", (8, 1, 200, 200), (4, 1, 61, 61)),
    "many inputs": ("x", (64, 128, 14, 14), (640, 128, 3, 3)),
    "many weights": ("w", (128, 256, 16, 16), (512, 256, 3, 3)),
    "many images": ("w", (256, 32, 64, 64), (32, 32, 5, 5)),
    "many biases": ("bias", (64, 1, 16, 16), (4096, 1, 1, 1)),
}
"""With enough outputs to fill a large GPU, which then has no reason to cut sums into parts."""


def constants(shape, axis, device):
    """An array with one value, from 0.1 up, for each place on `axis`; and those values."""
    values = np.linspace(0.1, 0.2, shape[axis], endpoint=False, dtype=np.float32)
    column = values.reshape([-1 if each == axis else 1 for each in range(4)])
    return dualk.asarray(np.broadcast_to(column, shape).copy(), device=device), values


def errors_by_variant(device, direction, x_shape, w_shape):
    def ones(shape):
        return dualk.asarray(np.ones(shape, np.float32), device=device)

    (batch, _, size, _), (filters, channels, taps, _) = x_shape, w_shape
    # With this padding, every pixel of x meets every tap.
    padding = taps - 1 if direction == "x" else 0
    outputs = size + 2 * padding - taps + 1
    y_shape = batch, filters, outputs, outputs
    if direction == "y":
        x, values = constants(x_shape, 0, device)
        results, terms = by_variant("conv2d", device, x, ones(w_shape)), channels * taps**2
    else:
        grad_y, values = constants(y_shape, 0 if direction == "x" else 1, device)
        arguments = grad_y, ones(x_shape), ones(w_shape)
        found = by_variant("conv2d_backward", device, *arguments, padding=padding, wrt=direction)
        results = {name: getattr(gradients, direction) for name, gradients in found.items()}
        terms = filters * taps**2 if direction == "x" else math.prod(y_shape) // filters
    expected = terms * values.astype(np.float64)
    return {name: float(abs(r.numpy().T / expected - 1).max()) for name, r in results.items()}


@pytest.mark.parametrize("case", QUICK)
def test_long_sums_of_equal_terms(accelerator, case):
    errors = errors_by_variant(accelerator, *QUICK[case])
    assert all(error <= BOUND for error in errors.values()), errors


@pytest.mark.parametrize("case", LARGE)
def test_many_long_sums_of_equal_terms(accelerator, case):
    if accelerator.kind != "gpu":
        pytest.skip("takes minutes on a CPU")
    errors = errors_by_variant(accelerator, *LARGE[case])
    assert all(error <= BOUND for error in errors.values()), errors


@pytest.mark.parametrize("variant", ["simple", "strips"])
def test_long_sums_keep_an_infinity(accelerator, variant):
    x = np.ones((1, 1, 2000, 2000), np.float32)
    x[0, 0, 5, 5] = np.inf
    where = {"device": accelerator, "variant": variant}
    assert ops.conv2d_backward(x, x, (1, 1, 1, 1), wrt="w", **where).w.item() == np.inf
