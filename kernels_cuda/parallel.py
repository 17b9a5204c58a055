"""Compiling a plan's kernels at the same time. Numba holds a lock, so each gets a process.

The processes only fill the cache on disk. Whatever they leave undone is compiled as usual.
"""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from dualk.dispatch.plans import Signature
from dualk.runtime import kernel_cache
from kernels_cuda.compiler import Kernel, cache_key, compile_kernel

Recipe = tuple[Kernel, Signature, int, tuple[int, int]]
"""The arguments of `compile_kernel`."""

_FEWEST_KERNELS = 3
"""A process takes as long to start as a kernel to compile."""
_PATIENCE = 60


def precompile(recipes: Sequence[Recipe]) -> None:
    missing = [recipe for recipe in recipes if not kernel_cache.holds(cache_key(*recipe))]
    # In a program that embeds Python, the executable is that program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    helpers = min(len(missing), _cores()) - 1
    if helpers + 1 < _FEWEST_KERNELS or not is_python or hasattr(sys, "frozen"):
        return
    with ThreadPoolExecutor(helpers) as pool:
        pool.map(_compile_elsewhere, missing[1:])
        compile_kernel(*missing[0])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _compile_elsewhere(recipe: Recipe) -> None:
    with suppress(OSError, pickle.PicklingError, subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps(recipe),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            timeout=_PATIENCE,
        )


if __name__ == "__main__":
    # Collecting garbage, now or at the exit, would take a quarter of this short life.
    gc.disable()
    compile_kernel(*pickle.load(sys.stdin.buffer))
    os._exit(0)
