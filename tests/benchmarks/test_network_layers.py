"""The benchmark's layers of real networks."""

import dualk
from asv_bench.benchmarks import conv2d
from asv_bench.benchmarks.network_layers import NETWORK_LAYERS, half
from dualk import Op, ops


def test_the_halves_share_no_layer():
    fit, held_out = (
        {(conv2d.shapes(name, 1), *conv2d.options(name).values()) for name in half(which)}
        for which in ("fit", "held_out")
    )
    assert len(fit) == len(held_out) == len(fit | held_out) / 2 == 30


def test_each_has_the_shape_that_conv2d_gives():
    for name in NETWORK_LAYERS:
        *given, expected = conv2d.shapes(name, batch=1)
        x, w = (dualk.empty(shape, device="numpy") for shape in given)
        call = Op.call_of(ops.conv2d, x, w, **conv2d.options(name)).call
        assert call.result.shape == expected, name
