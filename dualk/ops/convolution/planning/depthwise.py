"""The method for depthwise layers whose channels are neighbours in memory.

A thread has one or two channels, its *lanes*, of a few columns, and sweeps down a *stretch* of
rows. It keeps a filter for each lane in registers, or the sums of that filter's gradient. In each
*step* it takes some rows of pixels, and those of the next step are on their way. The rows of
outputs that these pixels meet are its *slots*, of which the oldest are finished after the step.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.dispatch.plans import Plan
from dualk.ops.convolution.planning import gemm, parts
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor, Window
from dualk.ops.convolution.planning.methods import THREADS, MakeKernel, Method
from dualk.ops.sizes import CACHE_LINE_BYTES, MOST_REGISTERS, REGISTER_FILE, SECTOR_BYTES, WARP
from dualk.runtime.device import Device

_MOST_TAPS, _MOST_STRIDE = 7, 2
_FEWEST_CHANNELS = 8
_FEW_TAPS, _MOST_PAIRED_TAPS = 9, 25
_STRETCHES = [*range(1, 8), *(7 << n for n in range(1, 12))]
"""The numbers of stretches in an image that are priced."""
_LEAD, _GRADIENT_LEAD, _SHARE_OF_LAG = 2, 10, 0.6
"""What a thread spends besides its own rows, in the time of one. A gradient's has sums to add."""
_WAVE = 2
"""What the groups that are resident together spend waiting, in the time that one of them works."""
_SPARE_REGISTERS = 20
_WIDEST_SLAB = 32


class Slide(NamedTuple):
    """One axis of a thread's step. Pixel i meets output o by tap t if their positions are equal:

    `i * spread == phase + o * stride + t`
    """

    taps: int
    stride: int
    spread: int
    outputs: int
    phase: int = 0

    @property
    def pixels(self) -> int:
        """Those that its outputs need."""
        return (self.phase + (self.outputs - 1) * self.stride + self.taps - 1) // self.spread + 1

    @property
    def advance(self) -> int:
        """The pixels from one step to the next."""
        return self.outputs * self.stride // self.spread

    @property
    def lag(self) -> int:
        """The earlier outputs that a step's first pixel still meets."""
        return (self.taps - 1) // self.stride

    @property
    def slots(self) -> int:
        return max(self.lag + (self.advance - 1) * self.spread // self.stride + 1, self.outputs)


class DepthwiseConfig(NamedTuple):
    """The constants that the kernels are compiled for."""

    is_gradient: bool
    """Whether it gives the gradient of the filters."""
    lanes: int
    down: Slide
    across: Slide
    is_ragged: bool
    """Whether a gradient's thread may lack some columns."""
    words: int
    """The 32-bit words that hold a pixel's lanes."""

    @property
    def has_turned_filters(self) -> bool:
        """Whether they are first copied so that their channels are neighbours too."""
        return self.down.taps * self.across.taps > _FEW_TAPS

    @property
    def resident(self) -> int:
        """The groups that should fit on a compute unit, by an estimate of their registers."""
        down, across = self.down, self.across
        values = down.taps * across.taps + down.slots * across.outputs
        loaded = down.advance * across.pixels * (self.lanes + self.words)
        loaded += self.is_gradient * down.outputs * across.outputs * self.words
        registers = min(max(values * self.lanes + loaded + _SPARE_REGISTERS, 64), MOST_REGISTERS)
        return REGISTER_FILE // (THREADS * registers)


class DepthwiseArguments(NamedTuple):
    """The kernels' scalar arguments. The last ten are strides.

    The *grid* is the array of the layer's outputs, or that of their gradient. A *place* is some
    columns of a stretch of one image. Each place has `vectors` threads, which take its channels.
    """

    vectors: int
    slab: int
    """In a gradient, the vectors that one group takes, for as many places as it has room for."""
    places: int
    places_across: int
    stretches: int
    stretch: int
    height: int
    width: int
    rows: int
    columns: int
    top: int
    left: int
    """The position of the first tap for the first output."""
    image_n: int
    image_row: int
    image_column: int
    grid_n: int
    grid_row: int
    grid_column: int
    filter_channel: int
    filter_r: int
    filter_s: int
    bias_channel: int


class _Layer(NamedTuple):
    """A correlation in the layer's own terms, with taps that run forward."""

    images: int
    down: Window
    across: Window
    image: Tensor
    grid: Tensor
    filters: Tensor


class _Sweep(NamedTuple):
    """A way to run a correlation."""

    config: DepthwiseConfig
    stretch: int
    slab: int


def method(make_kernel: MakeKernel, total_kernel: MakeKernel) -> Method:
    """The method "depthwise"."""
    return Method("depthwise", partial(_add, make_kernel, total_kernel), _supports)


def _supports(job: Correlation, device: Device) -> bool:
    if job.direction not in ("y", "x", "w") or job.is_empty or job.dtype == np.float64:
        return False
    if job.groups < _FEWEST_CHANNELS or job.filters * job.image_channels > 1:
        return False
    layer = _layer(job)
    fits = layer.image.strides[0] == layer.grid.strides[0] == 1 and job.index_type == np.int32
    if not (fits and _is_plain(layer.down) and _is_plain(layer.across)):
        return False
    if device.max_threads < THREADS or not parts.can_add_parts(job, device):
        return False
    if job.direction != "w":
        return math.prod(job.weights_shape) * job.dtype.itemsize <= job.scratch_allowance
    sweep = _best(job, device)
    exchanged = 4 * THREADS * sweep.config.lanes * layer.across.taps
    room = job.scratch_allowance // (4 * math.prod(job.out_shape))
    return (
        _parts(layer, sweep) <= min(room, parts.most_parts(job))
        and exchanged <= device.local_memory
    )


def _is_plain(window: Window) -> bool:
    is_dense = window.dilation == 1 and window.taps <= _MOST_TAPS
    return is_dense and max(window.stride, window.spread) <= _MOST_STRIDE


def _layer(job: Correlation) -> _Layer:
    if job.direction == "w":
        image, grid = job.image.exchanged(), job.weights.exchanged()
        return _Layer(job.channels, *job.layer_windows, image, grid, job.out)
    job = job.with_forward_taps()
    return _Layer(job.batch, job.down, job.across, job.image, job.out, job.weights)


@lru_cache(maxsize=16)
def _best(job: Correlation, device: Device) -> _Sweep:
    """The sweep that a model of time likes best. It was fitted on an H200."""
    layer, config = _layer(job), _config(job)
    slab = _slab(job.groups // config.lanes, config.lanes * job.dtype.itemsize)
    lead = (_GRADIENT_LEAD if config.is_gradient else _LEAD) + _SHARE_OF_LAG * config.down.lag
    longest, most_parts = _rows(layer.down), math.inf
    if config.is_gradient:
        terms = parts.LONGEST_CHAIN if job.needs_short_chains else parts.LONGEST_PART
        longest, most_parts = terms // config.across.outputs, parts.most_parts(job)

    def time(sweep: _Sweep) -> tuple[bool, float]:
        turns = -(-_groups(job, layer, sweep) // device.compute_units)
        waves = -(-turns // config.resident)
        return _parts(layer, sweep) > most_parts, (lead + sweep.stretch) * (turns + _WAVE * waves)

    lengths = (min(-(-_rows(layer.down) // count), longest) for count in _STRETCHES)
    return min((_Sweep(config, n + -n % config.down.spread, slab) for n in lengths), key=time)


def _config(job: Correlation) -> DepthwiseConfig:
    layer, is_gradient = _layer(job), job.direction == "w"
    down, across = layer.down, layer.across
    lanes, rows, columns = _step(layer, is_gradient)
    for each in layer.image, layer.grid:
        _, image, _, row, column = each.strides
        lanes = math.gcd(lanes, job.groups, each.misalignment, image, row, column)
    return DepthwiseConfig(
        is_gradient,
        lanes,
        Slide(down.taps, down.stride, down.spread, max(rows, down.spread)),
        Slide(across.taps, across.stride, across.spread, columns, across.start % across.spread),
        is_gradient and across.outputs % columns > 0,
        max(lanes * job.dtype.itemsize // 4, 1),
    )


def _step(layer: _Layer, is_gradient: bool) -> tuple[int, int, int]:
    """The lanes, rows and columns of a step. The columns divide the layer's if they can.

    Large filters are bound by arithmetic, and want wide steps. Small ones want loads in flight.
    """
    down, across = layer.down, layer.across
    if across.spread > 1:
        return 2, 2, 4
    taps = down.taps * across.taps
    lanes = 1 if taps > (_FEW_TAPS if is_gradient else _MOST_PAIRED_TAPS) else 2
    widths = (
        (7, 8, 6, 5, 4) if lanes == 1 else (7, 4, 5, 6) if across.outputs <= 28 else (4, 7, 5, 6)
    )
    columns = next((n for n in widths if across.outputs % n == 0), 4)
    return lanes, 2 if taps <= _FEW_TAPS and (down.stride, columns) == (1, 4) else 1, columns


def _slab(vectors: int, vector_bytes: int) -> int:
    """The one that leaves the fewest threads idle, and the least of each sector unread."""

    def use(slab: int) -> float:
        busy = THREADS // slab * slab / THREADS * vectors / (vectors + -vectors % slab)
        nbytes = slab * vector_bytes
        is_whole = nbytes % SECTOR_BYTES == 0 or slab == vectors
        return busy * nbytes / (nbytes + (SECTOR_BYTES // 8 if is_whole else SECTOR_BYTES))

    return max(range(1, min(vectors, _WIDEST_SLAB) + 1), key=use)


def _rows(down: Window) -> int:
    """Those that the stretches cover. They start at an output whose first tap meets a pixel."""
    return down.outputs + down.start % down.spread


def _places(layer: _Layer, sweep: _Sweep) -> tuple[int, int, int]:
    """Their number in all, across an image, and down it."""
    across = -(-layer.across.outputs // sweep.config.across.outputs)
    down = -(-_rows(layer.down) // sweep.stretch)
    return layer.images * across * down, across, down


def _parts(layer: _Layer, sweep: _Sweep) -> int:
    """The groups that share each sum of a gradient."""
    return -(-_places(layer, sweep)[0] // (THREADS // sweep.slab))


def _groups(job: Correlation, layer: _Layer, sweep: _Sweep) -> int:
    vectors = job.groups // sweep.config.lanes
    if sweep.config.is_gradient:
        return _parts(layer, sweep) * -(-vectors // sweep.slab)
    return -(-vectors * _places(layer, sweep)[0] // THREADS)


def _turns_filters(job: Correlation, device: Device) -> bool:
    """Whether they are copied first. OpenCL's kernel can do without, and its launches are slow."""
    sweep, taps = _best(job, device), math.prod(job.weights_shape[3:])
    if device.backend != "opencl" or not sweep.config.has_turned_filters:
        return sweep.config.has_turned_filters
    # As they lie, each of a warp's loads takes a cycle for each line of cache that it meets.
    loads = taps * sweep.config.lanes
    lines = min(WARP * loads * job.dtype.itemsize // CACHE_LINE_BYTES, WARP)
    warps = _groups(job, _layer(job), sweep) * THREADS / WARP / device.compute_units
    return warps * loads * lines * gemm.CYCLE > gemm.launch_cost(device)


def _add(make_kernel: MakeKernel, total_kernel: MakeKernel, plan: Plan, job: Correlation) -> None:
    layer, sweep = _layer(job), _best(job, plan.device)
    down, across, config = layer.down, layer.across, sweep.config
    taps, turned = down.taps * across.taps, (1, 0, 0, across.taps * job.groups, job.groups)
    count, size = _parts(layer, sweep), taps * job.groups
    if config.is_gradient:
        filters = Tensor(plan.scratch(count * size, accumulator(job.dtype)), turned)
        target = job._replace(out=filters, epilogue=Epilogue())
    else:
        filters = layer.filters
        if _turns_filters(job, plan.device):
            filters = Tensor(plan.scratch(size, job.dtype), turned)
            _add_copy(total_kernel, plan, job, layer.filters, filters)
        target = job._replace(weights=filters)
    sizes = [job.groups // config.lanes, sweep.slab, *_places(layer, sweep), sweep.stretch]
    sizes += down.size, across.size, down.outputs, across.outputs, down.start, across.start
    strides = [each.strides[axis] for each in (layer.image, layer.grid) for axis in (1, 3, 4)]
    strides += *(filters.strides[axis] for axis in (0, 3, 4)), job.epilogue.bias_stride
    arguments = DepthwiseArguments(*sizes, *strides)
    kernel = make_kernel(
        job.dtype, job.epilogue.activation, config, plan.device.capability >= (8, 0)
    )
    groups = _groups(job, layer, sweep)
    plan.launch(kernel, groups, THREADS, *target.arguments(plan), *map(np.int32, arguments))
    if config.is_gradient:
        parts.add_total(total_kernel, plan, job, parts.Parts(target, count, size))


def _add_copy(
    total_kernel: MakeKernel, plan: Plan, job: Correlation, filters: Tensor, copy: Tensor
) -> None:
    """A copy of the filters is the total of one part."""
    down, across = job.down.exchanged(), job.across.exchanged()
    job = job._replace(batch=1, down=down, across=across, epilogue=Epilogue())
    parts.add_total(
        total_kernel, plan, job._replace(out=copy), parts.Parts(job._replace(out=filters))
    )
