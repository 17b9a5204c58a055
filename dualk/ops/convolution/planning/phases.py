"""The polyphase components, or phases, of a strided layer's input gradient.

With a stride of 2, even pixels meet only every other tap, and odd pixels the rest. Each such phase
is an ordinary correlation with fewer taps, so no zero between the upstream pixels is multiplied.
Any other correlation is its own single phase.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.sizes import ceil_div

_FEW_PHASES, _FEW_COLUMNS = 64, 1 << 16
_MOST_WINDOWS = 64


class PhaseSet(NamedTuple):
    """Phases that read the same pixels, with other weights and for other outputs."""

    job: Correlation
    """What they have in common. It has no spread, and a positive dilation."""
    weights_starts: tuple[np.ndarray, np.ndarray]
    out_starts: tuple[np.ndarray, np.ndarray]
    """A phase's offset is one of the first array (down) plus one of the second (across)."""

    @property
    def number(self) -> int:
        return math.prod(map(len, self.out_starts))

    @property
    def weights_offsets(self) -> np.ndarray:
        return np.ravel(np.add.outer(*self.weights_starts))

    @property
    def out_offsets(self) -> np.ndarray:
        return np.ravel(np.add.outer(*self.out_starts))


class _AxisPhases(NamedTuple):
    """The phases along one axis that have the same window, and where each of them starts."""

    window: Window
    first_taps: np.ndarray
    first_outputs: np.ndarray
    tap_step: int
    output_step: int


def has_few_phases(job: Correlation) -> bool:
    """Whether a list of the phases is small beside the operands. Ask before `phases_of`.

    A huge stride has a phase for nearly every output, and a huge dilation a window for each tap.
    """
    turned = [window for window in (job.down, job.across) if window.dilation < 0]
    phases = math.prod(min(_spread(each), each.outputs) for each in turned)
    windows = math.prod(
        min(each.taps, each.spread, 1 - each.dilation) for each in turned if each.size > 1
    )
    columns = max(math.prod(job.weights_shape) // 4, math.prod(job.out_shape) // 64, _FEW_COLUMNS)
    return windows <= _MOST_WINDOWS and (phases <= _FEW_PHASES or phases * job.filters <= columns)


def phases_of(job: Correlation) -> list[PhaseSet]:
    """All the phases of a correlation, which together write each output once.

    A phase with no taps has sums of nothing.
    """
    found = []
    for down, across in itertools.product(_along(job.down), _along(job.across)):
        *outer, row, column = job.weights.strides
        weights = job.weights._replace(
            strides=(*outer, row * down.tap_step, column * across.tap_step)
        )
        weights_starts = row * down.first_taps, column * across.first_taps
        *outer, row, column = job.out.strides
        out = job.out._replace(
            strides=(*outer, row * down.output_step, column * across.output_step)
        )
        out_starts = row * down.first_outputs, column * across.first_outputs
        phase = job._replace(down=down.window, across=across.window, weights=weights, out=out)
        found.append(PhaseSet(phase, weights_starts, out_starts))
    return found


def _spread(window: Window) -> int:
    """The spread by which a window is divided into phases.

    One pixel has any spread. With the longest, each output is a phase with at most one tap.
    """
    return window.reach(0) if window.size == 1 else window.spread


@lru_cache(maxsize=64)
def _along(window: Window) -> list[_AxisPhases]:
    """The phases of one axis, gathered by their windows."""
    if window.dilation > 0:
        return [_AxisPhases(window, np.zeros(1, int), np.zeros(1, int), 1, 1)]
    spread = _spread(window)
    tap_step = spread // math.gcd(spread, window.dilation)
    # The taps of a phase are taken from the last, so that their pixels ascend. -1 is for none.
    first_outputs = np.arange(min(spread, window.outputs))
    last_taps = np.full(len(first_outputs), -1)
    candidates = np.arange(max(window.taps - tap_step, 0), window.taps)
    owners = -window.position(0, candidates) % spread
    last_taps[owners[owners < window.outputs]] = candidates[owners < window.outputs]
    taps = last_taps // tap_step + 1
    outputs = ceil_div(window.outputs - first_outputs, spread)
    starts = np.where(taps, window.position(first_outputs, last_taps) // spread, 0)

    found, unplaced = [], first_outputs
    while len(unplaced):
        first = unplaced[0]
        alike = (taps == taps[first]) & (outputs == outputs[first]) & (starts == starts[first])
        dilation = -window.dilation * tap_step // spread if taps[first] else 1
        shared = Window(
            window.size, int(taps[first]), int(outputs[first]), 1, dilation, int(starts[first])
        )
        first_taps = np.maximum(last_taps[alike], 0)
        found.append(_AxisPhases(shared, first_taps, first_outputs[alike], -tap_step, spread))
        unplaced = unplaced[~alike[unplaced]]
    return found
