"""random: filling one large array."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, SMALL, Timed, assert_near
from .libraries import Dualk, NumPy, Torch

SIZE = 1 << (14 if SMALL else 26)
_MOMENTS = {"uniform": (1 / 2, 1 / 3), "normal": (0, 1)}
"""The means of the values and of their squares."""
_CHECKED = min(SIZE, 1 << 20)


def _check(last_values: np.ndarray, case: str) -> None:
    moments = [np.mean(np.float64(last_values) ** power) for power in (1, 2)]
    assert_near(np.array(moments), np.array(_MOMENTS[case]), 8 / math.sqrt(_CHECKED))


class Random(Timed):
    """random, in float32."""

    op = "random"
    params: ClassVar = [list(_MOMENTS), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        library = Dualk(device)
        call = partial(ops.random, dualk.zeros(SIZE, device=library.device), case, seed=1)
        _check(library.download(call()[-_CHECKED:]), case)
        return library.seconds(call)

    def cost(self, case: str, _: str) -> tuple[int, int]:
        return 4 * SIZE, 0


class RandomPeers(Random):
    params: ClassVar = [list(_MOMENTS), ["torch", "numpy"]]
    param_names: ClassVar = ["case", "peer"]

    def measure(self, case: str, peer: str) -> float:
        library: Any = Torch() if peer == "torch" else NumPy()
        out = library.upload(np.zeros(SIZE, np.float32))
        if peer == "torch":
            call = getattr(out, f"{case}_")
        else:
            generator = np.random.default_rng(1)
            fill = generator.random if case == "uniform" else generator.standard_normal
            call = partial(fill, dtype=np.float32, out=out)
        _check(library.download(call()[-_CHECKED:]), case)
        return library.seconds(call)
