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
from concurrent import futures
from contextlib import suppress

from dualk.runtime import children, kernel_cache, progress
from dualk.runtime.device import Signature
from kernels_cuda.compiler import Kernel, cache_key, compile_kernel

CompileJob = tuple[Kernel, Signature, int, tuple[int, int]]
"""The arguments of `compile_kernel`."""

_FEWEST_KERNELS = 3
"""A process takes as long to start as a kernel to compile."""
_TIMEOUT_SECONDS = 60


def precompile(jobs: Sequence[CompileJob]) -> None:
    """Put the kernels in the cache, if there are enough of them to gain by other processes."""
    if min(len(jobs), _cores()) < _FEWEST_KERNELS or not children.can_start():
        return
    missing = [job for job in jobs if not kernel_cache.holds(cache_key(*job))]
    if len(missing) < _FEWEST_KERNELS:
        return
    # While Python exits, it refuses to start a pool.
    with (
        progress.compiling(len(missing)),
        suppress(RuntimeError),
        futures.ThreadPoolExecutor(min(len(missing), _cores()) - 1) as pool,
    ):
        pool.map(_compile_elsewhere, missing[1:])
        compile_kernel(*missing[0])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _compile_elsewhere(job: CompileJob) -> None:
    with suppress(OSError, pickle.PicklingError, subprocess.TimeoutExpired):
        children.run(["-m", __name__], _TIMEOUT_SECONDS, pickle.dumps(job))


if __name__ == "__main__":
    # Collecting garbage, now or at the exit, would take a quarter of this short life.
    gc.disable()
    compile_kernel(*pickle.load(sys.stdin.buffer))
    os._exit(0)
