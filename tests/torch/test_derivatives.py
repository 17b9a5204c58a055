"""Derivatives of every order and mode, and the transforms of torch.func."""

import itertools
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd.functional import jacobian
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import dualk.torch
from tests.torch.helpers import converted, down_and_up

OPTIONS = {"stride": (2, 1), "padding": (1, 0), "groups": 2}
SHAPES = {
    "conv2d": [(2, 4, 4, 3), (6, 2, 2, 2), (6,)],
    "conv_transpose2d": [(2, 4, 3, 2), (4, 3, 2, 2), (6,)],
}
each_function = pytest.mark.parametrize("name", SHAPES)


def ours_and_theirs(name):
    return (partial(getattr(module, name), **OPTIONS) for module in (dualk.torch, F))


def operands_of(name, device="cpu"):
    return tuple(torch.randn(shape, dtype=torch.float64, device=device) for shape in SHAPES[name])


def test_first_and_second_derivatives(home):
    shapes = (1, 2, 4, 3), (2, 2, 2, 2), (2,)
    operands = [torch.randn(s, dtype=torch.float64, device=home).requires_grad_() for s in shapes]
    convolve = partial(dualk.torch.conv2d, stride=[2], padding=(1, 0))
    assert torch.autograd.gradcheck(convolve, operands, fast_mode=True)
    assert torch.autograd.gradgradcheck(convolve, operands, fast_mode=True)


@each_function
def test_every_mode_against_finite_differences(on_numpy, name):
    (convolve, _), operands = ours_and_theirs(name), [a.requires_grad_() for a in operands_of(name)]
    checks = {"fast_mode": True, "check_batched_grad": True}
    forward = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(convolve, operands, **checks, **forward)
    assert torch.autograd.gradgradcheck(convolve, operands, **checks, check_fwd_over_rev=True)


@each_function
@pytest.mark.parametrize("modes", [*itertools.product("fr", repeat=3)], ids="".join)
def test_third_derivatives_in_any_modes(on_numpy, name, modes):
    operands, directions = operands_of(name), operands_of(name)

    def third_derivative(convolve):
        def loss(scales):
            moved = (
                a + scale * d for a, scale, d in zip(operands, scales, directions, strict=True)
            )
            return convolve(*moved).sin().sum()

        for mode in modes:
            loss = (func.jacfwd if mode == "f" else func.jacrev)(loss)
        return loss(torch.ones(3, dtype=torch.float64))

    torch.testing.assert_close(*map(third_derivative, ours_and_theirs(name)))


@each_function
@pytest.mark.parametrize("axes", [*itertools.product([None, 1], [None, 2], [None, 0])][1:], ids=str)
def test_vmap_of_results_and_gradients(on_numpy, name, axes):
    cases = [operands_of(name) for _ in range(3)]
    cases = [
        [(b if axis is None else a) for a, b, axis in zip(case, cases[0], axes, strict=True)]
        for case in cases
    ]
    stacked = [
        column[0] if axis is None else torch.stack(column, axis)
        for column, axis in zip(zip(*cases, strict=True), axes, strict=True)
    ]
    ours, theirs = (
        func.grad_and_value(lambda *a, f=f: f(*a).sin().sum(), (0, 1, 2))
        for f in ours_and_theirs(name)
    )
    gradients, values = func.vmap(ours, axes)(*stacked)
    for index, case in enumerate(cases):
        actual = tuple(each[index] for each in gradients), values[index]
        torch.testing.assert_close(actual, theirs(*case))


@each_function
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorized_jacobian(on_numpy, name, strategy):
    (ours, theirs), (x, *rest) = ours_and_theirs(name), operands_of(name)
    operands = x[:1, :, :2, :2], *rest
    actual = jacobian(ours, operands, vectorize=True, strategy=strategy)
    torch.testing.assert_close(actual, jacobian(theirs, operands))


@pytest.mark.parametrize("loss", [F.l1_loss, F.mse_loss])
def test_a_gradient_penalty(on_numpy, loss):
    """The second derivative of l1_loss is a zero tensor, which has no memory."""

    def penalty_gradient(model):
        (slope,) = torch.autograd.grad(loss(model(x), target), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [model[0].weight, model[2].weight])

    model, x = down_and_up(dtype=torch.float64), torch.randn(2, 4, 5, 5).double().requires_grad_()
    target = torch.randn_like(model(x))
    torch.testing.assert_close(penalty_gradient(converted(model)), penalty_gradient(model))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints(on_numpy, use_reentrant):
    model, x = down_and_up(), torch.randn(2, 4, 5, 5).requires_grad_()
    checkpoint(converted(model), x, use_reentrant=use_reentrant).sin().sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(model(x).sin().sum(), x)[0])


def test_a_backward_pass_under_autocast_keeps_the_dtype_of_the_forward(on_numpy):
    x, w = torch.randn(1, 2, 4, 4), torch.randn(2, 2, 3, 3)
    expected = func.grad(lambda w: F.conv2d(x, w).sum())(w)
    y, pull_back = func.vjp(partial(dualk.torch.conv2d, x), w)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(pull_back(torch.ones_like(y))[0], expected)
