"""The kernels for depthwise layers, in which a thread sweeps down a few columns of a few channels.

`dualk.ops.convolution.planning.depthwise` explains the words.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualk.arrays.dtypes import BFLOAT16
from dualk.ops.convolution.planning.depthwise import DepthwiseArguments, DepthwiseConfig
from dualk.ops.convolution.planning.methods import THREADS
from kernels_cuda.compiler import Kernel
from kernels_cuda.convolution.epilogue import Factors, activator, alpha_and_beta
from kernels_cuda.early_starts import share_spare_units
from kernels_cuda.primitives import (
    Pointer,
    barrier,
    cast,
    device_function,
    from_words,
    group,
    int32,
    load,
    load_words,
    paired,
    pinned,
    quotient,
    registers,
    shared,
    store,
    store_sums,
    thread,
    unrolled,
    wait_for_previous,
)

_REAL, _WORD, _INDEX = map(np.dtype, (np.float32, np.uint32, np.int32))


def depthwise_kernel(
    dtype: np.dtype, activation: str | None, config: DepthwiseConfig, converts_pairs: bool
) -> Kernel:
    if config.is_gradient:
        return Kernel(filter_gradient, (dtype, config), config.resident, starts_early=True)
    constants = dtype, activation, config, converts_pairs
    return Kernel(depthwise, constants, config.resident, starts_early=True)


@cache
def _locator(config: DepthwiseConfig) -> Callable[..., Any]:
    """A device function that gives a place's image, its outputs, its pixels and its flags.

    A flag is set for each of its columns of pixels that is outside the image.
    """
    taps, stride, spread, _, _ = config.down
    _, stride_across, spread_across, columns, _ = config.across
    pixels = config.across.pixels

    @device_function
    def locate(place: int, args: DepthwiseArguments) -> Any:
        line = quotient(place, args.places_across)
        n = quotient(line, args.stretches)
        first = int32((line - n * args.stretches) * args.stretch - (args.top & spread - 1))
        end = int32(min(first + args.stretch, args.rows))
        column = int32((place - line * args.places_across) * columns)
        top = int32(args.top + first * stride >> spread - 1)
        bottom = int32(
            min((args.top + (end - 1) * stride + taps - 1 >> spread - 1) + 1, args.height)
        )
        left, outside = int32(args.left + column * stride_across >> spread_across - 1), int32(0)
        for i in unrolled(pixels):
            outside = int32(outside | ((left + i < 0) | (left + i >= args.width)) << i)
        return n, (first, end, column), (top, bottom, left), pinned(outside)

    return locate


@cache
def _row_movers(dtype: np.dtype, lanes: int, rows: int, columns: int) -> tuple[Any, Any]:
    """Device functions that start to load some rows as they are stored, and that widen them."""
    per_word = 4 // dtype.itemsize
    words, is_bfloat = max(lanes // per_word, 1), dtype == BFLOAT16
    widened = _REAL if is_bfloat else dtype

    @device_function
    def fetch(into: Pointer, array: Pointer, steps: Any, row: int, limits: Any, flags: int) -> None:
        for i in unrolled(rows):
            absent = pinned(flags if (row + i >= limits[0]) & (row + i < limits[1]) else -1)
            line = pinned(array + int32((row + i) * steps[0]))
            for j in unrolled(columns):
                own = into + (i * columns + j) * words
                load_words(own, line, int32(j * steps[1]), lanes, absent & 1 << j)

    @device_function
    def widen(values: Pointer, loaded: Pointer) -> None:
        for i in unrolled(rows * columns):
            for lane in unrolled(lanes):
                word, half = loaded[i * words + lane // per_word], lane % per_word
                # The compiler would undo a plain shift, and widen a value again at each use.
                word = paired(cast(_WORD, 0), word, half) if is_bfloat else word >> 16 * half
                values[i * lanes + lane] = from_words(widened, cast(_INDEX, word), int32(0))

    return fetch, widen


def _filter_loader(dtype: np.dtype, config: DepthwiseConfig) -> Callable[..., None]:
    """A device function that loads a thread's filters, from their turned copy or as they lie."""
    lanes, words = config.lanes, config.words
    taps, taps_across = config.down.taps, config.across.taps
    _, widen = _row_movers(dtype, lanes, taps, taps_across)
    word_count = taps * taps_across * words

    def turned(filters: Pointer, weights: Pointer, args: DepthwiseArguments) -> None:
        loaded = registers(_WORD, word_count)
        for tap in unrolled(taps * taps_across):
            load_words(loaded + tap * words, weights, int32(tap * args.filter_s), lanes, 0)
        widen(filters, loaded)

    def scattered(filters: Pointer, weights: Pointer, args: DepthwiseArguments) -> None:
        for lane in unrolled(lanes):
            own = pinned(weights + int32(lane * args.filter_channel))
            for tap in unrolled(taps * taps_across):
                offset = tap // taps_across * args.filter_r + tap % taps_across * args.filter_s
                filters[tap * lanes + lane] = own[int32(offset)]

    return device_function(turned if config.has_turned_filters else scattered)


@cache
def _multiplier(config: DepthwiseConfig, number: int = 0) -> Callable[..., None]:
    """A device function for a step's products with the slots from `number` on.

    It takes the first `count` outputs of those whose bits are set. As a loop over the slots, it
    would be too long for the compiler to unroll.
    """
    is_gradient, lanes, (taps, stride, spread, _, _), across, _, _ = config
    taps_across, stride_across, spread_across, columns, phase = across
    advance, pixels = config.down.advance, across.pixels
    first_tap, is_last = (config.down.lag - number) * stride, number + 1 == config.down.slots
    multiply_rest = _nothing if is_last else _multiplier(config, number + 1)

    @device_function
    def multiply(filters: Pointer, slots: Pointer, values: Pointer, bits: int, count: int) -> None:
        if bits & 1 << number:
            for product in unrolled(advance * columns * taps_across):
                i, s = product // (columns * taps_across), product % taps_across
                v, r = product // taps_across % columns, first_tap + i * spread
                position = phase + v * stride_across + s
                if (r >= 0) & (r < taps) & (position % spread_across == 0) & (v < count):
                    pixel = values + (i * pixels + position // spread_across) * lanes
                    tap = filters + (r * taps_across + s) * lanes
                    output = slots + (number * columns + v) * lanes
                    for lane in unrolled(lanes):
                        if is_gradient:
                            tap[lane] += pixel[lane] * output[lane]
                        else:
                            output[lane] += pixel[lane] * tap[lane]
        multiply_rest(filters, slots, values, bits, count)

    return multiply


@device_function
def _nothing(filters: Pointer, slots: Pointer, values: Pointer, bits: int, count: int) -> None:
    """Follows the last slot."""


def depthwise(
    dtype: np.dtype, activation: str | None, config: DepthwiseConfig, converts_pairs: bool
) -> Callable[..., None]:
    """The kernel of the forward pass and of the input's gradient. Its slots hold sums."""
    _, lanes, down, across, _, words = config
    taps, rows, advance, lag, slots = down.taps, down.outputs, down.advance, down.lag, down.slots
    taps_across, columns, pixels = across.taps, across.outputs, advance * across.pixels
    filter_size, slot_size = taps * taps_across * lanes, columns * lanes
    sum_count, value_count, word_count = slots * slot_size, pixels * lanes, pixels * words
    locate, multiply, activate = _locator(config), _multiplier(config), activator(dtype, activation)
    fetch, widen = _row_movers(dtype, lanes, advance, across.pixels)
    store_lanes = store_sums if converts_pairs else store
    load_filters = _filter_loader(dtype, config)

    @device_function
    def shift(sums: Pointer) -> None:
        for i in unrolled(sum_count):
            sums[i] = 0
            if i + rows * slot_size < sum_count:
                sums[i] = sums[i + rows * slot_size]

    @device_function
    def finish(
        target: Pointer, step: int, slot: Pointer, count: int, shifts: Pointer, scales: Any
    ) -> None:
        results, olds = registers(_REAL, slot_size), registers(_REAL, lanes)
        for i in unrolled(slot_size):
            results[i] = scales[0] * slot[i] + shifts[i % lanes]
        if scales[1] != 0:
            for v in unrolled(columns):
                if v < count:
                    load(olds, target + int32(v * step), lanes)
                    for lane in unrolled(lanes):
                        results[v * lanes + lane] += scales[1] * olds[lane]
        for i in unrolled(slot_size):
            results[i] = activate(results[i])
        for v in unrolled(columns):
            if v < count:
                store_lanes(target + int32(v * step), results + v * lanes, lanes)

    def kernel(
        image: Pointer,
        weights: Pointer,
        out: Pointer,
        bias: Pointer,
        factors: Factors,
        args: DepthwiseArguments,
    ) -> None:
        me = int32(group(0) * THREADS + thread())
        place = quotient(me, args.vectors)
        if place >= args.places:
            return
        channel = int32((me - place * args.vectors) * lanes)
        n, (first, end, column), (row, bottom, left), outside = locate(place, args)
        image = pinned(image + int32(n * args.image_n + left * args.image_column + channel))
        out = pinned(out + int32(n * args.grid_n + column * args.grid_column + channel))
        steps, limits = (args.image_row, args.image_column), (int32(0), bottom)
        loaded, values = registers(_WORD, word_count), registers(_REAL, value_count)
        filters, sums = registers(_REAL, filter_size), registers(_REAL, sum_count)
        shifts, count = registers(_REAL, lanes), pinned(args.columns - column)
        wait_for_previous()
        share_spare_units()
        fetch(loaded, image, steps, row, limits, outside)
        load_filters(filters, weights + int32(channel * args.filter_channel), args)
        for lane in unrolled(lanes):
            shifts[lane] = bias[int32((channel + lane) * args.bias_channel)]
        for i in unrolled(sum_count):
            sums[i] = 0
        scales, oldest, first = alpha_and_beta(factors), int32(first - lag), int32(max(first, 0))
        while oldest < end:
            has_pixels = (row + advance > 0) & (row < bottom)
            row = int32(row + advance)
            widen(values, loaded)
            fetch(loaded, image, steps, row, limits, outside)
            # Before a product, the shift takes no instructions.
            if has_pixels:
                shift(sums)
                multiply(filters, sums, values, int32(-1), int32(columns))
            else:
                shift(sums)
            for slot in unrolled(rows):
                u = int32(oldest + slot)
                if (u >= first) & (u < end):
                    target = pinned(out + int32(u * args.grid_row))
                    finish(target, args.grid_column, sums + slot * slot_size, count, shifts, scales)
            oldest = int32(oldest + rows)

    return kernel


def filter_gradient(dtype: np.dtype, config: DepthwiseConfig) -> Callable[..., None]:
    """The kernel in which a group gives a part of each sum. Its slots hold upstream gradients."""
    _, lanes, down, across, is_ragged, words = config
    taps, rows, advance, lag, slots = down.taps, down.outputs, down.advance, down.lag, down.slots
    taps_across, columns, pixels = across.taps, across.outputs, advance * across.pixels
    row_size, slot_size = taps_across * lanes, columns * lanes
    sum_count, value_count, word_count = taps * row_size, pixels * lanes, pixels * words
    slot_count, kept = slots * slot_size, (slots - rows) * slot_size
    upstream_count = rows * columns * words
    locate, multiply, exchange_size = _locator(config), _multiplier(config), row_size * THREADS
    fetch, widen = _row_movers(dtype, lanes, advance, across.pixels)
    fetch_upstream, widen_upstream = _row_movers(dtype, lanes, rows, columns)

    @device_function
    def add_places(
        parts: Pointer, sums: Pointer, exchange: Pointer, is_there: bool, args: DepthwiseArguments
    ) -> None:
        """A group's threads with the same channels take turns at adding up their sums."""
        places = quotient(int32(THREADS), args.slab)
        mine = quotient(thread(), args.slab)
        for r in unrolled(taps):
            for i in unrolled(row_size):
                exchange[i * THREADS + thread()] = sums[r * row_size + i]
            barrier()
            item = mine if is_there else int32(row_size)
            while item < row_size:
                at = int32(item * THREADS + thread() - mine * args.slab)
                total, stop = exchange[at], int32(at + (places - 1) * args.slab)
                while at < stop:
                    at = int32(at + args.slab)
                    total += exchange[at]
                s = quotient(item, int32(lanes))
                parts[int32(r * args.filter_r + s * (args.filter_s - lanes) + item)] = total
                item = int32(item + places)
            barrier()

    def kernel(
        image: Pointer,
        upstream: Pointer,
        parts: Pointer,
        bias: Pointer,
        factors: Factors,
        args: DepthwiseArguments,
    ) -> None:
        slabs = quotient(int32(args.vectors + args.slab - 1), args.slab)
        part, places = quotient(group(0), slabs), quotient(int32(THREADS), args.slab)
        mine = quotient(thread(), args.slab)
        vector = int32((group(0) - part * slabs - mine) * args.slab + thread())
        place, is_there = int32(part * places + mine), (mine < places) & (vector < args.vectors)
        channel = int32(vector * lanes)
        n, (first, end, column), (row, bottom, left), outside = locate(place, args)
        image = pinned(image + int32(n * args.image_n + left * args.image_column + channel))
        upstream = pinned(upstream + int32(n * args.grid_n + column * args.grid_column + channel))
        steps, limits = (args.image_row, args.image_column), (int32(0), bottom)
        grid_steps, stretch = (args.grid_row, args.grid_column), (first, end)
        count = pinned(min(args.columns - column, columns)) if is_ragged else int32(columns)
        lacking = int32(-1 << count)
        loaded, values = registers(_WORD, word_count), registers(_REAL, value_count)
        coming, held = registers(_WORD, upstream_count), registers(_REAL, slot_count)
        sums, oldest = registers(_REAL, sum_count), int32(first - lag)
        for i in unrolled(sum_count):
            sums[i] = 0
        for i in unrolled(slot_count):
            held[i] = 0
        wait_for_previous()
        if is_there & (place < args.places):
            fetch(loaded, image, steps, row, limits, outside)
            fetch_upstream(coming, upstream, grid_steps, first, stretch, lacking)
            while (oldest < end) & (row < bottom):
                row = int32(row + advance)
                for i in unrolled(kept):
                    held[i] = held[i + rows * slot_size]
                widen(values, loaded)
                widen_upstream(held + kept, coming)
                fetch(loaded, image, steps, row, limits, outside)
                fetch_upstream(
                    coming, upstream, grid_steps, int32(oldest + slots), stretch, lacking
                )
                if row > 0:
                    low, high = int32(max(first - oldest, 0)), int32(min(end - oldest, slots))
                    multiply(sums, held, values, pinned((1 << high) - (1 << low)), count)
                oldest = int32(oldest + rows)
        share_spare_units()
        parts += part * taps * args.filter_r + channel
        add_places(parts, sums, shared(_REAL, exchange_size), is_there, args)

    return kernel
