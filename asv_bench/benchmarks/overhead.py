"""What dualk costs beside its kernels: calls, planning, memory, compiling and import."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from functools import partial
from pathlib import Path
from typing import ClassVar
from unittest import mock

import dualk
from dualk import dispatch, ops

from . import awkward, conv2d, libraries, moves, multi_gemv, reduce
from .common import DEVICES, SMALL, Absent, Benchmark, Timed, among, require_op, tracker
from .libraries import Call, Dualk, back_to_back, device_named

_CALLS = 100
"""Few enough to fit in a driver's queue, so that the host never waits for the device."""
_RUNS = 1 if SMALL else 5
_IMPORTS = 1 if SMALL else 5
_AWKWARD = [f"{name} {scale}" for name in awkward.CALLS for scale in awkward.SCALES]


def _cases(**names_by_op: list[str]) -> list[str]:
    return [f"{op} {name}" for op, names in names_by_op.items() for name in among(op, names)]


def _warm_call(library: Dualk, case: str) -> Call:
    """A call whose kernels are loaded."""
    op, name = case.split()
    if case in _AWKWARD:
        call = awkward.CALLS[op](library, awkward.SCALES[name])
    elif op == "copy":
        require_op(op)
        call = moves.dualk_call(moves.operands(library, op, name))
    else:
        require_op(op)
        topic = {"multi_gemv": multi_gemv, "reduce": reduce, "conv2d": conv2d}[op]
        call = topic.call_on(library, name)
    call()
    library.device.synchronize()
    return call


class RepeatedCall(Timed):
    """The host's time for a repeated call.

    The call is outside a recording, and nothing waits for the device.
    """

    params: ClassVar = [
        _cases(
            multi_gemv=["circconv_64", "action_selection"],
            copy=["many"],
            reduce=["small"],
            conv2d=["mnist_final"],
        ),
        DEVICES,
    ]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        library = Dualk(device)
        return _host_seconds(library, _warm_call(library, case))


class NewArrays(Timed):
    """The host's time for a call on arrays that it has not seen.

    The layer is small, and the outputs are allocated. Each call's input lies at a new address.
    """

    op = "conv2d_backward"
    params: ClassVar = [["conv2d", "both gradients"], DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        library = Dualk(device)
        shape, w = (2, 32, 8, 8), library.normal((32, 32, 3, 3))
        images = iter([*library.normal(((_RUNS + 1) * _CALLS, *shape))])
        if case == "conv2d":
            return _host_seconds(library, lambda: ops.conv2d(next(images), w, padding=1))
        gradients = partial(ops.conv2d_backward, library.normal(shape), padding=1, wrt=("x", "w"))
        return _host_seconds(library, lambda: gradients(next(images), w))


def _host_seconds(library: Dualk, call: libraries.Call) -> float:
    """The median of some runs, after one that warms up."""
    run = back_to_back(call)(_CALLS)
    times = timeit.repeat(run, setup=library.device.synchronize, number=1, repeat=_RUNS + 1)
    library.device.synchronize()
    return statistics.median(times[1:]) / _CALLS


class Planning(Timed):
    """The host's time for a call that has no plan yet."""

    params: ClassVar = [
        _cases(
            multi_gemv=["circconv_64", "circconv_512_x20"], copy=["many"], conv2d=["resnet_3x3_56"]
        )
        + _AWKWARD,
        DEVICES,
    ]
    param_names: ClassVar = ["case", "device"]

    def measure(self, case: str, device: str) -> float:
        call = _warm_call(Dualk(device), case)
        if libraries.rehearsing:
            return math.nan
        runs = 1 if case in _AWKWARD else 3
        return statistics.median(timeit.repeat(call, dispatch.forget_plans, number=1, repeat=runs))


class PeakMemory(Benchmark):
    """Peak memory beside the operands.

    The call has no plan yet. The device's figure is all that it takes from the pool.
    """

    params: ClassVar = [
        _cases(
            multi_gemv=["circconv_64", "circconv_512_x20"],
            copy=["many"],
            reduce=["columns"],
            conv2d=["soumith2", "resnet_3x3_56"],
        )
        + _AWKWARD,
        DEVICES,
    ]
    param_names: ClassVar = ["case", "device"]
    track_host_bytes = tracker("host_bytes", "bytes")
    track_device_bytes = tracker("device_bytes", "bytes")

    def measure(self, case: str, device: str) -> dict[str, float]:
        library = Dualk(device)
        call, pool = _warm_call(library, case), library.device.pool
        if libraries.rehearsing:
            return {"host_bytes": math.nan}
        dispatch.forget_plans()
        with mock.patch.object(pool, "take", wraps=pool.take) as take:
            tracemalloc.start()
            try:
                call()
                _, peak = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
        taken = sum(each.args[0] for each in take.call_args_list)
        return {"host_bytes": peak, "device_bytes": taken}


def _seconds_in_new_process(setup: str, statement: str, **environment: str) -> float:
    if libraries.rehearsing:
        raise Absent("a new process gains nothing from a rehearsal")
    program = f"import timeit; print(timeit.timeit({statement!r}, {setup!r}, number=1))"
    # As when installed: found on the path, and with its bytecode kept.
    path = os.pathsep.join([str(Path(dualk.__file__).parents[1]), *sys.path])
    environment |= {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-P", "-c", program]
    return float(subprocess.check_output(command, env=os.environ | environment))


class Import(Timed):
    """Import.

    Whatever of NumPy a module loads counts in its time.
    """

    params: ClassVar = [["dualk", "dualk.ops", "numpy"]]
    param_names: ClassVar = ["case"]

    def measure(self, module: str) -> float:
        return statistics.median(
            _seconds_in_new_process("", f"import {module}") for _ in range(_IMPORTS)
        )


_CONVOLUTION = "new(8, 64, 28, 28), new(64, 64, 3, 3), padding=1"
_FIRST_CALLS = {
    "reset": "new(300, 200)[:, 1:], 2",
    "copy": "new(300, 200).T, new(200, 300)",
    "elementwise_inc": "new(300, 1), new(200), new(300, 200)",
    "apply": "lambda a, b: np.tanh(a * b), [new(300, 200), new(200)]",
    "apply_reduce": "np.multiply, [new(300, 200), new(200)], axis=1",
    "multi_gemv": "new(64, 64), new(64)",
    "reduce": "new(300, 2000), axis=1",
    "random": "new(300, 200), 'normal', seed=1",
    "matmul": "new(1000, 1000), new(1000, 1000)",
    "conv2d": _CONVOLUTION,
    "conv2d_transpose": _CONVOLUTION,
    "conv2d_backward": f"new(8, 64, 28, 28), {_CONVOLUTION}, wrt=('x', 'w')",
}
"""The arguments for each op."""


def seconds_on_empty_caches(setup: str, statement: str) -> float:
    """The time of a statement in a new process, where nothing has been compiled."""
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(["DUALK_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], empty)
        return _seconds_in_new_process(setup, statement, **caches)


class Compile(Timed):
    """An op's first call on a machine.

    Every cache is empty, and the compiler is not yet imported.
    """

    params: ClassVar = [["multi_gemv"] if SMALL else list(_FIRST_CALLS), DEVICES]
    param_names: ClassVar = ["case", "device"]

    def measure(self, op: str, device: str) -> float:
        require_op(op)
        setup = f"""import dualk, numpy as np
device = dualk.device({device_named(device).name!r})
def new(*shape): return dualk.zeros(shape, device=device)
new(1).numpy()"""
        statement = f"dualk.ops.{op}({_FIRST_CALLS[op]}); device.synchronize()"
        return seconds_on_empty_caches(setup, statement)
