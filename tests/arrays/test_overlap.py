"""The tests for overlap, against a list of every byte."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualk
from dualk import ops
from dualk.arrays import overlap
from dualk.arrays.array import Array
from dualk.arrays.combs import Combs
from dualk.arrays.overlap import Footprint
from tests.helpers.memory import traced_memory

MEMORY = dualk.empty(4096, np.uint8, device="numpy")
METHODS = {
    "pairs": {"_RUNS_FOR_A_PAIR": 0},
    "sorting": {"_RUNS_FOR_A_PAIR": 10**6},
    "map": {"_RUNS_FOR_A_PAIR": 10**6, "_RUNS_FOR_A_COMB": -(10**7), "_CELLS_FOR_A_RUN": 10**6},
}
EVERY_METHOD = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


@st.composite
def items(draw, most=3):
    """Arrays of one dtype with any strides at all, close enough to meet often."""
    dtype = np.dtype(draw(st.sampled_from(["u1", "u2", "u4"])))
    lengths = st.sampled_from([1, 2, 2, 3, 3, 4, 0])
    axes = st.lists(st.tuples(lengths, st.integers(-9, 9)), max_size=3)
    arrays = []
    for offset, drawn in draw(
        st.lists(st.tuples(st.integers(0, 24), axes), min_size=1, max_size=most)
    ):
        shape = tuple(length for length, _ in drawn)
        strides = tuple(stride * dtype.itemsize for _, stride in drawn)
        place = MEMORY.pointer.moved(2048 + offset * dtype.itemsize)
        arrays.append(Array(MEMORY.device, MEMORY.block, place, shape, strides, dtype))
    return arrays


def bytes_of(arrays):
    return [
        array.pointer.address + int(np.dot(position, array.strides)) + byte
        for array in arrays
        for position in np.ndindex(array.shape)
        for byte in range(array.dtype.itemsize)
    ]


def operand(arrays):
    return arrays[0] if len(arrays) == 1 else dualk.Ragged.from_views(arrays)


def repeats(arrays):
    listed = bytes_of(arrays)
    return len(set(listed)) < len(listed)


def same_view(first, second):
    alike = (first.shape, first.dtype, first.pointer) == (
        second.shape,
        second.dtype,
        second.pointer,
    )
    return alike and bytes_of([first]) == bytes_of([second])


@EVERY_METHOD
@settings(max_examples=200)
@given(items(), items())
def test_overlaps(method, first, second):
    expected = not set(bytes_of(first)).isdisjoint(bytes_of(second))
    with mock.patch.multiple(overlap, **method):
        assert overlap.overlaps(operand(first), operand(second)) == expected


@EVERY_METHOD
@settings(max_examples=200)
@given(items())
def test_overlaps_itself(method, arrays):
    footprint = Footprint.of(operand(arrays))
    with mock.patch.multiple(overlap, **method):
        assert overlap.overlaps_itself(footprint) == repeats(arrays)
        if repeats(arrays):
            first = next(last for last in range(len(arrays)) if repeats(arrays[: last + 1]))
            assert overlap.first_overlapping_item(footprint) == first


@settings(max_examples=100)
@given(items().map(lambda arrays: [each for each in arrays if each.size]).filter(bool), st.data())
def test_identical_items(arrays, data):
    some = st.lists(st.sampled_from(arrays), min_size=3, max_size=3)
    first, second = data.draw(some), data.draw(some)
    same = list(map(same_view, first, second))
    assert overlap.identical(operand(first), operand(second)) == all(same)
    others = [each for each, is_same in zip(first, same, strict=True) if not is_same]
    assert overlap.overlaps_elsewhere(operand(first), operand(second)) == bool(
        set(bytes_of(others)) & set(bytes_of(second))
    )
    duplicates = [[same_view(each, other) for other in first].index(True) for each in first]
    assert overlap.first_duplicates(Footprint.of(operand(first))).tolist() == duplicates


def test_huge_interleaved_views_are_settled_without_listing_their_runs():
    even, odd = (MEMORY.unchecked_view((2**20, 2**20), (2**22, 2), offset) for offset in (0, 1))
    assert not overlap.overlaps(even, odd)
    assert overlap.overlaps(even, odd.unchecked_view(odd.shape, odd.strides, 1))
    assert not overlap.overlaps_itself(Footprint.of(dualk.Ragged.from_views([even, odd])))


def slanted_views(matrix):
    """Diagonals, anti-diagonals, columns and pieces of rows, in four parts of a wide matrix."""
    (height, width), flat = matrix.shape, matrix.reshape(-1)
    views = [matrix[row, 8 * height :] for row in range(height)]
    for first, slant in (0, 1), (4 * height, -1), (6 * height, 0):
        views += [flat[first + k :: width + slant][:height] for k in range(height)]
    return views


def test_many_slanted_views_are_told_apart_in_less_memory_than_they_span():
    matrix = dualk.empty((600, 5400), device="numpy")
    views = slanted_views(matrix)
    whole, even, odd = map(dualk.Ragged.from_views, (views, views[::2], views[1::2]))
    with traced_memory() as used:
        assert not overlap.overlaps_itself(Footprint.of(whole))
        assert not overlap.overlaps(even, odd)
    assert used.peak < 2 * matrix.nbytes
    stray = dualk.Ragged.from_views([*views[1::2], matrix[599, 599]])
    assert overlap.overlaps(even, stray)
    with pytest.raises(ValueError, match=r"x\[2400\] overlaps"):
        ops.reset([*views, matrix[599, 599]])


@pytest.mark.parametrize("seed", range(8))
def test_recorded_calls_on_slanted_views_wait_only_where_they_overlap(seed):
    def calls(matrix, strays):
        views = slanted_views(matrix)
        for place, row, column in strays:
            views.insert(place, matrix[row, column : column + 50])
        for number, view in enumerate([matrix, *views]):
            ops.reset(view, number)

    strays = np.random.default_rng(seed).integers(0, [160, 40, 300], (seed, 3))
    recorded, expected = (dualk.empty((40, 360), device="numpy") for _ in range(2))
    with dualk.record("numpy") as step:
        calls(recorded, strays)
    step()
    calls(expected, strays)
    np.testing.assert_array_equal(recorded.numpy(), expected.numpy())
    assert seed or step.launches == 2


def test_combs_meet_wherever_views_share_a_byte():
    rng = np.random.default_rng(0)
    apart = 0
    for _ in range(200):
        pitch = rng.integers(4, 12)
        shapes = rng.integers(1, [9, 3, 4], (8, 3))
        strides = rng.choice([pitch, pitch, pitch, -pitch, 2 * pitch, 0, 1, 3], (8, 3))
        strides[:, 2] = 1
        addresses = rng.integers(1000, 1100, 8)
        views = [
            {address + np.dot(index, steps) for index in np.ndindex(*shape)}
            for address, shape, steps in zip(addresses, shapes, strides, strict=True)
        ]
        listed = [set() for _ in views]
        combs = Combs.of(addresses, shapes, strides, np.ones(8, np.int64))
        for owner, start, end in zip(*combs.intervals(), strict=True):
            listed[owner] |= {*range(start, end)}
        for i, j in itertools.combinations(range(8), 2):
            assert listed[i] & listed[j] or not views[i] & views[j]
            interleaved = min(views[i]) < min(views[j]) < max(views[i])
            apart += interleaved and not listed[i] & listed[j]
    assert apart > 100


def test_many_columns_are_told_apart_and_a_stray_one_is_found():
    matrix = dualk.zeros((400, 200), device="numpy")
    columns = [*matrix.T]
    even, odd = (dualk.Ragged.from_views(columns[first::2]) for first in (0, 1))
    assert not overlap.overlaps(even, odd) and not overlap.overlaps_itself(Footprint.of(even))
    stray = dualk.Ragged.from_views([*columns[1::2], matrix[399, 6:8]])
    assert overlap.overlaps(even, stray) and overlap.overlaps_itself(Footprint.of(stray))
