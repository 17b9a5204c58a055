"""Runs a call on a device with every byte watched, and compares it with the reference."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np

import dualk
from dualk import dispatch, ops, specs
from dualk.arrays import dtypes
from dualk.arrays.array import Array
from dualk.arrays.layout import VECTOR_BYTES, view_of_address
from dualk.dispatch.checking import flatten, wrong_elements
from dualk.runtime.host import on_host
from dualk.runtime.memory import ALIGNMENT, Block, DevicePointer
from dualk.testing.sampler import POISON, Sampler
from tests.helpers.suites import SUITES

GUARD = ALIGNMENT
_LARGEST_SPARE = 32 << 10
_spares = defaultdict(list)
"""Buffers by device and size. A GPU takes longer to allocate one than to run a small call."""
_never_freed = []


def no_fence(place, nbytes):
    """Most devices cannot be told that kernels must keep out of some bytes."""
    return nullcontext()


@contextmanager
def _pool_that_takes(device, take):
    dispatch.forget_plans()
    try:
        with mock.patch.multiple(device.pool, take=take, take_for_one_call=take):
            yield
    finally:
        # The device would keep this block for good.
        vars(device).pop("vacancy", None)
        dispatch.forget_plans()
        device.synchronize()


@contextmanager
def guarded_pool(device, fence=no_fence):
    """Each block is a poisoned buffer of its own, whose margins must stay as they were."""
    blocks, fences = [], ExitStack()

    def take(nbytes):
        size = -(-nbytes // GUARD) * GUARD + 2 * GUARD
        buffer = spares.pop() if (spares := _spares[device, size]) else device.allocate(size)
        start = DevicePointer(buffer, buffer.address)
        device.upload(start, np.full(size, POISON, np.uint8))
        blocks.append(Block(start.moved(GUARD), nbytes))
        for first, count in gaps([(GUARD, GUARD + nbytes)], size):
            fences.enter_context(fence(start.moved(first), count))
        return blocks[-1]

    try:
        with _pool_that_takes(device, take), fences:
            yield
        for block in blocks:
            content = np.empty(block.nbytes + 2 * GUARD, np.uint8)
            device.download(block.pointer.moved(-GUARD), content)
            margins = np.append(content[:GUARD], content[-GUARD:])
            assert (margins == POISON).all(), "a kernel wrote beside a buffer"
    finally:
        for buffer in (block.pointer.buffer for block in blocks):
            if buffer.nbytes <= _LARGEST_SPARE:
                _spares[device, buffer.nbytes].append(buffer)
            else:
                device.free(buffer)


def exact_pool(device):
    """Each block is an untouched buffer of its very size, as a checker of memory needs.

    None is freed, or Oclgrind would mistake a new one for the one whose place it takes.
    """

    def take(nbytes):
        _never_freed.append(buffer := device.allocate(max(nbytes, 1)))
        return Block(DevicePointer(buffer, buffer.address), nbytes)

    return _pool_that_takes(device, take)


def gaps(spans, nbytes):
    """The start and length of each stretch that shares no aligned vector with any of the spans."""
    covered = 0
    for low, high in [*sorted(spans), (nbytes, nbytes)]:
        if (end := low - low % VECTOR_BYTES) > covered:
            yield covered, end - covered
        covered = max(covered, high + -high % VECTOR_BYTES)


def map_leaves(function, value):
    """Arguments, with `function` applied to all that is no dict, list or tuple."""
    if isinstance(value, dict):
        return {name: map_leaves(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([map_leaves(function, item) for item in value])
    return function(value)


def trimmed(sampler, arguments):
    """A stand-in for the sampler, whose arenas are its arrays with no margins but their phases."""
    whole = Mirror(sampler, "numpy")
    whole.of(arguments)
    arenas = []
    for arena, spans in zip(sampler.arenas, whole.spans, strict=True):
        merged = []
        for low, high in sorted(spans):
            if not merged or low - low % VECTOR_BYTES >= merged[-1][1]:
                merged.append([low - low % VECTOR_BYTES, low + 1])
            merged[-1][1] = max(merged[-1][1], high)
        arenas += [arena[low:high] for low, high in merged]
    return SimpleNamespace(arenas=arenas)


class Mirror:
    """A sampler's arenas on a device, where its arrays keep their strides, phases and overlap."""

    def __init__(self, sampler, device):
        self.originals = sampler.arenas
        self.arenas = [dualk.asarray(arena, device=device) for arena in self.originals]
        self.spans = [[] for _ in self.arenas]
        self._starts = [arena.ctypes.data for arena in self.originals]

    def locate(self, value):
        """The arena and byte at which a host array starts, if it is in one."""
        if isinstance(value, np.ndarray):
            address = value.ctypes.data
            for index, start in enumerate(self._starts):
                if 0 <= address - start < self.originals[index].nbytes:
                    return index, address - start
        return None

    def of(self, arguments):
        return map_leaves(self._mirrored, arguments)

    def _mirrored(self, value):
        if (location := self.locate(value)) is None:
            return value
        arena = self.arenas[location[0]]
        place = arena.pointer.moved(location[1])
        array = Array(arena.device, arena.block, place, value.shape, value.strides, value.dtype)
        low, high = (bound - arena.pointer.address for bound in array.bounds)
        self.spans[location[0]].append((low, high))
        return array

    @contextmanager
    def fenced(self, fence):
        """Keep kernels out of all that lies between the arrays that were asked for."""
        with ExitStack() as fences:
            for arena, spans in zip(self.arenas, self.spans, strict=True):
                for first, count in gaps(spans, arena.nbytes):
                    fences.enter_context(fence(arena.pointer.moved(first), count))
            yield

    def read(self, outputs):
        """The outputs' values, and the arenas' contents with the outputs' bytes set to zero."""
        contents = [arena.numpy() for arena in self.arenas]
        views = [self._within(contents, output) for output in outputs]
        values = [np.array(view) for view in views]
        for view in views:
            view[...] = 0
        return values, contents

    def _within(self, contents, output):
        """An output as a view of the contents; or as a copy, if the call allocated it."""
        address = output.pointer.address if isinstance(output, Array) else output.ctypes.data
        for arena, content in zip(self.arenas, contents, strict=True):
            if output.size and 0 <= (offset := address - arena.pointer.address) < arena.nbytes:
                return np.ndarray(output.shape, output.dtype, content, offset, output.strides)
        return np.array(output)

    def restore(self):
        for arena, original in zip(self.arenas, self.originals, strict=True):
            arena.device.upload(arena.pointer, original)

    def assert_unchanged(self):
        for arena, original in zip(self.arenas, self.originals, strict=True):
            assert np.array_equal(arena.numpy(), original), "an operand was written"


class HostMirror(Mirror):
    """The arenas as NumPy's own memory, for calls that take and give ndarrays."""

    def __init__(self, sampler):
        super().__init__(sampler, "numpy")

    def _mirrored(self, value):
        if (array := super()._mirrored(value)) is value:
            return value
        view = view_of_address(array.pointer.address, array.shape, array.strides, array.dtype)
        if not value.flags.writeable:
            view.flags.writeable = False
        return view


def assert_close(actual, expected, allowed=None):
    """Within `allowed`, with NaN and infinities in the same places. None: the same bits."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wrong = wrong_elements(actual, expected, allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong, first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][:4]} should be {expected[wrong][:4]}"
    )


def with_one_nan(values):
    """Arithmetic on a NaN gives a NaN, and each device has its own idea of which."""
    if values.dtype in dtypes.FLOATS:
        values[values != values] = np.nan
    return values


class Reference:
    """A call on the numpy device, ready to run on what its operands hold at the time."""

    def __init__(self, op, operands):
        self._spec = specs.get(op)
        self._stage, self._call = dispatch.prepare_call(op, **operands, device="numpy")
        self._views = on_host(self._call.arguments)
        self.outputs = flatten(self._call.result)
        self.has_work = self._call.problem is not None

    def allowed_errors(self):
        """For each output; None for one that must have the same bits."""
        if self._spec.tolerance is None:
            return [None] * len(self.outputs)
        self._stage.take_snapshots()
        with np.errstate(all="ignore"):
            return self._spec.tolerance(**self._views)

    def run(self):
        if self.has_work:
            self._stage.take_snapshots()
            with np.errstate(all="ignore"):
                self._spec.reference(**self._views)


class Trial:
    """A call on a sampler's arrays, with what it must give and what it must leave alone."""

    def __init__(self, op, sampler, arguments, *, any_nan=False):
        self.op, self.sampler, self.arguments = op, sampler, arguments
        self._tidy = with_one_nan if any_nan else np.asarray
        truth, before = Mirror(sampler, "numpy"), Mirror(sampler, "numpy")

        def operand(value):
            # Read-only arrays come from a copy, so this does not rest on dualk's finding overlap.
            is_input = isinstance(value, np.ndarray) and not value.flags.writeable
            return (before if is_input else truth).of(value)

        reference = Reference(op, map_leaves(operand, arguments))
        self.has_work, self._allowed = reference.has_work, reference.allowed_errors()
        reference.run()
        expected, self._untouched = truth.read(reference.outputs)
        self._expected = list(map(self._tidy, expected))

    def variants(self, device):
        with guarded_pool(device):
            operands = Mirror(self.sampler, device).of(self.arguments)
            return ops.variants(self.op, **operands, device=device)

    def run(self, mirror, device, variant, *, fence=no_fence, times=1):
        """The call gives the reference's outputs, writes nothing else, and repeats its bits."""
        operands = mirror.of(self.arguments)

        def outcome():
            with mirror.fenced(fence):
                result = getattr(ops, self.op)(**operands, device=device, variant=variant)
            return mirror.read(flatten(result))

        try:
            values, contents = outcome()
            bits = [each.tobytes() for each in values]
            self._compare(values, contents)
            for count in range(2, times + 1):
                mirror.restore()
                again, _ = outcome()
                assert [each.tobytes() for each in again] == bits, f"run {count} has other bits"
        except Exception as error:
            error.add_note(f"variant {variant} on {device}")
            raise

    def _compare(self, values, contents):
        for got, wanted, allowed in zip(values, self._expected, self._allowed, strict=True):
            assert_close(self._tidy(got), wanted, allowed)
        for got, wanted in zip(contents, self._untouched, strict=True):
            assert np.array_equal(got, wanted), "a kernel wrote outside its outputs"


def check(op, make_arguments, dtype, device, seed=0, fence=no_fence):
    """Every variant that serves the call gives the reference's outputs, and writes nothing else.

    Returns the variants that had work to do.
    """
    sampler = Sampler(dtype, seed)
    trial = Trial(op, sampler, make_arguments(sampler))
    variants = trial.variants(device)
    assert variants
    for variant in variants:
        with guarded_pool(device, fence):
            trial.run(Mirror(sampler, device), device, variant, fence=fence)
    return variants if trial.has_work else []


def every_sample():
    for op in SUITES:
        for sample in SUITES[op].samples:
            for dtype in sample.dtypes or SUITES[op].dtypes:
                yield op, sample, np.dtype(dtype)


def case_id(op, sample, dtype=""):
    return f"{op}-{sample.name.replace(' ', '_')}-{dtype}".rstrip("-")
