"""The tests for overlap, against a list of every byte."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualk
from dualk.arrays import overlap
from dualk.arrays.array import Array
from dualk.arrays.overlap import Footprint

MEMORY = dualk.empty(4096, np.uint8, device="numpy")
EITHER_METHOD = pytest.mark.parametrize("runs_for_a_pair", [0, 10**6], ids=["pairs", "runs"])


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


@EITHER_METHOD
@settings(max_examples=200)
@given(items(), items())
def test_overlaps(runs_for_a_pair, first, second):
    expected = not set(bytes_of(first)).isdisjoint(bytes_of(second))
    with mock.patch.object(overlap, "_RUNS_FOR_A_PAIR", runs_for_a_pair):
        assert overlap.overlaps(operand(first), operand(second)) == expected


@EITHER_METHOD
@settings(max_examples=200)
@given(items())
def test_overlaps_itself(runs_for_a_pair, arrays):
    footprint = Footprint.of(operand(arrays))
    with mock.patch.object(overlap, "_RUNS_FOR_A_PAIR", runs_for_a_pair):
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
    twins = [[same_view(each, other) for other in first].index(True) for each in first]
    assert overlap.first_duplicates(Footprint.of(operand(first))).tolist() == twins


def test_huge_interleaved_views_are_settled_without_listing_their_runs():
    even, odd = (MEMORY.restrided((2**20, 2**20), (2**22, 2), offset) for offset in (0, 1))
    assert not overlap.overlaps(even, odd)
    assert overlap.overlaps(even, odd.restrided(odd.shape, odd.strides, 1))
    assert not overlap.overlaps_itself(Footprint.of(dualk.Ragged.from_views([even, odd])))
