"""The custom ops, and all that traces them."""

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from tests.torch.helpers import (
    assert_stands_in,
    converted,
    down_and_up,
    ops_in,
    output_and_gradients,
)

OURS = ["dualk.conv2d.default", "dualk.conv2d_transpose.default"]
X, W, Y = (2, 4, 6, 5), (6, 2, 3, 2), (2, 6, 3, 4)


@pytest.fixture(autouse=True)
def nothing_compiled(on_numpy):
    torch.compiler.reset()


@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize(
    ("name", "shapes", "result"),
    [
        ("conv2d", [X, W, (6,)], Y),
        ("conv2d_transpose", [Y, W, (4,)], X),
        ("conv2d_weight_gradient", [Y, X, None], W),
    ],
)
def test_opcheck(name, shapes, result, channels_last):
    tensors = [shape and torch.randn(shape, requires_grad=True) for shape in shapes]
    options = result[2:], channels_last, (2, 1), (1, 0), (1, 1), 2, "full"
    report = torch.library.opcheck(getattr(torch.ops.dualk, name).default, (*tensors, *options))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("tracing_mode", ["real", "symbolic"])
def test_make_fx(tracing_mode):
    model = down_and_up()
    ours, state = converted(model), model.state_dict()

    def call(state, x):
        return torch.func.functional_call(ours, state, x)

    graph = make_fx(call, tracing_mode=tracing_mode)(state, torch.randn(2, 4, 5, 5))
    assert ops_in(graph) == OURS
    x = torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(graph(state, x), model(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_jit_trace():
    model, x = down_and_up(), torch.randn(3, 4, 7, 8)
    with torch.no_grad():
        traced = torch.jit.trace(converted(model), torch.randn(2, 4, 5, 5))
    torch.testing.assert_close(traced(x), model(x))


def test_compiled_forward_mode():
    def tangent(model):
        return torch.func.jvp(model, (x,), (x,))[1]

    model, x = down_and_up(), torch.randn(2, 4, 5, 5)
    compiled = torch.compile(tangent, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(converted(model)), tangent(model))


def test_symbolic_trace():
    model, x = down_and_up(), torch.randn(2, 4, 5, 5)
    graph = torch.fx.symbolic_trace(converted(model))
    assert len(ops_in(graph)) == 2
    torch.testing.assert_close(graph(x), model(x))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.thorough)]
)
def test_one_compilation_serves_all_sizes(backend):
    model = nn.Sequential(down_and_up(), nn.Flatten(2), nn.Conv1d(2, 3, 3, padding="same"))
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(converted(model), backend=counter, fullgraph=True, dynamic=True)
    for shape in (3, 4, 7, 9), (5, 4, 10, 8):
        assert_stands_in(model, torch.randn(shape), ours=compiled)
    assert counter.frame_count == 1
    assert ops_in(counter.graphs[0]) == [*OURS, OURS[0]]


def test_compiled_under_autocast_in_channels_last():
    model = converted(down_and_up()).to(memory_format=torch.channels_last)
    compiled, x = torch.compile(model, backend="aot_eager", fullgraph=True), torch.randn(2, 4, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = output_and_gradients(compiled, x), output_and_gradients(model, x)
    assert actual[0].dtype == torch.bfloat16
    torch.testing.assert_close(actual, expected, check_stride=True)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_export(strict, tmp_path):
    model, free = down_and_up(), torch.export.Dim.DYNAMIC
    options = {"dynamic_shapes": [{0: free, 2: free, 3: free}], "strict": strict}
    program = torch.export.export(converted(model), (torch.randn(3, 4, 7, 9),), **options)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded, x = torch.export.load(tmp_path / "model.pt2"), torch.randn(5, 4, 10, 8)
    assert ops_in(loaded) == OURS
    torch.testing.assert_close(loaded.module()(x), model(x))


def test_meta_tensors():
    model, x = down_and_up(device="meta"), torch.empty(2, 4, 9, 8, device="meta")
    torch.testing.assert_close(*(output_and_gradients(m, x) for m in (converted(model), model)))


def test_flops():
    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model(torch.randn(2, 4, 7, 8, requires_grad=True)).sum().backward()
        return counter.get_total_flops()

    # PyTorch's own count of a weight gradient leaves out the groups.
    model = nn.Sequential(nn.Conv2d(4, 6, 3, 2), nn.ConvTranspose2d(6, 2, 2, 3))
    assert flops(converted(model)) == flops(model) > 0
    assert flops(converted(nn.Conv2d(4, 6, 1, groups=2))) == 3 * 2 * (2 * 6 * 7 * 8) * 2


def test_distributed_data_parallel():
    def gradients(model):
        for _ in range(2):
            model(x).sin().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    distributed, model, x = torch.distributed, down_and_up(), torch.randn(2, 4, 5, 5)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        # The wrapper must go before its group: Gloo can deadlock if it is the last to hold that.
        actual = gradients(nn.parallel.DistributedDataParallel(converted(model)))
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close(actual, gradients(model))
