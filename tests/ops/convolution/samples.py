"""Layers that every variant must get right, forward, backward and transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.dtypes import FLOATS
from dualk.arrays.layout import Shape
from dualk.ops.convolution.layer import checked_layer, checked_transposed_layer
from dualk.ops.convolution.reference import activate
from dualk.testing.sampler import Sampler
from dualk.testing.samples import Sample

Make = Callable[..., np.ndarray]
_SINGLE = (np.dtype(np.float32),)


def channels_first(make: Make, shape: Shape) -> np.ndarray:
    return make(*shape)


def channels_last(make: Make, shape: Shape) -> np.ndarray:
    outer, channels, *size = shape
    return make(outer, *size, channels).transpose(0, 3, 1, 2)


def scattered(make: Make, shape: Shape) -> np.ndarray:
    """Misaligned, in F order, with gaps, and with two axes reversed."""
    outer, channels, rows, columns = shape
    return make(columns, 2 * rows, channels + 1, outer, offset=1).T[::-1, 1:, ::2, ::-1]


class Case(NamedTuple):
    name: str
    x: Shape
    w: Shape
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    activation: str | None = None
    layout: Callable[[Make, Shape], np.ndarray] = channels_first
    large: bool = False
    dtypes: Sequence[np.dtype] = _SINGLE

    def forward(self, s: Sampler) -> dict[str, Any]:
        bias = s.random(2 * self.w[0])[::-2]
        return self._operands(s) | {"bias": bias, "out": self.layout(s.poisoned, self._y_shape())}

    def backward(self, s: Sampler) -> dict[str, Any]:
        out = *(self.layout(s.poisoned, shape) for shape in (self.x, self.w)), s.poisoned(self.w[0])
        arguments = {"grad_y": self.layout(s.random, self._y_shape()), "out": out}
        if self.activation:
            y = self.layout(s.random, self._y_shape())
            y[...] = activate(self.activation, y)
            arguments["y"] = y
        return self._operands(s) | arguments

    def transposed(self, s: Sampler) -> dict[str, Any]:
        """From the shape of the layer's output back to that of its input."""
        x, w = self.layout(s.random, self._y_shape()), self.layout(s.random, self.w)
        geometry = self._geometry()
        least = checked_transposed_layer(x.shape, self.w, output_padding=0, **geometry).image
        geometry["output_padding"] = tuple(np.subtract(self.x[2:], least).tolist())
        bias, out = s.random(2 * self.x[1])[::-2], self.layout(s.poisoned, self.x)
        return {"x": x, "w": w, "bias": bias, "out": out, "activation": self.activation, **geometry}

    def _geometry(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    def _y_shape(self) -> Shape:
        return checked_layer(self.x, self.w, **self._geometry()).y_shape

    def _operands(self, s: Sampler) -> dict[str, Any]:
        x, w = self.layout(s.random, self.x), self.layout(s.random, self.w)
        return {"x": x, "w": w, "activation": self.activation, **self._geometry()}


_PLAIN = Case("padded", (1, 2, 5, 4), (2, 2, 3, 3), padding=1, dtypes=FLOATS)
_WIDE = Case("wide", (1, 1, 10, 10), (33, 1, 3, 3), padding=1)
"""Enough for the largest tiles."""
_TILED = Case("", (12, 4, 20, 23), (4, 2, 3, 3), padding=1, groups=2, large=True)
_DEEP = Case("deep", (2, 24, 8, 10), (24, 24, 3, 3), padding=1, layout=channels_last)
"""Enough channels for tensor cores to move vectors."""
_TF32 = {"precision": "tf32"}
_SWEPT = Case("swept", (1, 8, 3, 5), (8, 1, 3, 2), (2, 1), 1, groups=8, layout=channels_last)
_SMALL_GROUPS = Case(
    "small groups",
    (6, 48, 11, 12),
    (48, 8, 3, 3),
    padding=1,
    groups=6,
    layout=channels_last,
    large=True,
    dtypes=[np.dtype(np.float16)],
)
_CASES = [
    _SWEPT,
    _SMALL_GROUPS,
    _PLAIN,
    Case("strided", (1, 2, 6, 5), (2, 2, 3, 2), 2, ((1, 0), (0, 2)), layout=channels_last),
    Case("dilated groups", (1, 4, 5, 5), (4, 2, 3, 2), 1, "same", (1, 3), 2, layout=scattered),
    Case("whole image", (2, 2, 3, 2), (2, 2, 3, 2)),
    *(_PLAIN._replace(name=f, activation=f, dtypes=_SINGLE) for f in ("relu", "tanh", "sigmoid")),
    Case("spectra", (12, 2, 7, 7), (2, 2, 2, 2), padding=((1, 0), (0, 1))),
    Case("no batch", (0, 2, 3, 3), (2, 2, 2, 2)),
    Case("no channels", (1, 0, 3, 3), (2, 0, 2, 2)),
    Case("no filters", (1, 2, 3, 3), (0, 2, 2, 2)),
    Case("only padding", (1, 1, 0, 2), (2, 1, 2, 2), padding=1),
    _TILED._replace(name="tiled spectra", layout=channels_last, dtypes=FLOATS),
    _TILED._replace(name="scattered spectra", layout=scattered, activation="relu"),
    Case("long signal", (1, 2, 1, 9001), (2, 2, 1, 3), padding=(0, 2), large=True),
    Case("many tiles", (3, 70, 11, 9), (130, 70, 3, 3), padding=1, large=True),
    Case("wide strided", (2, 40, 13, 14), (36, 40, 3, 4), (2, 3), 2, (2, 1), large=True),
    Case("pointwise", (3, 72, 9, 9), (40, 36, 1, 1), 2, groups=2, layout=channels_last, large=True),
    Case("patches", (2, 3, 17, 16), (20, 3, 4, 4), stride=4, layout=scattered, large=True),
    Case("classifier", (33, 20, 19, 19), (10, 20, 19, 19), large=True),
    Case("depthwise", (3, 6, 21, 37), (6, 1, 7, 7), padding=3, groups=6, large=True),
    Case("multiplier", (3, 5, 20, 9), (10, 1, 3, 3), 2, 1, 1, 5, layout=channels_last, large=True),
]


def _allocated(s: Sampler, case: Case, make: Callable[[Case, Sampler], Any]) -> dict[str, Any]:
    """With no `out`, and with one image broadcast over the batch."""
    arguments = make(case._replace(x=(2, *case.x[1:])), s)
    return arguments | {"out": None, "x": np.broadcast_to(arguments["x"][0], (2, *case.x[1:]))}


def _not_finite(s: Sampler) -> dict[str, Any]:
    arguments = _PLAIN.forward(s)
    arguments["x"][0, 0, 0, 0], arguments["x"][0, 1, -1, -1] = np.nan, np.inf
    return arguments | {"activation": "relu"}


def _in_place(s: Sampler) -> dict[str, Any]:
    arguments = _PLAIN.forward(s)
    return arguments | {"out": arguments["x"], "bias": None}


def _accumulated(s: Sampler, alpha: Any, beta: Any) -> dict[str, Any]:
    out = s.random(*_PLAIN.x), s.random(*_PLAIN.w), s.random(_PLAIN.w[0])
    return _PLAIN.backward(s) | {"out": out, "alpha": alpha, "beta": beta}


def _descent(s: Sampler) -> dict[str, Any]:
    """Each gradient is added to its own operand, which the other gradient reads."""
    arguments = _PLAIN.backward(s)
    out = arguments["x"], arguments["w"], None
    return arguments | {"out": out, "wrt": ("w", "x"), "alpha": -0.125, "beta": 1}


def _samples(**makers: Callable[[Sampler], dict[str, Any]]) -> list[Sample]:
    return [Sample(name, make, dtypes=_SINGLE) for name, make in makers.items()]


FORWARD = [Sample(case.name, case.forward, case.large, case.dtypes) for case in _CASES]
FORWARD += _samples(
    allocated=lambda s: _allocated(s, _PLAIN, Case.forward),
    wide=_WIDE.forward,
    not_finite=_not_finite,
    in_place=_in_place,
    many_groups=Case("many groups", (1, 19, 4, 4), (19, 1, 2, 2), padding=1, groups=19).forward,
)
FORWARD.append(Sample("tf32", lambda s: _DEEP.forward(s) | _TF32, large=True, dtypes=_SINGLE))

BACKWARD = [Sample(case.name, case.backward, case.large, case.dtypes) for case in _CASES]
BACKWARD += _samples(
    allocated=lambda s: _allocated(s, _PLAIN, Case.backward) | {"wrt": "w", "w": _PLAIN.w},
    input_alone=lambda s: _PLAIN.backward(s) | {"wrt": "x", "x": _PLAIN.x, "out": None},
    wide=lambda s: _WIDE._replace(x=(1, 33, 10, 10), w=(1, 33, 3, 3)).backward(s) | {"wrt": "x"},
    scalars_on_device=lambda s: _accumulated(s, s.exactly(-1.5), s.exactly(0.25)),
    descent=_descent,
)
BACKWARD.append(Sample("tf32", lambda s: _DEEP.backward(s) | _TF32, large=True, dtypes=_SINGLE))

# The backward samples have the same correlations, so these are for the bias and the activation.
_TRANSPOSED_CASES = [
    *(case for case in _CASES if case.name in ("strided", "spectra", "swept", "small groups")),
    _WIDE._replace(x=(1, 33, 10, 10), w=(1, 33, 3, 3)),
    _DEEP._replace(large=True),
    Case("pointwise", (1, 3, 4, 4), (2, 3, 1, 1), activation="relu", layout=channels_last),
]
TRANSPOSED = [
    Sample(case.name, case.transposed, case.large, case.dtypes) for case in _TRANSPOSED_CASES
]
