"""The cases, and the base class of every benchmark."""

import functools
import itertools
import json
import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualk import ops

SMALL = bool(os.environ.get("DUALK_BENCH_SMALL"))
"""Tiny cases, to see that the benchmarks run."""
WORKLOADS = json.loads(
    Path(__file__).with_name("workloads_small.json" if SMALL else "workloads.json").read_text()
)
DEVICES = ["cuda", "opencl:gpu", "opencl:cpu"]
PORTABLE = "opencl:portable"
"""The GPU, with only the OpenCL kernels that every maker's runs."""

Params = tuple[Any, ...]


def precisions(*names: str) -> list[str]:
    """Each compiles kernels of its own, so the small run takes only the first."""
    return list(names[:1] if SMALL else names)


DTYPES = precisions("float32", "float16")


class Absent(Exception):
    """This machine or this commit cannot run a case, or it was not asked for."""


class Outcome(NamedTuple):
    figures: dict[str, float]
    """A value for each `track_<figure>` method."""
    skipped: str = ""
    """Why there are none."""
    failure: str = ""


class Benchmark(ABC):
    """Figures for each combination of `params`.

    Starting a GPU costs far more than timing it, so under asv one process measures all the
    combinations in `setup_cache`, and the `track_` methods only look them up.
    """

    params: ClassVar[list[list[Any]]]
    param_names: ClassVar[list[str]]
    """"case" comes first, and "device" or "peer" last."""
    op: ClassVar[str] = ""
    """A commit that lacks this op is skipped."""
    slow_to_prepare = False
    """A rehearsal starts with such cases, so as not to end by waiting for them."""
    version = "small" if SMALL else "1"
    """Raise a class's version when its figures change their meaning: that retires the old ones."""
    timeout = 3600

    def __init_subclass__(cls) -> None:
        # asv tells caches apart by their source line, and shows that source in its dashboard.
        @functools.wraps(cls, updated=())
        def setup_cache(self: Benchmark) -> dict[Params, Outcome]:
            return {params: self.attempt(*params) for params in itertools.product(*self.params)}

        cls.setup_cache = setup_cache

    @abstractmethod
    def measure(self, *params: Any) -> float | dict[str, float]:
        """Seconds, or figures by name. It compiles and checks before it times."""

    def cost(self, *params: Any) -> tuple[int, int] | None:
        """Bytes and FLOPs, counted as the op's spec counts them."""
        return None

    def company(self, *params: Any) -> object:
        """Of one topic and case, the combinations with equal values share a process."""
        return None

    def attempt(self, *params: Any) -> Outcome:
        try:
            if self.op:
                require_op(self.op)
            figures = self.measure(*params)
        except Absent as reason:
            return Outcome({}, skipped=str(reason))
        except Exception:
            return Outcome({}, failure=traceback.format_exc())
        return Outcome(figures if isinstance(figures, dict) else {"seconds": figures})

    def setup(self, outcomes: dict[Params, Outcome], *params: Any) -> None:
        """asv shows a skipped case as "n/a", and a failure as "failed"."""
        if outcomes[params].skipped:
            raise NotImplementedError(outcomes[params].skipped)
        if outcomes[params].failure:
            raise RuntimeError(outcomes[params].failure)


def tracker(figure: str, unit: str) -> Callable[..., float]:
    """The method `track_<figure>`. Lower must be better, as asv assumes."""

    def look_up(self: Benchmark, outcomes: dict[Params, Outcome], *params: Any) -> float:
        return outcomes[params].figures[figure]

    look_up.unit = unit
    return look_up


class Timed(Benchmark):
    track_seconds = tracker("seconds", "seconds")


def require_op(op: str) -> None:
    if not hasattr(ops, op):
        raise Absent(f"this commit has no {op}")


def among(op: str, names: Iterable[str]) -> list[str]:
    """Those of an op's cases that the workloads hold: the small ones are fewer."""
    return [name for name in names if name in WORKLOADS[op]]


def assert_near(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The relative error. A wrong result, or a NaN, must not get a time."""
    difference = np.asarray(actual, np.float64).ravel() - expected.ravel()
    error = float(np.linalg.norm(difference) / np.linalg.norm(expected.ravel()))
    if not error <= tolerance:
        raise ArithmeticError(f"the relative error is {error:.2g}, above {tolerance:.2g}")
    return error
