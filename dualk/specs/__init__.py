"""The spec of each op."""

import importlib
from functools import cache

from dualk.dispatch.op import Spec

_MODULES = {
    "conv2d": "convolution.conv2d",
    "conv2d_backward": "convolution.conv2d_backward",
    "copy": "elementwise.copy",
    "elementwise_inc": "elementwise.elementwise_inc",
    "multi_gemv": "gemv",
    "reduce": "reduction",
    "reset": "elementwise.reset",
}


def names() -> list[str]:
    return [*_MODULES]


@cache
def get(op: str) -> Spec:
    return importlib.import_module(f"dualk.ops.{_MODULES[op]}").SPEC
