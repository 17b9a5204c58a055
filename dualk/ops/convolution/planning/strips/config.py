"""The work of one thread in "strips": its strips, its blocks of taps, and its share of each sum."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from dualk.ops.convolution.planning import parts
from dualk.ops.convolution.planning.correlation import Correlation, Window
from dualk.ops.convolution.planning.phases import phases_of
from dualk.runtime.device import Device

_LONGEST = 8
_MOST_SUMS = 64
_SECTOR = 8
"""The float32 elements in a sector."""
_WORTH_PAIRS = 9
"""The weights in a block from which two strips pay. With fewer, memory is the limit."""


class StripsConfig(NamedTuple):
    """The constants that the kernel is compiled for."""

    filters: int
    outputs: int
    """The length of a strip."""
    taps: int
    """The height of a block of taps."""
    stride: int
    dilation: int
    """These two count the pixels that a thread loads, which lie `row_gap` apart."""
    width: int
    """The number of a thread's strips, which lie side by side."""
    taps_across: int
    """The width of a block. Strip i meets column i + j of the thread's pixels with tap j."""
    is_ragged: bool
    """Whether a block may lack some taps."""
    has_subtotals: bool = False
    """Whether sums are so long that they are set aside after each chain of terms."""

    @property
    def pixels(self) -> int:
        """The height of a column of pixels that a thread loads."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


class Shares(NamedTuple):
    """A count for each axis of a sum: of the threads that share it, or of its blocks."""

    c: int = 1
    r: int = 1
    s: int = 1


@lru_cache(maxsize=16)
def largest_phase(job: Correlation) -> Correlation:
    """A phase with as many taps and outputs as any, on each axis."""
    jobs = [phases.job for phases in phases_of(job)]

    def covering(*windows: Window) -> Window:
        longest = max(windows, key=lambda window: window.taps)
        return longest._replace(taps=longest.taps or 1, outputs=max(w.outputs for w in windows))

    down, across = (covering(*(getattr(j, axis) for j in jobs)) for axis in ("down", "across"))
    return jobs[0]._replace(down=down, across=across)


def is_over_pixels(job: Correlation) -> bool:
    """Whether the taps are an image's pixels, and the outputs few."""
    return job.direction in ("w", "bias")


def config_of(job: Correlation) -> StripsConfig:
    """The config, which depends on the size of the layer's filters but not of its images."""
    down, across = largest_phase(job).down, largest_phase(job).across
    filters = next(count for count in (4, 3, 2, 1) if job.filters % count == 0)
    shares_columns = across.stride == across.dilation
    unit = math.gcd(down.stride, down.dilation)
    stride, dilation = down.stride // unit, down.dilation // unit
    shares_rows = max(stride, dilation) <= 2
    if is_over_pixels(job):
        filters = 1 if job.direction == "bias" else filters
        outputs = even_share(down.outputs if shares_rows else 1)
        width = even_share(across.outputs, min(_MOST_SUMS // (outputs * filters), _LONGEST))
        taps = _LONGEST if down.taps > 1 else 1
        taps_across = 2 if shares_columns and width > 2 else 1
        is_ragged = True
    else:
        outputs = _LONGEST if down.outputs > 1 else 1
        taps = even_share(down.taps if shares_rows else 1)
        taps_across = even_share(across.taps, min(_MOST_SUMS // (taps * filters), _LONGEST))
        is_worth = filters * taps * taps_across >= _WORTH_PAIRS and taps_across > 1
        width = 2 if shares_columns and is_worth else 1
        jobs = (phases.job for phases in phases_of(job))
        is_ragged = any(j.down.taps % taps or j.across.taps % taps_across for j in jobs)
    if 1 in (outputs, taps):
        stride = dilation = 1
    return StripsConfig(filters, outputs, taps, stride, dilation, width, taps_across, is_ragged)


def even_share(count: int, most: int = _LONGEST) -> int:
    """The size of the fewest blocks that hold `count`."""
    return -(-count // -(-count // most))


def _blocks(job: Correlation, config: StripsConfig) -> Shares:
    """The lengths of a sum's axes, with the taps counted in blocks."""
    down, across = largest_phase(job).down, largest_phase(job).across
    return Shares(job.channels, -(-down.taps // config.taps), -(-across.taps // config.taps_across))


def chain_length(job: Correlation, config: StripsConfig, shares: Shares) -> int:
    """The number of terms that one thread adds up for an output."""
    pairs = zip(_blocks(job, config), shares, strict=True)
    return (
        config.taps * config.taps_across * math.prod(-(-count // share) for count, share in pairs)
    )


def shares_of(job: Correlation, config: StripsConfig, device: Device) -> Shares:
    """The threads on one sum: enough for accuracy and, with few outputs, to fill the device."""
    wanted = -(-2 * chain_length(job, config, Shares()) // parts.LONGEST_PART)
    if is_over_pixels(job):
        threads = math.prod(job.out_shape) / (config.outputs * config.filters * config.width)
        to_fill = device.compute_units * parts.THREADS_TO_FILL_A_UNIT
        wanted = max(wanted, math.ceil(to_fill / threads))
    elif wanted <= 2:
        # Neighbouring pixels that are many channels apart are better read across the channels.
        *_, channel_step, _, pixel_step = map(abs, job.image.strides)
        is_deep = channel_step == 1 and min(job.channels, pixel_step) >= 4 * _SECTOR
        return Shares(c=min(_SECTOR, parts.most_parts(job)) if is_deep else 1)
    room, blocks, shares = parts.most_parts(job), _blocks(job, config), {}
    for axis in "scr":
        count = getattr(blocks, axis)
        # Threads that go across together read neighbours, so there are never only a few.
        most = min(count, room, max(wanted, 64) if axis == "s" else wanted)
        shares[axis] = even_share(count, most)
        wanted, room = -(-wanted // shares[axis]), room // shares[axis]
    return Shares(**shares)
