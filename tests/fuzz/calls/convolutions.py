"""Calls of conv2d, its transpose and its gradients."""

import numpy as np

from dualk.ops.convolution.layer import (
    ACTIVATIONS,
    CHANNELS_FIRST,
    CHANNELS_LAST,
    PRECISIONS,
    checked_layer,
    checked_transposed_layer,
)
from tests.fuzz.calls.common import (
    float_dtype,
)


def _convolution(draw):
    """The options of a layer, and the shapes of its x, w and y."""
    taps = draw.compiled("taps", (3, 3), (3, 3), (1, 1), (2, 2), (5, 5), (7, 7), (1, 4), (3, 2))
    stride = draw.compiled("stride", (1, 1), (1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
    dilation = draw.compiled("dilation", *[(1, 1)] * 6, (2, 2), (1, 3))
    if draw.chance(0.4) or draw.is_plain:
        # These variants are compiled for each geometry.
        draw.avoided |= {"depthwise", "strips"}
        taps = draw.between(1, 7), draw.between(1, 7)
        stride, dilation = (tuple(draw.pick(1, 1, 1, 2, 3, 4) for _ in "hw") for _ in "sd")
    if draw.special:
        draw.avoided |= {"diagonal", "fft"}
    padding = draw.pick(0, "same", tuple((draw.between(0, 4), draw.between(0, 4)) for _ in "hw"))
    groups = draw.pick(1, 1, 1, 2, 3, draw.length(40) or 1)
    most = 3 if groups > 3 else min(draw.budget**0.55 / groups, 200)
    channels, filters = draw.length(most), draw.length(most)
    if draw.compiled("is depthwise", False, False, False, True):
        groups, channels, filters = draw.length(40) or 1, 1, 1
    pixels = min(8 * draw.budget, 200_000) / (groups * max(channels, filters, 1))
    batch = draw.length(min(pixels**0.4, 20))
    image = [
        extra + (length - 1) * step + (padding == 0 or extra == 0)
        for extra, length, step in zip(
            draw.shape(2, pixels / max(batch, 1)), taps, dilation, strict=True
        )
    ]
    x = batch, groups * channels, *(n + draw.chance(0.9) for n in image)
    w = groups * filters, channels, *taps
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    activations = (None, "relu") if draw.exact else ACTIVATIONS
    options = {
        "activation": draw.compiled("activation", None, None, *activations),
        "precision": draw.compiled("precision", *PRECISIONS),
    }
    return geometry | options, x, w, checked_layer(x, w, **geometry).y_shape


def conv2d_transpose(draw):
    return conv2d(draw, is_transposed=True)


def conv2d(draw, is_transposed=False):
    dtype, order = float_dtype(draw), draw.pick(CHANNELS_FIRST, CHANNELS_LAST)
    arguments, x, w, y = _convolution(draw)
    if is_transposed:
        # What a stride leaves over, and more, so that padding never takes the whole result.
        arguments["output_padding"] = [step + draw.between(0, 1) for step in arguments["stride"]]
        x = *y[:2], *(max(length, 1) for length in y[2:])
        geometry = (arguments[name] for name in ("stride", "padding", "output_padding", "dilation"))
        y = checked_transposed_layer(x, w, *geometry, arguments["groups"]).result_shape
    # A weight that is not finite may or may not meet the padding's zeros.
    arguments["x"] = draw.input(x, dtype, order=order)
    arguments["w"] = draw.input(w, dtype, order=order, values="finite")
    if draw.chance(0.6):
        arguments["bias"] = draw.input(y[1:2], dtype)
    if draw.chance(0.7):
        arguments["out"] = draw.output(y, dtype, order=order)
    return arguments


def conv2d_backward(draw):
    dtype, order = float_dtype(draw), draw.pick(CHANNELS_FIRST, CHANNELS_LAST)
    arguments, x, w, y = _convolution(draw)
    wrt = draw.pick(("x",), ("w",), ("x", "w", "bias"), ("w", "bias"), ("bias", "x"))
    arguments |= {
        "grad_y": draw.input(y, dtype, order=order, values="finite" if "w" in wrt else "any"),
        "x": draw.input(x, dtype, order=order) if "w" in wrt else x,
        "w": draw.input(w, dtype, order=order, values="finite") if "x" in wrt else w,
        "wrt": wrt,
        "alpha": draw.coefficient(dtype),
    }
    if arguments["activation"]:
        arguments["y"] = draw.input(y, dtype, order=order, values="finite")
    if draw.chance(0.7):
        beta = arguments["beta"] = draw.coefficient(dtype, usual=0)
        values = None if np.isscalar(beta) and beta == 0 else "any"
        outputs = {"x": (x, order), "w": (w, order), "bias": (w[:1], None)}
        arguments["out"] = tuple(
            draw.output(shape, dtype, values=values, order=axes) if name in wrt else None
            for name, (shape, axes) in outputs.items()
        )
    return arguments
