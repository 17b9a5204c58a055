"""Compiling kernels at the same time. Numba holds a lock, so helper processes do it.

They only fill the cache on disk. One takes as long to start as a kernel does to compile, so it
takes a kernel only once it is ready. Until then, this process compiles what it needs itself.
"""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any

from dualk.runtime import children, exits, forks, garbage, kernel_cache, progress
from dualk.runtime.device import Signature
from kernels_cuda.compiler import Kernel, cache_key, compile_kernel, load_compiler

CompileJob = tuple[Kernel, Signature, int, tuple[int, int]]
"""The arguments of `compile_kernel`."""

_FEWEST_HELPERS = 2
"""With fewer kernels or cores for helpers, this process would be done as soon alone."""
_IDLE_SECONDS = 3
"""After which a helper ends, and gives its memory back."""
_LONGEST_WAIT_SECONDS = 30


class Backlog:
    """The kernels that plans name and that are yet to be compiled, and the helpers at them."""

    def __init__(self) -> None:
        self._known: set[CompileJob] = set()
        self._new: dict[CompileJob, None] = {}
        self._offered: dict[CompileJob, None] = {}
        self._begun: set[CompileJob] = set()
        self._changed = threading.Condition(forks.new_lock(threading.RLock))
        self._helpers: set[Any] = set()
        cores = _cores() - 1
        self._most_helpers = cores if cores >= _FEWEST_HELPERS and children.can_start() else 0
        exits.last_thing(self._dismiss)

    def expect(self, family: str, helpers: int) -> None:
        """If a family of kernels is new to the cache, let helpers load Numba while this does."""
        key = f"CUDA's kernels for {family} have been used"
        if not kernel_cache.holds(key):
            kernel_cache.write(key, b"")
            self._hire(helpers)

    def add(self, job: CompileJob) -> None:
        if self._most_helpers and job not in self._known:
            self._known.add(job)
            self._new[job] = None

    def offer(self, fewest: int = 1) -> None:
        """Set helpers to work on the new kernels that the cache lacks, if there are so many."""
        new, self._new = [*self._new], {}
        if len(new) < fewest:
            return
        missing = [job for job in new if not kernel_cache.holds(cache_key(*job))]
        if len(missing) >= fewest:
            with self._changed:
                self._offered |= dict.fromkeys(missing)
                self._hire(len(self._offered) + len(self._begun))
                self._changed.notify_all()

    def claim(self, job: CompileJob) -> None:
        """Offer all but a kernel that is needed now. If a helper has begun that, wait for it."""
        with self._changed:
            self._new.pop(job, None)
            self._offered.pop(job, None)
        self.offer(1 if self._helpers else _FEWEST_HELPERS)
        if job in self._begun:
            with progress.compiling(), self._changed:
                self._changed.wait_for(lambda: job not in self._begun, _LONGEST_WAIT_SECONDS)

    def _hire(self, count: int) -> None:
        """Bring the helpers up to this number. While Python exits, it refuses to start a thread."""
        with self._changed, suppress(OSError, RuntimeError):
            while len(self._helpers) < min(count, self._most_helpers):
                self._helpers.add(helper := children.start(["-m", __name__]))
                threading.Thread(target=self._feed, args=[helper], daemon=True).start()

    def _feed(self, helper: Any) -> None:
        """Give a helper a job whenever it writes a line, until it dies or there is none."""
        job = None
        # A job may not pickle. Any real fault shows when its kernel is needed.
        with suppress(Exception), helper:
            try:
                while helper.stdout.readline() and (job := self._next_after(job, helper)):
                    helper.stdin.write(pickle.dumps(job))
                    helper.stdin.flush()
            finally:
                helper.kill()
                with self._changed:
                    self._helpers.discard(helper)
                    self._begun -= {job}
                    self._changed.notify_all()

    def _next_after(self, done: CompileJob | None, helper: Any) -> CompileJob | None:
        with self._changed:
            self._begun -= {done}
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._offered, _IDLE_SECONDS):
                self._helpers.discard(helper)
                return None
            # This process takes a plan's kernels from the first.
            job, _ = self._offered.popitem()
            self._begun.add(job)
            return job

    def _dismiss(self) -> None:
        self._most_helpers = 0
        for helper in [*self._helpers]:
            helper.kill()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _help() -> None:
    """A helper's life. It ends with its input, or with a job that fails."""
    # Whatever else is printed must not pass for a signal.
    signals, sys.stdout = sys.stdout, sys.stderr
    with garbage.uncollected():
        load_compiler()
        gc.freeze()
    while True:
        print(file=signals, flush=True)
        compile_kernel(*pickle.load(sys.stdin.buffer))


backlog = Backlog()

if __name__ == "__main__":
    _help()
