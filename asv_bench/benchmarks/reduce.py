"""reduce: sum and argmax of float32, over every kind of axis."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

import dualk
from dualk import ops

from .common import (
    DEVICES,
    WORKLOADS,
    Absent,
    Timed,
    assert_near,
    device_named,
    dualk_seconds,
    eager_seconds,
    normal,
    peer_module,
    seconds_per_call,
    torch_on_gpu,
    torch_seconds,
)

CASES = WORKLOADS["reduce"]
OPS = ["sum", "argmax"]
_PEAK_SPACING = 99_991
_CHECKED_OUTPUTS = 40


def shape_and_axis(case: str, op: str) -> tuple[tuple[int, ...], Any]:
    shape, axes = tuple(CASES[case]["shape"]), CASES[case]["axis"]
    if axes is None or len(axes) == 1:
        return shape, axes and axes[0]
    if op == "argmax":
        raise Absent("argmax takes one axis")
    return shape, tuple(axes)


@lru_cache(maxsize=1)
def _all_data() -> np.ndarray:
    """Every case is a view of the start of this. Peaks break up the ties of its period."""
    data = normal(max(math.prod(case["shape"]) for case in CASES.values()))
    peaks = data[::_PEAK_SPACING]
    peaks[...] = 6 + np.random.default_rng(0).random(len(peaks))
    return data


def _view(data: Any, shape: tuple[int, ...]) -> Any:
    return data[: math.prod(shape)].reshape(shape)


def check(result: np.ndarray, op: str, shape: tuple[int, ...], axis: Any) -> None:
    """Against NumPy, on outputs spread from the first to the last."""
    x = _view(_all_data(), shape)
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis)
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    # Strided terms are slow to read, so fewer outputs are checked where each has many.
    count = 2 if result.size < _CHECKED_OUTPUTS else _CHECKED_OUTPUTS
    places = [
        np.unravel_index(number, result.shape)
        for number in np.unique(np.linspace(0, result.size - 1, count).astype(int))
    ]
    wide = {"dtype": np.float64} if op == "sum" else {}
    expected = np.array([getattr(x[place], op)(**wide) for place in places])
    actual = np.array([result[place] for place in places])
    if op == "sum":
        assert_near(actual, expected, 1e-4)
    else:
        np.testing.assert_array_equal(actual, expected)


class Reduce(Timed):
    params: ClassVar = [list(CASES), OPS, DEVICES]
    param_names: ClassVar = ["case", "op", "device"]

    def __init__(self) -> None:
        self._data: dict[dualk.Device, dualk.Array] = {}

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, op: str, device_name: str) -> float:
        device = device_named(device_name)
        shape, axis = shape_and_axis(case, op)
        if device not in self._data:
            self._data[device] = dualk.asarray(_all_data(), device=device)
        x = _view(self._data[device], shape)
        out = ops.reduce(x, op, axis)
        check(out.numpy(), op, shape, axis)
        return dualk_seconds(device, lambda: ops.reduce(x, op, axis, out=out))


class Peers(Timed):
    params: ClassVar = [list(CASES), OPS, ["PyTorch", "CuPy", "NumPy"]]
    param_names: ClassVar = ["case", "op", "peer"]

    def __init__(self) -> None:
        self._data: dict[str, Any] = {}

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, op: str, peer: str) -> float:
        shape, axis = shape_and_axis(case, op)
        if peer == "NumPy":
            device_named("opencl:cpu")
            peer_module("numpy")
            upload, download, clock = np.asarray, np.asarray, eager_seconds
        elif peer == "PyTorch":
            upload, download, clock = _torch_tools()
        else:
            upload, download, clock = _cupy_tools()
        if peer not in self._data:
            self._data[peer] = upload(_all_data())
        reduce = getattr(_view(self._data[peer], shape), op)
        # NumPy adds the rows of a matrix one by one, and strays too far for the check.
        if peer != "NumPy":
            check(download(reduce(axis)), op, shape, axis)
        return clock(lambda: reduce(axis))


def _torch_tools() -> tuple[Callable[..., Any], ...]:
    torch = torch_on_gpu()
    return lambda data: torch.from_numpy(data).cuda(), lambda x: x.cpu().numpy(), torch_seconds


def _cupy_tools() -> tuple[Callable[..., Any], ...]:
    device_named("cuda")
    cupy = peer_module("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)

    def time_graph(call: Callable[[], object]) -> float:
        def prepare(calls: int) -> Callable[[], object]:
            cupy.cuda.Device().synchronize()
            with stream:
                # This leaves in the stream's pool the memory that the captured calls take.
                call()
                stream.synchronize()
                stream.begin_capture()
                for _ in range(calls):
                    call()
                graph = stream.end_capture()
            return lambda: (graph.launch(stream), stream.synchronize())

        return seconds_per_call(prepare)

    return cupy.asarray, cupy.asnumpy, time_graph
