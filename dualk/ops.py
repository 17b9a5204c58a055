"""The kernels.

Every op takes NumPy arrays, or arrays on one device, and returns its output. `device` is a Device
or its name; `variant` is one of the names that `variants` gives for the call.
"""

from __future__ import annotations

from typing import Any

from dualk import dispatch
from dualk.backend import Device


def copy(
    src: Any, dst: Any, *, device: Device | str | None = None, variant: str | None = None
) -> Any:
    """`dst[...] = src`, with NumPy's broadcasting and the casts of `np.copyto`."""
    return dispatch.run("copy", device, variant, src=src, dst=dst)


def variants(name: str, /, *args: Any, **kwargs: Any) -> list[str]:
    """The names of the kernels that can serve a call of the op `name`, the default first."""
    stage, call = dispatch.prepare_call(name, *args, **kwargs)
    return [variant.name for variant in dispatch.ranked_variants(name, call.problem, stage.device)]
