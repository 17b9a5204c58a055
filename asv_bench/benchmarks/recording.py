"""Recordings of one small call for each signal, as a simulator's author writes them."""

import runpy
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import DEVICES, SMALL, Absent, Timed, assert_near
from .libraries import Dualk, back_to_back, device_named, is_on_cpu, peer_module, seconds_per_call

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


_MODELS = {"circular_convolution": 2 if SMALL else 16, "learned_channel": 1 if SMALL else 4}


class NengoStep(Timed):
    """A time step of a Nengo model.

    It is in float64, with the neurons and synapses on the host. Nengo itself runs on the CPU.
    """

    params: ClassVar = [[*_MODELS], ["on", "off"], DEVICES]
    param_names: ClassVar = ["case", "optimizer", "device"]

    def measure(self, case: str, optimizer: str, device: str) -> float:
        _require_merging()
        chosen = device_named(device)
        model, expected = _nengo(case, optimizer)
        options = {"model": model, "optimize": False, "progress_bar": False, "seed": 0}
        with _example()["Simulator"](None, device=chosen, **options) as simulator:
            assert_near(_probed(simulator), expected, 1e-6)
            return seconds_per_call(back_to_back(simulator.step))


class NengoStepPeers(Timed):
    """Nengo's own simulator runs on the CPU; it is named twice, to stand beside either kind."""

    params: ClassVar = [[*_MODELS], ["on", "off"], ["nengo", "nengo:cpu"]]
    param_names: ClassVar = ["case", "optimizer", "peer"]

    def measure(self, case: str, optimizer: str, peer: str) -> float:
        nengo = peer_module("nengo", beside="opencl:cpu" if is_on_cpu(peer) else "cuda")
        model, _ = _nengo(case, optimizer)
        with nengo.Simulator(None, model=model, optimize=False, progress_bar=False) as simulator:
            return seconds_per_call(back_to_back(simulator.step))


@lru_cache
def _nengo(case: str, optimizer: str) -> tuple[Any, np.ndarray]:
    """A built model, and what Nengo's own simulator probes in it."""
    example = _example()
    network = example[case](_MODELS[case])
    options = {"optimize": optimizer == "on", "progress_bar": False, "seed": 0}
    with example["nengo"].Simulator(network, **options) as simulator:
        return simulator.model, _probed(simulator)


def _probed(simulator: Any) -> np.ndarray:
    simulator.run_steps(30)
    return simulator.data[simulator.model.probes[0]]


@lru_cache
def _example() -> dict[str, Any]:
    try:
        return runpy.run_path(str(Path(__file__).parents[2] / "examples/nengo_simulator.py"))
    except ImportError as error:
        raise Absent(str(error)) from None


def _require_merging() -> None:
    if not hasattr(dualk, "call_on_host"):
        raise Absent("this commit's recordings do not merge")
