"""dualk.nengo beside Nengo and nengo-ocl, on the models of `nengo_models`."""

import importlib
import math
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from . import libraries
from .common import DEVICES, SMALL, Absent, Timed, assert_near, tracker
from .libraries import device_named, is_on_cpu, peer_module
from .nengo_models import MODELS

CASES = ["recurrent_ensemble"] if SMALL else [*MODELS]
MINIBATCH = 32
_CHECKED_STEPS = 40
_TOLERANCE = 0.05
"""In float32, a few spikes come a step earlier or later."""
_RUN_SECONDS = 0 if SMALL else 0.08


class _Simulation(Timed):
    param_names: ClassVar = ["case", "device"]
    slow_to_prepare = True

    def company(self, case: str, runner: str) -> object:
        """Nengo's builder and optimizer take up to a minute, so these rehearse side by side."""
        return type(self), runner if runner not in DEVICES else ""


class Simulation(_Simulation):
    """Nengo models.

    A time step in float32, with its inputs and probes, as `run_steps` takes it. Nengo runs on the
    CPU, in float64 and with its optimizer on. The setup leads from the built model to the end of
    the first step, with warm caches. Before it comes Nengo's build, which is the same for all.
    """

    params: ClassVar = [CASES, DEVICES]
    track_build = tracker("build", "seconds")
    track_setup = tracker("setup", "seconds")
    track_launches = tracker("launches", "launches")
    track_step_bytes = tracker("step_bytes", "bytes")

    def measure(self, case: str, device: str) -> dict[str, float]:
        _checked(case, device)
        model, build = _built(case)
        if libraries.rehearsing:
            return {"build": build}
        simulator, setup = _started(_simulator(device), model)
        with simulator:
            return {
                "seconds": _seconds_per_step(simulator),
                "build": build,
                "setup": setup,
                "launches": simulator.recording.launches,
                "step_bytes": least_bytes(model),
            }


class SimulationPeers(_Simulation):
    """Nengo is named twice, to stand beside either kind of device."""

    params: ClassVar = [CASES, ["nengo", "nengo_ocl:gpu", "nengo:cpu", "nengo_ocl:cpu"]]
    param_names: ClassVar = ["case", "peer"]
    track_setup = tracker("setup", "seconds")

    def measure(self, case: str, peer: str) -> dict[str, float]:
        if "ocl" not in peer:
            peer_module("nengo", beside="opencl:cpu" if is_on_cpu(peer) else "cuda")
            simulator, setup = _optimized(case)
            return {"seconds": _seconds_per_step(simulator), "setup": setup}
        _checked(case, peer)
        if libraries.rehearsing:
            return {"setup": math.nan}
        simulator, setup = _started(_simulator(peer), _built(case)[0])
        with simulator:
            return {"seconds": _seconds_per_step(simulator), "setup": setup}


class Minibatch(_Simulation):
    """Nengo models, in a minibatch of 32.

    A time step of all 32. Each has its own learned weights.
    """

    params: ClassVar = [CASES, DEVICES]

    def measure(self, case: str, device: str) -> float:
        return _seconds_per_step(_checked(case, device, MINIBATCH))


def least_bytes(model: Any) -> int:
    """What a step must move in float32: constants once, and what lasts between steps twice."""
    from nengo.builder.neurons import SimNeurons
    from nengo.builder.processes import SimProcess

    written, lasting, everything = set(), set(), set()
    for op in model.operators:
        everything |= {signal.base for signal in op.all_signals}
        written |= {signal.base for signal in op.sets + op.incs + op.updates}
        lasting |= set(op.state.values()) if isinstance(op, SimNeurons | SimProcess) else set()
        lasting |= {signal.base for signal in op.incs if signal.ndim == 2}
    # A sparse entry also has 16 bits for its column.
    constants = sum(base.size * (6 if base.sparse else 4) for base in everything - written)
    return constants + 8 * sum(base.size for base in lasting)


def _simulator(runner: str) -> Callable[..., Any]:
    if runner not in DEVICES:
        device = runner.replace("nengo_ocl", "opencl")
        nengo_ocl = peer_module("nengo_ocl", beside=device)
        warnings.filterwarnings("ignore", "This version of `nengo_ocl` has not been tested")
        return partial(nengo_ocl.Simulator, context=device_named(device).queue.context)
    chosen = device_named(runner)
    try:
        backend = importlib.import_module("dualk.nengo")
    except ModuleNotFoundError as error:
        raise Absent(str(error)) from None
    return partial(backend.Simulator, device=chosen, dtype="float32")


def _build(case: str) -> tuple[Any, float]:
    """The model, and the seconds that Nengo took to build it, with no decoders in its cache."""
    from nengo.builder import Model

    network, model, start = MODELS[case](small=SMALL), Model(), time.perf_counter()
    model.build(network)
    return model, time.perf_counter() - start


_built = cache(_build)


def _started(make: Callable[..., Any], model: Any, **options: Any) -> tuple[Any, float]:
    """A simulator after its first step, and the seconds that it took to get there."""
    start = time.perf_counter()
    simulator = make(None, model=model, seed=0, progress_bar=False, **options)
    simulator.run_steps(1, progress_bar=False)
    return simulator, time.perf_counter() - start


@cache
def _optimized(case: str) -> tuple[Any, float]:
    """The optimizer changes the model, so it gets one of its own."""
    return _started(importlib.import_module("nengo").Simulator, _build(case)[0])


def _probed(make: Callable[..., Any], case: str, **options: Any) -> tuple[Any, np.ndarray]:
    model, _ = _built(case)
    simulator, _ = _started(make, model, **options)
    simulator.run_steps(_CHECKED_STEPS - 1, progress_bar=False)
    return simulator, np.array(simulator.data[model.probes[0]])


@cache
def _expected(case: str) -> np.ndarray:
    simulator, values = _probed(importlib.import_module("nengo").Simulator, case, optimize=False)
    simulator.close()
    return values


@cache
def _checked(case: str, runner: str, minibatch_size: int | None = None) -> Any:
    """A simulator whose first steps were Nengo's. Making it has warmed the caches."""
    options = {"minibatch_size": minibatch_size} if minibatch_size else {}
    simulator, values = _probed(_simulator(runner), case, **options)
    assert_near(values[-1] if minibatch_size else values, _expected(case), _TOLERANCE)
    return simulator


def _seconds_per_step(simulator: Any) -> float:
    """The median of three runs, which are long enough to hide their start and their end."""

    def run(steps: int) -> float:
        return timeit.timeit(lambda: simulator.run_steps(steps, progress_bar=False), number=1)

    if libraries.rehearsing:
        return math.nan
    steps = 2
    while (seconds := run(steps)) < _RUN_SECONDS / 2:
        steps *= 4 if seconds < _RUN_SECONDS / 4 else 2
    return statistics.median(run(steps) for _ in range(3)) / steps
