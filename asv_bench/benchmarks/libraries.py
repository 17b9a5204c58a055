"""dualk and its peers behind one interface, so that all get the same data and the same clock."""

import importlib
import inspect
import math
import os
import runpy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dualk
from dualk import ops
from dualk.arrays.layout import Layout

from .common import DEVICES, PORTABLE, SMALL, Absent
from .data import PERIOD, normal, period
from .devices import device_named, is_on_cpu, portable_devices

# The checkout's timing loop, whichever commit of dualk is being measured.
_TIMING = runpy.run_path(str(Path(__file__).parents[2] / "dualk/timing.py"))
back_to_back = _TIMING["back_to_back"]

# A recording must not merge the calls that are timed. Those of old commits never do.
_UNMERGED = {"merge": False} if "merge" in inspect.signature(dualk.record).parameters else {}

_PATIENCE = 0 if SMALL else 0.12
"""Seconds. On a shared host, about one timing in fifty meets a stall of tens of milliseconds."""

Call = Callable[[], object]

rehearsing = False
"""Set while cases run side by side, only to compile their kernels and to fill caches."""


def seconds_per_call(prepare: Callable[[int], Call]) -> float:
    if rehearsing:
        prepare(1)()
        return math.nan
    return _TIMING["seconds_per_call"](prepare, patience=_PATIENCE)


def peer_module(name: str, beside: str) -> Any:
    """A peer runs only with DUALK_BENCH_PEERS set, and where the device `beside` it does."""
    if not os.environ.get("DUALK_BENCH_PEERS"):
        raise Absent("DUALK_BENCH_PEERS is not set")
    if device_named(beside).backend == "numpy":
        raise Absent("the numpy device is the reference, and has no peers")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Absent(str(error)) from None


class Library(ABC):
    @abstractmethod
    def upload(self, data: np.ndarray) -> Any: ...

    @abstractmethod
    def download(self, array: Any) -> np.ndarray: ...

    @abstractmethod
    def seconds(self, call: Call) -> float:
        """For one call among many, replayed from a recording where the library has them."""

    @abstractmethod
    def _repeated(self, data: np.ndarray, times: int) -> Any: ...

    def normal(self, shape: Sequence[int], dtype: str = "float32", seed: int = 0) -> Any:
        size = math.prod(shape)
        if size <= PERIOD:
            return self.upload(normal(*shape, dtype=dtype, seed=seed))
        return self._repeated(period(dtype, seed), -(-size // PERIOD))[:size].reshape(shape)

    def items(self, shapes: Sequence[Sequence[int]], dtype: str, seed: int) -> Any:
        """Many small arrays, as the library takes them."""
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        parts = np.split(normal(ends[-1], dtype=dtype, seed=seed), ends[:-1])
        pairs = zip(parts, shapes, strict=True)
        return self._gathered([part.reshape(shape) for part, shape in pairs])

    def permuted(self, array: Any, axes: Sequence[int]) -> Any:
        return array.transpose(*axes)

    def _gathered(self, arrays: list[np.ndarray]) -> Any:
        return [self.upload(array) for array in arrays]


class Dualk(Library):
    def __init__(self, device_name: str):
        self.device = device_named(device_name)

    def upload(self, data: np.ndarray) -> dualk.Array:
        try:
            return dualk.asarray(data, device=self.device)
        except TypeError:
            raise Absent(f"this commit has no {data.dtype}") from None

    def download(self, array: dualk.Array) -> np.ndarray:
        return array.numpy()

    def seconds(self, call: Call) -> float:
        with dualk.record(self.device, **_UNMERGED) as once:
            call()

        def prepare(calls: int) -> Call:
            with dualk.record(self.device, **_UNMERGED) as step:
                once(times=calls)
            return back_to_back(step, self.device.synchronize)(1)

        return seconds_per_call(prepare)

    def ragged(self, shapes: np.ndarray, dtype: str, seed: int) -> dualk.Ragged:
        """Laid out as by `dualk.ragged`, without a Python object for each row of `shapes`."""
        ranks = np.full(len(shapes), shapes.shape[1])
        layout = Layout.packed(ranks, shapes, period(dtype, seed).itemsize)
        flat = self.normal([int(layout.extents[1].max())], dtype, seed)
        places, blocks = flat.bases, [flat.block]
        return dualk.Ragged(self.device, flat.dtype, layout, places, blocks, layout.buffers)

    def _repeated(self, data: np.ndarray, times: int) -> dualk.Array:
        row = self.upload(data)
        rows = dualk.empty((times, len(data)), data.dtype, device=self.device)
        return ops.copy(row, rows).reshape(-1)

    def _gathered(self, arrays: list[np.ndarray]) -> dualk.Ragged:
        return dualk.ragged(arrays, device=self.device)


class NumPy(Library):
    def __init__(self) -> None:
        peer_module("numpy", beside="opencl:cpu")

    def upload(self, data: np.ndarray) -> np.ndarray:
        if data.dtype == np.float16:
            raise Absent("NumPy computes float16 in software, and is no fair peer")
        return data

    def download(self, array: np.ndarray) -> np.ndarray:
        return np.array(array)

    def seconds(self, call: Call) -> float:
        return seconds_per_call(back_to_back(call))

    def _repeated(self, data: np.ndarray, times: int) -> np.ndarray:
        return np.tile(self.upload(data), times)


class Torch(Library):
    """Also the way to cuBLAS, cuSPARSE and cuDNN."""

    def __init__(self, on_cpu: bool = False):
        self.torch = peer_module("torch", beside="opencl:cpu" if on_cpu else "cuda")
        self.device = "cpu" if on_cpu else "cuda"
        if not on_cpu and not self.torch.cuda.is_available():
            raise Absent("PyTorch sees no GPU")
        if not on_cpu:
            self.torch.cuda.set_device(device_named("cuda").index)

    def upload(self, data: np.ndarray) -> Any:
        # PyTorch does not take bfloat16 from NumPy.
        wide = self.torch.from_numpy(data.astype(np.float32))
        return wide.to(self.device).to(getattr(self.torch, data.dtype.name))

    def download(self, array: Any) -> np.ndarray:
        return array.cpu().double().numpy()

    def seconds(self, call: Call) -> float:
        if self.device == "cpu":
            return seconds_per_call(back_to_back(call))
        cuda = self.torch.cuda
        stream = cuda.Stream()

        def prepare(calls: int) -> Call:
            graph = cuda.CUDAGraph()
            cuda.synchronize()
            with cuda.stream(stream):
                call()
                stream.synchronize()
                graph.capture_begin()
                for _ in range(calls):
                    call()
                graph.capture_end()
            return back_to_back(graph.replay, cuda.synchronize)(1)

        return seconds_per_call(prepare)

    def permuted(self, array: Any, axes: Sequence[int]) -> Any:
        return array.permute(*axes)

    def _repeated(self, data: np.ndarray, times: int) -> Any:
        return self.upload(data).repeat(times)

    def _gathered(self, arrays: list[np.ndarray]) -> list[Any]:
        flat = self.upload(np.concatenate([array.ravel() for array in arrays]))
        parts = flat.split([array.size for array in arrays])
        # Each in memory of its own, aligned as PyTorch's vector loads want.
        return [part.view(array.shape).clone() for part, array in zip(parts, arrays, strict=True)]


class CuPy(Library):
    def __init__(self) -> None:
        self.cupy = peer_module("cupy", beside="cuda")
        self.cupy.cuda.Device(device_named("cuda").index).use()

    def upload(self, data: np.ndarray) -> Any:
        return self.cupy.asarray(data)

    def download(self, array: Any) -> np.ndarray:
        return self.cupy.asnumpy(array)

    def seconds(self, call: Call) -> float:
        stream = self.cupy.cuda.Stream(non_blocking=True)

        def prepare(calls: int) -> Call:
            self.cupy.cuda.Device().synchronize()
            with stream:
                # This leaves in the stream's pool the memory that the captured calls take.
                call()
                stream.synchronize()
                stream.begin_capture()
                for _ in range(calls):
                    call()
                graph = stream.end_capture()
            return back_to_back(lambda: graph.launch(stream), stream.synchronize)(1)

        return seconds_per_call(prepare)

    def _repeated(self, data: np.ndarray, times: int) -> Any:
        return self.cupy.tile(self.upload(data), times)


def library_named(name: str) -> Library:
    """That of a device or a peer."""
    if name in (*DEVICES, PORTABLE):
        return Dualk(name)
    if name in ("numpy", "cupy"):
        return NumPy() if name == "numpy" else CuPy()
    return Torch(is_on_cpu(name))


def release_memory() -> None:
    """Hand back what the libraries' pools hold, for the next case or another process."""
    for device in *dualk.devices(), *portable_devices:
        device.pool.release()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
