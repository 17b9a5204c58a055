"""Ways to do one thing, side by side, in float32."""

from functools import partial
from typing import ClassVar

from dualk import ops

from . import moves, multi_gemv
from .common import DEVICES, Absent, Timed, among
from .libraries import Dualk, back_to_back, seconds_per_call


class Launches(Timed):
    """One launch against many.

    A model's products run in one call, or in a call for each; those are not merged.
    """

    op = "multi_gemv"
    params: ClassVar = [["circconv_64"], ["one call", "recorded calls", "separate calls"], DEVICES]
    param_names: ClassVar = ["case", "variant", "device"]

    def measure(self, case: str, variant: str, device: str) -> float:
        library = Dualk(device)
        merged = multi_gemv.call_on(library, case)
        A, x, y = merged.args
        terms = multi_gemv.Model(case).terms.tolist()
        calls = [partial(ops.multi_gemv, A[a], x[j], y[i], beta=1) for i, a, j in terms]
        call = merged if variant == "one call" else lambda: [each() for each in calls]
        multi_gemv.check(case, merged, call)
        if variant == "separate calls":
            return seconds_per_call(back_to_back(call, library.device.synchronize))
        return library.seconds(call)


class _MoveVariants(Timed):
    param_names: ClassVar = ["case", "variant", "device"]

    def measure(self, case: str, variant: str, device: str) -> float:
        library = Dualk(device)
        move = moves.operands(library, self.op, case)
        call = moves.dualk_call(move)
        if variant not in ops.variants(self.op, *call.args, **call.keywords):
            raise Absent(f"{variant} does not serve this case on {device}")
        call = partial(call, variant=variant)
        moves.check(move, call)
        return library.seconds(call)

    def cost(self, case: str, variant: str, device: str) -> tuple[int, int]:
        return moves.cost_of(self.op, case)


class ResetVariants(_MoveVariants):
    """reset: the driver's fill against the kernels."""

    op = "reset"
    params: ClassVar = [
        among(op, ["dense", "block", "narrow"]),
        ["driver", "strided", "chunked"],
        DEVICES,
    ]


class CopyVariants(_MoveVariants):
    """copy: the driver's copy against the kernels."""

    op = "copy"
    params: ClassVar = [
        among(op, ["dense", "block", "transpose"]),
        ["driver", "strided", "tiled", "chunked", "blocked"],
        DEVICES,
    ]
