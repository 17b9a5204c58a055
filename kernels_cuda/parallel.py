"""Compiling kernels at the same time. Numba holds a lock, so each gets a process.

The helpers only fill the cache on disk. Nothing waits for them: one takes longer to start than
most kernels do to compile, so a kernel that is needed and not yet stored is compiled as usual.
"""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
from contextlib import suppress

from dualk.runtime import children, kernel_cache
from dualk.runtime.device import Signature
from kernels_cuda.compiler import Kernel, cache_key, compile_kernel

CompileJob = tuple[Kernel, Signature, int, tuple[int, int]]
"""The arguments of `compile_kernel`."""

_FEWEST_HELPERS = 2
"""With fewer kernels or cores for helpers, this process would be done as soon alone."""
_TIMEOUT_SECONDS = 60


class Backlog:
    """The kernels that a device's plans name, and that it has yet to compile."""

    def __init__(self) -> None:
        self._known: set[CompileJob] = set()
        self._new: dict[CompileJob, None] = {}
        self._offered: dict[CompileJob, None] = {}
        helpers = _cores() - 1
        self._has_helpers = helpers >= _FEWEST_HELPERS and children.can_start()
        self._free_helpers = threading.Semaphore(helpers)

    def add(self, job: CompileJob) -> None:
        if self._has_helpers and job not in self._known:
            self._known.add(job)
            self._new[job] = None

    def offer(self, fewest: int = 1) -> None:
        """Set helpers to work on the new kernels that the cache lacks, if there are so many."""
        new, self._new = [*self._new], {}
        if len(new) < fewest:
            return
        missing = [job for job in new if not kernel_cache.holds(cache_key(*job))]
        if len(missing) >= fewest:
            self._offered |= dict.fromkeys(missing)
            # While Python exits, it refuses to start a thread.
            with suppress(RuntimeError):
                for _ in missing:
                    threading.Thread(target=self._help, name=__name__, daemon=False).start()

    def claim(self, job: CompileJob) -> None:
        """Keep a kernel that is needed now from the helpers, and offer them the rest."""
        self._new.pop(job, None)
        self._offered.pop(job, None)
        self.offer(_FEWEST_HELPERS)

    def _help(self) -> None:
        # None may be left, or it may not pickle. Any real fault shows when it is needed.
        with self._free_helpers, suppress(Exception):
            # An exit waits only for the kernels that are begun.
            if threading.main_thread().is_alive():
                # This process takes a plan's kernels from the first.
                job, _ = self._offered.popitem()
                children.run(["-m", __name__], _TIMEOUT_SECONDS, pickle.dumps(job))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if __name__ == "__main__":
    # Collecting garbage, now or at the exit, would take a quarter of this short life.
    gc.disable()
    compile_kernel(*pickle.load(sys.stdin.buffer))
    os._exit(0)
