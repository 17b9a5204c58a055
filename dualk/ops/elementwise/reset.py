"""reset: `x[...] = value`, or `x += value`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.dispatch.op import Call, Spec
from dualk.dispatch.staging import Stage, flag
from dualk.ops.elementwise import merging
from dualk.ops.elementwise.operands import check_broadcast, move, numbers, source, target
from dualk.ops.elementwise.problem import cost, reference


def prepare(stage: Stage, x: Any, value: Any, inc: Any) -> Call:
    inc = flag("inc", inc)
    dst = target(stage, "x", x, is_read=inc)
    src = source(stage, "value", value, dst, numbers)
    if isinstance(src, np.generic):
        return move(stage, dst, [], inc=inc, scalar=src)
    check_broadcast("value", src, "x", dst, inc)
    return move(stage, dst, [src], inc=inc)


SPEC = Spec(prepare, reference, None, cost, merging.RESET)
