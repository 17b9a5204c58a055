"""The random choices of one case, and the arrays that it makes of them."""

import math
import random

import numpy as np

from dualk.arrays import dtypes
from dualk.testing.sampler import Sampler
from tests.helpers.suites import SUITES

FAMILY = 1000
"""Cases in a row that agree on all that kernels are compiled for, and so share their kernels."""
SUBJECTS = [*SUITES, "recording"]
"""Families take turns at these."""

_BUDGETS = {40: 25, 600: 40, 6_000: 25, 60_000: 9.5, 1_500_000: 0.5}
"""Roughly the most elements in an operand, and the percentage of cases."""


def subject_of(family):
    return SUBJECTS[family % len(SUBJECTS)]


class Draw:
    """All of it follows from the case's number, whatever the device."""

    def __init__(self, number):
        self.family = number // FAMILY
        self.subject = subject_of(self.family)
        self.is_plain = self.family < len(SUBJECTS)
        """Each subject's first family keeps to the kernels that the samples compile."""
        self.sampler = Sampler(np.float32, number)
        self._random = random.Random(number)
        self._regions = []
        self._views = []
        self._written = set()
        self.avoided = set()
        """The variants that this case is not for."""
        self.may_be_on_host = True
        self.exact = self.subject == "recording"
        """Whether values are small whole numbers, and calls should keep them whole."""
        self.budget = 300 if self.exact else self.weighted(_BUDGETS)
        self.special = not self.exact and self.chance(0.15)
        """Whether operands may hold NaN, infinities and zeros of both signs."""
        self._whole = self.exact or self.chance(0.25)
        self._aligned = self.chance(0.25)
        """Whether all is in whole vectors, as kernels' fastest paths need."""
        self._sharing = 0.6 if self.exact else self.pick(0, 0, 0.5)
        """The chance that an array lies where an earlier one does."""

    def chance(self, probability):
        return self._random.random() < probability

    def between(self, low, high):
        return self._random.randint(low, high)

    def pick(self, *options):
        return self._random.choice(options)

    def weighted(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items):
        return self._random.sample(list(items), len(items))

    def compiled(self, name, *options):
        """A choice that kernels are compiled for, which the whole family makes alike."""
        if self.is_plain:
            return options[0]
        return random.Random(f"{self.family} {name}").choice(options)

    def length(self, most):
        """Of any magnitude, often near a power of two, and now and then 0."""
        if self.chance(0.01):
            return 0
        length = int((max(most, 1) + 1) ** math.sqrt(self._random.random()))
        if self.chance(0.3):
            length = max(2 ** int(math.log2(length)) + self.between(-1, 1), 1)
        return -(-length // 8) * 8 if self._aligned and length > 2 else length

    def shape(self, rank, budget=None):
        lengths, room = [], self.budget if budget is None else budget
        for left in range(rank, 0, -1):
            lengths.append(self.length(room ** (1 / left ** self.pick(0, 1))))
            room /= max(lengths[-1], 1)
        return tuple(self.shuffled(lengths))

    def broadcastable(self, shape, least_rank=0):
        """A shape that broadcasts to `shape`, which it mostly is."""
        if self.chance(0.7):
            return shape
        kept = shape[self.between(0, len(shape) - least_rank) :]
        return tuple(1 if self.chance(0.3) else length for length in kept)

    def coefficient(self, dtype, count=None, usual=1):
        """On the host or the device: a scalar or, given their `count`, one for each output."""
        values = (0, 1, -1, 2) if self.exact else (0, 1, -0.5, 0.3)
        if self.chance(0.4):
            return usual
        if self.chance(0.6):
            return self.pick(*values)
        if count and self.chance(0.5):
            return [self.pick(*values) for _ in range(count)]
        # An infinite one would show the sign of a sum near zero, which rounding may change.
        kind = "any" if self._whole else "finite"
        return self.input((count,) if count and self.chance(0.7) else (), dtype, values=kind)

    def next_call(self):
        """The arrays that follow may be written even where the last call's outputs lie."""
        self._written.clear()

    def input(self, shape, dtype, *, values="any", order=None):
        """A read-only view. Its `values` are "any", "finite", "extreme", or "near one".

        Only "extreme" ones reach the ends of the dtype's range. `order` is the likely one of axes.
        """
        array = self._again(shape, dtype, values)
        if array is None:
            stored = tuple(min(n, 1) if self.chance(0.04) else n for n in shape)
            array = np.broadcast_to(self._view(stored, dtype, values, order, False), shape)
        array = array[...]
        array.flags.writeable = False
        return array

    def output(self, shape, dtype, *, values=None, order=None):
        """A view that is clear of the call's other outputs. Without `values`, it holds poison."""
        array = self._again(shape, dtype, values, to_write=True)
        return self._view(shape, dtype, values, order, True) if array is None else array

    def earlier_shape(self):
        """That of an array which may be used again, or None."""
        if self._views and self.chance(self._sharing):
            return self.pick(*self._views)[1].shape
        return None

    def _again(self, shape, dtype, values, to_write=False):
        """An earlier array: as it was, or reversed or transposed."""
        if not self.chance(self._sharing / 2):
            return None
        fitting = [
            (index, view)
            for index, view in self._views
            if (view.shape, view.dtype) == (shape, dtype)
            and self._may_share(index, dtype, values, to_write)
        ]
        if not fitting:
            return None
        index, view = self.pick(*fitting)
        if to_write:
            self._written.add(index)
        if shape and self.chance(0.2):
            return view.T if shape == shape[::-1] else view[::-1]
        return view

    def _may_share(self, index, dtype, values, to_write):
        region, held = self._regions[index]
        if to_write and index in self._written:
            return False
        # What is never read may lie over anything.
        return (values is None and not self.exact) or (
            region.dtype == dtype and (self.exact or held == values)
        )

    def _view(self, shape, dtype, values, order, to_write):
        steps, span = self._steps(shape, order)
        index, start = self._room(span, dtype, values, to_write)
        if to_write:
            self._written.add(index)
        first = sum((1 - n) * step for n, step in zip(shape, steps, strict=True) if n and step < 0)
        strides = [step * dtype.itemsize for step in steps]
        memory = self._regions[index][0].view(np.uint8)
        view = np.ndarray(shape, dtype, memory, (start + first) * dtype.itemsize, strides)
        if not self._sharing and values is not None:
            # The gaps keep their poison, which shows in the result if a kernel reads one.
            view[...] = self._values(view.size, dtype, values).reshape(shape)
        self._views.append((index, view))
        return view

    def _steps(self, shape, order):
        """Strides in elements that keep a view clear of itself, and how many elements it spans."""
        if order is None or self.chance(0.15):
            order = self.shuffled(range(len(shape))) if self.chance(0.4) else range(len(shape))
        roughness = self.pick(0, 0, 0.2, 0.5) * min(2 / max(len(shape), 1), 1)
        steps, span = [0] * len(shape), 1
        for axis in reversed(order):
            if self.chance(roughness):
                gap = 8 * (span > 1) if self._aligned else self.pick(1, 2, 3, span)
                span += gap
            steps[axis] = -span if self.chance(roughness / 2) else span
            span *= max(shape[axis], 1)
        return steps, span

    def _room(self, span, dtype, values, to_write):
        """A region for `span` elements, and the element at which they start in it."""
        if self.chance(self._sharing):
            roomy = [
                (index, spare)
                for index, (region, _) in enumerate(self._regions)
                if (spare := region.nbytes // dtype.itemsize - span) >= 0
                and self._may_share(index, dtype, values, to_write)
            ]
            if roomy:
                index, spare = self.pick(*roomy)
                return index, self.between(0, self.pick(spare, min(spare, 3)))
        if len(self.sampler.arenas) < 3 and self.chance(0.15):
            self.sampler.new_buffer()
        start = 0 if self._aligned else self.pick(0, self.between(0, 16))
        region = self.sampler.poisoned(start + span * (2 if self._sharing else 1), dtype=dtype)
        if self.exact or (self._sharing and values is not None):
            region[...] = self._values(region.size, dtype, values)
        self._regions.append((region, values))
        return len(self._regions) - 1, start

    def _values(self, count, dtype, values):
        rng = self.sampler.rng
        if dtype.kind == "b":
            return rng.random(count) < self.pick(0.5, 0.002, 0.998)
        if dtype not in dtypes.FLOATS:
            if self._whole:
                return rng.integers(-2, 3, count).astype(dtype)
            return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        if values == "extreme" and self.special:
            return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        numbers = rng.integers(-2, 3, count) * 1.0 if self._whole else rng.standard_normal(count)
        if values == "near one":
            # A value that is broadcast is a factor many times, and the product must not underflow.
            numbers = np.copysign(1 + numbers / (4 * max(count, self.budget) + 16), numbers)
        if self.special and values != "finite" and count:
            for _ in range(self.between(0, 3)):
                numbers[self.between(0, count - 1)] = self.pick(np.nan, np.inf, -np.inf, -0.0, 0.0)
        return numbers.astype(dtype)
