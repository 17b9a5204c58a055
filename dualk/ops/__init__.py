"""The ops.

Every op takes NumPy arrays, or arrays on one device, and returns its output. Each family has a
folder, with its ops' specs and merge rules, and in `planning` what both back ends' kernels need.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dualk import lazy

__all__ = [
    "apply",
    "apply_reduce",
    "conv2d",
    "conv2d_backward",
    "conv2d_transpose",
    "copy",
    "elementwise_inc",
    "matmul",
    "multi_gemv",
    "random",
    "reduce",
    "reset",
    "variants",
]

if TYPE_CHECKING:
    from dualk.ops.convolution.conv2d import conv2d
    from dualk.ops.convolution.conv2d_backward import conv2d_backward
    from dualk.ops.convolution.conv2d_transpose import conv2d_transpose
    from dualk.ops.elementwise.copy import copy
    from dualk.ops.elementwise.elementwise_inc import elementwise_inc
    from dualk.ops.elementwise.reset import reset
    from dualk.ops.fused.apply import apply
    from dualk.ops.fused.apply_reduce import apply_reduce
    from dualk.ops.gemv.multi_gemv import multi_gemv
    from dualk.ops.linalg.matmul import matmul
    from dualk.ops.philox.random import random
    from dualk.ops.reduction.reduce import reduce
else:
    lazy.export_lazily(
        globals(),
        {
            "convolution.conv2d": "conv2d",
            "convolution.conv2d_backward": "conv2d_backward",
            "convolution.conv2d_transpose": "conv2d_transpose",
            "elementwise.copy": "copy",
            "elementwise.elementwise_inc": "elementwise_inc",
            "elementwise.reset": "reset",
            "fused.apply": "apply",
            "fused.apply_reduce": "apply_reduce",
            "gemv.multi_gemv": "multi_gemv",
            "linalg.matmul": "matmul",
            "philox.random": "random",
            "reduction.reduce": "reduce",
        },
    )


def variants(name: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[str]:
    """The names of the variants that support a call, the default first.

    Parameters
    ----------
    name : str or callable
        An op, or its name: one of these, or one that you have defined. Or an Elementwise.
    *args, **kwargs
        The call's arguments. Nothing is written.

    Examples
    --------
    >>> ops.variants("reduce", np.ones((2, 3)), axis=0, device="numpy")
    ['reference']
    """
    from dualk.dispatch import Op

    # `Op.named` knows an op only once it is imported.
    for each in __all__:
        getattr(sys.modules[__name__], each)
    function = Op.named(name).function if isinstance(name, str) else name
    return [variant.name for variant in Op.call_of(function, *args, **kwargs).variants()]
