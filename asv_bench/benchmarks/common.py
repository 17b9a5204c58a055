"""The cases, the data, and the one way of timing that dualk and its peers all get."""

import importlib
import itertools
import json
import math
import os
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import dualk

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())
DEVICES = ["cuda", "opencl:gpu", "opencl:cpu"]

_REPLAY_SECONDS = 0.008
_MOST_CALLS = 500
_REPLAYS = 7


class Absent(Exception):
    """A device or a peer is not on this machine, or was not asked for."""


class Timed(ABC):
    """Seconds for each combination of `params`.

    Starting a GPU and making the data cost far more than timing, so one process measures all the
    combinations. asv tells such caches apart by their source line, so each subclass defines
    `def setup_cache(self): return self.measure_all()`.
    """

    params: ClassVar[list[list[Any]]]
    param_names: ClassVar[list[str]]
    """The case comes first, and "device" or "peer" last."""
    unit = "seconds"
    timeout = 3600

    def track_seconds(self, results: dict[tuple[Any, ...], float], *params: Any) -> float:
        """asv shows NaN as "n/a"."""
        return results.get(params, math.nan)

    @abstractmethod
    def measure(self, *params: Any) -> float: ...

    def measure_all(self) -> dict[tuple[Any, ...], float]:
        results = {}
        for params in itertools.product(*self.params):
            try:
                results[params] = self.measure(*params)
            except Absent:
                continue
        return results


def device_named(name: str) -> dualk.Device:
    """DUALK_BENCH_DEVICES=cuda,opencl:gpu limits a run to some of the devices."""
    if name not in os.environ.get("DUALK_BENCH_DEVICES", name).split(","):
        raise Absent(f"DUALK_BENCH_DEVICES leaves out {name}")
    try:
        return dualk.device(name)
    except dualk.DeviceError as error:
        raise Absent(str(error)) from None


def peer_module(name: str) -> Any:
    """Peers are measured only if DUALK_BENCH_PEERS is set."""
    if not os.environ.get("DUALK_BENCH_PEERS"):
        raise Absent("DUALK_BENCH_PEERS is not set")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Absent(str(error)) from None


def torch_on_gpu() -> Any:
    torch = peer_module("torch")
    if not torch.cuda.is_available():
        raise Absent("PyTorch sees no GPU")
    return torch


def normal(*shape: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    """Normal random data. Large arrays repeat with a prime period, which is far quicker to make."""
    return np.resize(np.roll(_noise(), 7919 * seed).astype(dtype, copy=False), shape)


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def seconds_per_call(prepare: Callable[[int], Callable[[], object]]) -> float:
    """The median time of a call. `prepare(n)` gives a function that makes n calls and waits."""
    run = prepare(1)
    run()
    calls = min(int(_REPLAY_SECONDS / _clock(run)), _MOST_CALLS) or 1
    run = prepare(calls)
    run()
    return statistics.median(_clock(run) for _ in range(_REPLAYS)) / calls


def dualk_seconds(device: dualk.Device, call: Callable[[], object]) -> float:
    """A recording of back-to-back calls, replayed."""

    def prepare(calls: int) -> Callable[[], object]:
        with dualk.record(device) as step:
            for _ in range(calls):
                call()
        return lambda: (step(), device.synchronize())

    return seconds_per_call(prepare)


def torch_seconds(call: Callable[[], object]) -> float:
    """A CUDA graph of back-to-back calls, replayed."""
    torch = torch_on_gpu()

    def prepare(calls: int) -> Callable[[], object]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            call()
            stream.synchronize()
            graph.capture_begin()
            for _ in range(calls):
                call()
            graph.capture_end()
        return lambda: (graph.replay(), torch.cuda.synchronize())

    return seconds_per_call(prepare)


def eager_seconds(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    """Back-to-back calls, for peers that cannot be recorded."""

    def prepare(calls: int) -> Callable[[], object]:
        def run() -> None:
            for _ in range(calls):
                call()
            wait()

        return run

    return seconds_per_call(prepare)


def assert_near(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """A wrong result, or a NaN, must not get a time."""
    error = np.linalg.norm((actual - expected).ravel()) / np.linalg.norm(expected.ravel())
    if not error <= tolerance:
        raise ArithmeticError(f"the relative error is {error:.2g}, above {tolerance:.2g}")


def _clock(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
