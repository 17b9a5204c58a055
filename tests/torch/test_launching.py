"""The binding of plans to tensors, with no GPU: CPU tensors pass for those of a stand-in."""

import weakref
from functools import partial

import numpy as np
import pytest
import torch

from dualk import Op, ops
from dualk.arrays.layout import view_of_address
from dualk.dispatch import Operand, Plan, Variant, forget_plans
from dualk.runtime import discovery
from dualk.runtime.host import NumpyDevice
from dualk.torch import launching
from tests.torch.helpers import assert_stands_in, converted, down_and_up

SHAPE = 2, 4, 5, 6
SCRATCH_BYTES = 1001


class StandIn(NumpyDevice):
    """Its plans run the references, on what they know of the operands: pointers and layouts."""

    backend = name = "stand-in"

    def __init__(self):
        super().__init__()
        self.plans, self.is_captured = [], False

    def submit_unordered(self, command, stream, is_captured):
        command(stream)

    def plan(self, op, problem, device):
        layouts = {name: each for name, each in problem._asdict().items() if hasattr(each, "dtype")}

        def run(scratch, pointers, stream):
            view_of_address(scratch.address, (SCRATCH_BYTES,), (1,), np.dtype("u1"))[...] = 255
            arguments = problem._asdict() | ({"alpha": 1, "beta": 0} if "grad_y" in layouts else {})
            for (name, layout), (_, address) in zip(layouts.items(), pointers, strict=True):
                itemsize = layout.dtype.itemsize
                assert address % 16 == layout.misalignment * itemsize
                strides = tuple(step * itemsize for step in layout.strides)
                arguments[name] = view_of_address(address, layout.shape, strides, layout.dtype)
            op.reference(**arguments)

        plan = Plan(device)
        plan.call(
            lambda table, scratch, *pointers: partial(run, scratch, pointers),
            plan.table(np.zeros(1)),
            plan.scratch(SCRATCH_BYTES, np.uint8),
            *(Operand(name, layout.dtype) for name, layout in layouts.items()),
        )
        self.plans.append(weakref.ref(plan))
        return plan


@pytest.fixture
def stand_in(monkeypatch):
    device = StandIn()
    for op in map(Op.of, (ops.conv2d, ops.conv2d_backward, ops.conv2d_transpose)):
        variants = [Variant("reference", partial(device.plan, op))]
        monkeypatch.setitem(op._loaders, device.backend, variants.copy)
    monkeypatch.delenv("DUALK_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "_best", lambda: device)
    monkeypatch.setattr(launching, "_is_on_gpu", lambda tensor: True)
    monkeypatch.setattr(launching, "_stream_of", lambda tensor: (0, device.is_captured))
    monkeypatch.setattr(launching, "_captured_plans", set())
    yield device
    forget_plans()


def test_a_plan_serves_all_tensors_of_its_layouts(stand_in):
    model, memory = down_and_up(), torch.randn(1000)
    ours = converted(model)
    for start in 0, 4, 40:
        assert_stands_in(model, memory[start:][:240].view(SHAPE), ours=ours)
        assert len(stand_in.plans) == 5
    for x in memory[1:241].view(SHAPE), memory[:240].view(2, 4, 6, 5).mT:
        assert_stands_in(model, x, ours=ours)


def test_a_plan_keeps_no_tensor(stand_in):
    x = torch.randn(SHAPE)
    y = converted(down_and_up())(x)
    storages = [weakref.ref(each.untyped_storage()) for each in (x, y)]
    del x, y
    assert [storage() for storage in storages] == [None, None]


def test_only_captured_plans_outlive_the_caches(stand_in):
    (first, _, second), x = converted(down_and_up()), torch.randn(SHAPE)
    second(first(x))
    stand_in.is_captured = True
    y = first(x)
    forget_plans()
    assert [plan() is not None for plan in stand_in.plans] == [True, False]
    with pytest.raises(RuntimeError, match="run the step once first"):
        second(y)
