"""What dualk costs on the host: calls, planning and import."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import ClassVar

from dualk import dispatch, ops

from .common import DEVICES, Timed, device_named
from .gemv_models import model

_CALLS = 200
"""Few enough to fit in a driver's queue, so that the host never waits for the device."""


class RepeatedCall(Timed):
    """Host time of a multi_gemv call outside a recording."""

    params: ClassVar = [["circconv_64", "circconv_512_x20", "fan_in"], DEVICES[:2]]
    param_names: ClassVar = ["case", "device"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, device_name: str) -> float:
        device = device_named(device_name)
        A, x, y, terms, _ = model(case).on(device).values()
        times = []
        for _ in range(5):
            device.synchronize()
            start = time.perf_counter()
            for _ in range(_CALLS):
                ops.multi_gemv(A, x, y, beta=1, terms=terms)
            times.append(time.perf_counter() - start)
        return statistics.median(times) / _CALLS


class Planning(Timed):
    """The first call on new operands, once the kernels are loaded."""

    params: ClassVar = [["circconv_512_x20"], DEVICES]
    param_names: ClassVar = ["case", "device"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, case: str, device_name: str) -> float:
        device = device_named(device_name)
        ops.multi_gemv(**model("circconv_64").on(device))
        arguments = model(case).on(device)
        dispatch.forget_plans()
        start = time.perf_counter()
        ops.multi_gemv(**arguments)
        return time.perf_counter() - start


class Import(Timed):
    params: ClassVar = [["dualk", "numpy"]]
    param_names: ClassVar = ["module"]

    def setup_cache(self) -> dict:
        return self.measure_all()

    def measure(self, module: str) -> float:
        program = (
            f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        )
        # As when installed: found on the path, and with its bytecode kept.
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONDONTWRITEBYTECODE": ""}
        run = partial(subprocess.check_output, env=os.environ | settings)
        return statistics.median(float(run([sys.executable, "-c", program])) for _ in range(7))
