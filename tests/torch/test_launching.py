"""The binding of plans to tensors, with no GPU: CPU tensors pass for those of a stand-in."""

import sys
import weakref
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import dualk.torch
from dualk import Op, ops
from dualk.arrays.layout import view_of_address
from dualk.dispatch import Operand, Plan, Variant, forget_plans
from dualk.runtime import discovery, kernel_cache
from dualk.runtime.host import NumpyDevice
from dualk.torch import eager, kernels, launching
from tests.torch.helpers import assert_stands_in, converted, down_and_up, output_and_gradients

SHAPE = 2, 4, 5, 6
SCRATCH_BYTES = 1001


class StandIn(NumpyDevice):
    """Its plans run the references, on what kernels know of the operands: pointers and layouts."""

    backend = name = "stand-in"

    def __init__(self):
        super().__init__()
        self.plans, self.frames, self.graphs, self.is_captured = [], [], 0, False
        self.plans_ahead = 0

    def compile_ahead(self):
        self.plans_ahead = len(self.plans)

    def submit_unordered(self, command, stream, is_captured):
        command(stream)

    def capture(self, command):
        self.graphs += 1
        return command

    def plan(self, op, problem, device):
        fields = problem._asdict()
        if op.name == "copy":
            fields = {"dst": problem.dst, "a": problem.sources[0]}
        layouts = {name: each for name, each in fields.items() if hasattr(each, "misalignment")}

        def run(scratch, pointers, stream):
            view_of_address(scratch.address, (SCRATCH_BYTES,), (1,), np.dtype("u1"))[...] = 255
            arrays = {}
            for (name, layout), (_, address) in zip(layouts.items(), pointers, strict=True):
                itemsize = layout.dtype.itemsize
                assert address % 16 == layout.misalignment * itemsize
                strides = tuple(step * itemsize for step in layout.strides)
                arrays[name] = view_of_address(address, layout.shape, strides, layout.dtype)
            if op.name == "copy":
                arrays["dst"][...] = arrays["a"]
            else:
                op.reference(**fields | arrays | ({"alpha": 1, "beta": 0} if "y" in fields else {}))

        plan = Plan(device)
        plan.call(
            lambda table, scratch, *pointers: partial(run, scratch, pointers),
            plan.table(np.zeros(1)),
            plan.scratch(SCRATCH_BYTES, np.uint8),
            *(Operand(name, layout.dtype) for name, layout in layouts.items()),
        )
        # A plan's launches hold its kernels and its tables.
        self.plans.append(weakref.ref(plan.launches[0].kernel))
        return plan


@pytest.fixture
def stand_in(monkeypatch):
    device = StandIn()
    for op in map(Op.of, (ops.conv2d, ops.conv2d_backward, ops.conv2d_transpose, ops.copy)):
        variants = [Variant("reference", partial(device.plan, op))]
        monkeypatch.setitem(op._loaders, device.backend, variants.copy)
    monkeypatch.delenv("DUALK_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "_best", lambda: device)
    monkeypatch.setattr(launching, "_is_on_gpu", lambda tensor: True)
    monkeypatch.setattr(launching, "_empty", torch._C._dynamo.guards._empty_strided_cpu)
    monkeypatch.setattr(launching, "_captured", set())
    monkeypatch.setattr(kernel_cache, "compilations", kernel_cache.Compilations(count=1))
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: -1, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: 7, raising=False)
    monkeypatch.setattr(torch.cuda, "device", lambda gpu: nullcontext())
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: device.is_captured)
    torch.manual_seed(0)
    yield device
    forget_plans()


def test_a_plan_serves_all_tensors_of_its_layouts(stand_in):
    model, memory = down_and_up(), torch.randn(1000)
    ours = converted(model)
    for start in 0, 4, 40:
        assert_stands_in(model, memory[start:][:240].view(SHAPE), ours=ours)
        assert len(stand_in.plans) == 6
    for x in memory[1:241].view(SHAPE), memory[:240].view(2, 4, 6, 5).mT:
        assert_stands_in(model, x, ours=ours)


@pytest.mark.parametrize("is_autocast", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_cold_forward_pass_plans_the_backward_one(stand_in, layout, is_autocast):
    model, x = converted(down_and_up()), torch.randn(SHAPE).to(memory_format=layout)
    with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
        y = model(x)
    foreseen = stand_in.plans_ahead
    y.sin().sum().backward()
    assert foreseen == len(stand_in.plans)


@pytest.mark.parametrize("reason", ["no_grad", "frozen", "warm"])
def test_no_backward_pass_is_planned_in_vain(stand_in, reason):
    kernel_cache.compilations.count = reason != "warm"
    with torch.set_grad_enabled(reason != "no_grad"):
        converted(down_and_up()).requires_grad_(reason != "frozen")(torch.randn(SHAPE))
    assert (len(stand_in.plans), stand_in.plans_ahead) == (2, 0)


def test_a_forward_pass_needs_no_room_for_the_backward_one(stand_in, monkeypatch):
    layer, x = torch.nn.Conv2d(4, 4, 3), torch.randn(SHAPE)
    monkeypatch.setattr(kernels, "backward", mock.Mock(side_effect=torch.OutOfMemoryError))
    torch.testing.assert_close(converted(layer)(x), layer(x))
    kernels.backward.assert_called_once()


@pytest.fixture
def compiling(stand_in, monkeypatch):
    """The stand-in, where the first plan that runs has to compile."""
    load = launching.joined_plan

    def load_and_count(*arguments):
        kernel_cache.compilations.count = 2
        return load(*arguments)

    monkeypatch.setattr(launching, "joined_plan", load_and_count)
    return stand_in


class Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.body = torch.nn.Conv2d(4, 4, 1), down_and_up()
        self.shortcut = torch.nn.Conv2d(4, 2, 1, bias=False)

    def forward(self, x):
        x = self.first(x)
        return self.body(x).sum() + self.shortcut(x).sum()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_layer_that_compiles_plans_the_next_ones(compiling, layout):
    model, x = converted(Residual()).to(memory_format=layout), torch.randn(SHAPE)
    with torch.no_grad():
        model.first(x)
        assert compiling.plans_ahead == 4
        model(x)
    assert len(compiling.plans) == 4


def test_guesses_run_none_of_the_users_code_and_raise_nothing(compiling):
    class Counted(torch.nn.Module):
        calls = 0

        def forward(self, weight):
            Counted.calls += 1
            return weight

    first, computed = torch.nn.Conv2d(4, 4, 1), torch.nn.Conv2d(4, 4, 1)
    torch.nn.utils.parametrize.register_parametrization(computed, "weight", Counted(), unsafe=True)
    too_large, lazy = torch.nn.Conv2d(4, 4, 9), torch.nn.LazyConv2d(4, 1)
    model = dualk.torch.convert(torch.nn.ModuleList([first, computed, lazy, too_large]))
    before, x = Counted.calls, torch.randn(SHAPE)
    torch.testing.assert_close(model[0](x), torch.conv2d(x, first.weight, first.bias))
    assert Counted.calls == before
    assert lazy.has_uninitialized_params()


def test_a_tensor_that_was_given_twice(stand_in):
    x, w = torch.randn(2, 2, 2, 3, 3)
    for operands in (x, x), (x, w):
        torch.testing.assert_close(dualk.torch.conv2d(*operands), torch.conv2d(*operands))


@pytest.mark.parametrize("frozen", [None, "0.weight", "0.bias", "2.weight"])
def test_casts_are_steps_in_the_scratch_space(stand_in, frozen):
    def gradients(model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name != frozen)
        with torch.autocast("cpu", torch.bfloat16):
            model(x).float().sin().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    model, x = down_and_up(), torch.randn(SHAPE)
    torch.testing.assert_close(gradients(converted(model)), gradients(model), rtol=0.03, atol=0.1)


def test_memory_that_comes_again_gets_a_graph(stand_in, monkeypatch):
    places = {}
    empty = launching._empty
    monkeypatch.setattr(launching, "_empty", lambda *form: places.setdefault(form, empty(*form)))
    images, w = torch.randn(2, *SHAPE), torch.randn(3, 4, 2, 2)
    for x in [*images] * 5:
        torch.testing.assert_close(dualk.torch.conv2d(x.normal_(), w).clone(), torch.conv2d(x, w))
    assert stand_in.graphs == 2


def warm_layer():
    """PyTorch's layer, dualk's, and an input on which that one takes its shortcuts."""
    layer, x = torch.nn.Conv2d(4, 4, 3, padding=1), torch.randn(SHAPE)
    ours = converted(layer)
    for _ in range(3):
        output_and_gradients(ours, x)
    return layer, ours, x.requires_grad_()


def test_a_warm_layer_skips_the_checks(stand_in, monkeypatch):
    layer, ours, x = warm_layer()
    monkeypatch.setattr(eager, "are_plain", None)
    assert_stands_in(layer, x * 2, ours=ours)


def _dual(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent


def _flops(layer, x):
    y = layer(x)
    with FlopCounterMode(display=False) as counter:
        y.sum().backward()
        layer(x)
    return counter.get_total_flops()


def _autocast(layer, x):
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast("cpu", dtype):
            y = layer(x.bfloat16())
    return y


def _changed(name, value, layer, x):
    setattr(layer, name, value)
    return output_and_gradients(layer, x)


def _frozen(layer, x):
    layer.weight.requires_grad_(False)
    layer(x).sum().backward()
    return layer.weight.grad, layer.bias.grad


def _penalty(layer, x):
    (slope,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), layer.weight)


UNLIKE_CALLS = {
    "dual": _dual,
    "flops": _flops,
    "autocast": _autocast,
    "stride": partial(_changed, "stride", (2, 2)),
    "no bias": partial(_changed, "bias", None),
    "frozen": _frozen,
    "penalty": _penalty,
    "traced": lambda layer, x: make_fx(layer)(x)(x + 1),
    "vmap": lambda layer, x: torch.vmap(lambda scale: layer(x) * scale)(torch.ones(2)),
    "negated": lambda layer, x: layer(x._neg_view()),
    "broadcast gradient": lambda layer, x: torch.autograd.grad(layer(x).sum(), x),
}


@pytest.mark.parametrize("name", UNLIKE_CALLS)
def test_a_warm_layer_notices_an_unlike_call(stand_in, name):
    layer, ours, x = warm_layer()
    close = {"rtol": 1e-2, "atol": 1e-2}
    torch.testing.assert_close(UNLIKE_CALLS[name](ours, x), UNLIKE_CALLS[name](layer, x), **close)


def test_no_tensor_is_kept_though_a_compiler_keeps_its_frames(stand_in, monkeypatch):
    load = Plan.load
    monkeypatch.setattr(
        Plan, "load", lambda plan: (stand_in.frames.append(sys._getframe()), load(plan))
    )
    x = torch.randn(SHAPE)
    y, *_ = output_and_gradients(converted(down_and_up()), x)
    storages = [weakref.ref(each.untyped_storage()) for each in (x, y)]
    del x, y
    assert stand_in.frames
    assert [storage() for storage in storages] == [None, None]


def test_only_captured_plans_outlive_the_caches(stand_in):
    (first, _, second), x = converted(down_and_up()).requires_grad_(False), torch.randn(SHAPE)
    second(first(x))
    stand_in.is_captured = True
    y = first(x)
    forget_plans()
    assert [plan() is not None for plan in stand_in.plans] == [True, False]
    with pytest.raises(RuntimeError, match="run the step once first"):
        second(y)
