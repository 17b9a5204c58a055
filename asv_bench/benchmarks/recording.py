"""Recordings of one small call for each signal, as a simulator's author writes them."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, SMALL, Absent, Timed, assert_near
from .libraries import Dualk, back_to_back, seconds_per_call

CALLS = [30, 300] if SMALL else [3_000, 30_000]


class Units:
    """Small layers of many sizes, each three calls: y = bias, y += A @ x, and out += gain * y."""

    def __init__(self, library: Dualk, calls: int):
        _require_merging()
        rows, columns = np.random.default_rng(0).integers(1, 65, (2, calls // 3, 1))
        shapes = [np.hstack([rows, columns]), columns, rows, rows, rows]
        self.signals = [library.ragged(each, "float32", seed) for seed, each in enumerate(shapes)]
        self.views = [*zip(*self.signals, strict=True)]
        self.biases = np.linspace(0, 1, len(rows)).tolist()

    def one_by_one(self) -> None:
        for bias, (A, x, y, gain, out) in zip(self.biases, self.views, strict=True):
            ops.reset(y, bias)
            ops.multi_gemv(A, x, y, beta=1)
            ops.elementwise_inc(gain, y, out)

    def by_hand(self) -> None:
        A, x, y, gain, out = self.signals
        ops.reset(y, self.biases)
        ops.multi_gemv(A, x, y, beta=1)
        ops.elementwise_inc(gain, y, out)

    def check(self, step: Callable[[], object]) -> None:
        A, x, _, gain, before = (view.numpy().astype(np.float64) for view in self.views[-1])
        step()
        assert_near(self.views[-1][-1].numpy(), before + gain * (self.biases[-1] + A @ x), 1e-5)


@lru_cache(maxsize=2 * len(DEVICES))
def _recorded(calls: int, device: str) -> tuple[dualk.Recording, dualk.Recording, float]:
    """The calls merged by hand and by the recording, and the seconds that the latter took."""
    library = Dualk(device)
    units = Units(library, calls)
    with dualk.record(library.device) as by_hand:
        units.by_hand()
    units.check(by_hand)
    start = time.perf_counter()
    with dualk.record(library.device) as step:
        units.one_by_one()
    seconds = time.perf_counter() - start
    units.check(step)
    return by_hand, step, seconds


class TimeToRecord(Timed):
    """The time to record.

    It covers checking, merging and planning this many small calls.
    """

    params: ClassVar = [CALLS, DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, calls: int, device: str) -> float:
        # What a rehearsal left was timed on a busy machine, and included compiling.
        _recorded.cache_clear()
        return _recorded(calls, device)[2]


class Replay(Timed):
    """Replaying many small calls.

    The case is the number of calls. The same work merged by hand stands beside them.
    """

    params: ClassVar = [CALLS, ["by the recording", "by hand"], DEVICES]
    param_names: ClassVar = ["case", "merged", "device"]

    def measure(self, calls: int, merged: str, device: str) -> float:
        by_hand, step, _ = _recorded(calls, device)
        step = by_hand if merged == "by hand" else step
        return seconds_per_call(back_to_back(step, step.device.synchronize))


def _require_merging() -> None:
    if not hasattr(dualk, "call_on_host"):
        raise Absent("this commit's recordings do not merge")
