"""The input gradient of a strided layer, without its zeros.

With a stride of 2, even pixels meet only every other tap, and odd pixels the rest. Each such phase
is an ordinary correlation with fewer taps.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation, Window


class Phases(NamedTuple):
    """Phases that read the same pixels, with other weights and for other outputs."""

    job: Correlation
    """With no spread, and a positive dilation."""
    weights_offsets: np.ndarray
    out_offsets: np.ndarray

    def each(self) -> list[Correlation]:
        job = self.job
        return [
            job._replace(weights=job.weights.moved(weights), out=job.out.moved(out))
            for weights, out in zip(self.weights_offsets, self.out_offsets, strict=True)
        ]


class _AxisPhases(NamedTuple):
    window: Window
    first_taps: np.ndarray
    first_outputs: np.ndarray
    tap_step: int
    output_step: int


def phases_of(job: Correlation) -> list[Phases]:
    """Together they write each output once. A phase with no taps has sums of nothing."""
    found = []
    for down, across in itertools.product(_along(job.down), _along(job.across)):
        *outer, row, column = job.weights.strides
        weights = job.weights._replace(
            strides=(*outer, row * down.tap_step, column * across.tap_step)
        )
        weights_offsets = np.add.outer(row * down.first_taps, column * across.first_taps)
        *outer, row, column = job.out.strides
        out = job.out._replace(
            strides=(*outer, row * down.output_step, column * across.output_step)
        )
        out_offsets = np.add.outer(row * down.first_outputs, column * across.first_outputs)
        phase = job._replace(down=down.window, across=across.window, weights=weights, out=out)
        found.append(Phases(phase, weights_offsets.ravel(), out_offsets.ravel()))
    return found


@lru_cache(maxsize=64)
def _along(window: Window) -> list[_AxisPhases]:
    size, taps, outputs, _, dilation, start, spread = window
    if dilation > 0:
        return [_AxisPhases(window, np.zeros(1, int), np.zeros(1, int), 1, 1)]
    if size == 1:
        # One pixel has any spread. With this one, each output is a phase with at most one tap.
        spread = window.reach(0)
    # The taps of a phase are taken from the last, so that their pixels ascend.
    tap_step = spread // math.gcd(spread, dilation)
    last_taps = {-(start + tap * dilation) % spread: tap for tap in range(taps)}
    members = defaultdict(list)
    for first in range(min(spread, outputs)):
        phase = Window(size, 0, len(range(first, outputs, spread)), 1, 1, 0)
        if (last := last_taps.get(first)) is not None:
            phase = phase._replace(
                taps=last // tap_step + 1,
                dilation=-dilation * tap_step // spread,
                start=window.position(first, last) // spread,
            )
        members[phase].append((last or 0, first))
    tables = {phase: np.array(firsts).T for phase, firsts in members.items()}
    return [_AxisPhases(phase, t[0], t[1], -tap_step, spread) for phase, t in tables.items()]
