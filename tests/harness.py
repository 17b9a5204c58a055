"""Runs a sample on a device with every byte watched, and compares it with the reference."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np

import dualk
from dualk import dispatch, ops, specs
from dualk.arrays.array import Array
from dualk.arrays.layout import VECTOR_BYTES
from dualk.host import on_host
from dualk.memory import ALIGNMENT, Block, Place
from dualk.specs.checking import flatten, wrong_elements
from dualk.specs.sampler import POISON, Sampler

GUARD = ALIGNMENT


def no_fence(place, nbytes):
    """Most devices cannot be told that kernels must keep out of some bytes."""
    return nullcontext()


@contextmanager
def guarded_pool(device, fence=no_fence):
    """Each block is a poisoned buffer of its own, whose margins must stay as they were."""
    blocks, fences = [], ExitStack()

    def take(nbytes):
        buffer = device.allocate(-(-nbytes // GUARD) * GUARD + 2 * GUARD)
        start = Place(buffer, buffer.address)
        device.upload(start, np.full(buffer.nbytes, POISON, np.uint8))
        blocks.append(Block(start.moved(GUARD), nbytes))
        for first, count in gaps([(GUARD, GUARD + nbytes)], buffer.nbytes):
            fences.enter_context(fence(start.moved(first), count))
        return blocks[-1]

    dispatch.forget_plans()
    try:
        with mock.patch.object(device.pool, "take", take), fences:
            yield
        for block in blocks:
            for margin_place in block.place.moved(-GUARD), block.place.moved(block.nbytes):
                margin = np.empty(GUARD, np.uint8)
                device.download(margin_place, margin)
                assert (margin == POISON).all(), "a kernel wrote beside a buffer"
    finally:
        dispatch.forget_plans()
        device.synchronize()
        for block in blocks:
            device.free(block.place.buffer)


def gaps(spans, nbytes):
    """The start and length of each stretch that shares no aligned vector with any of the spans."""
    covered = 0
    for low, high in [*sorted(spans), (nbytes, nbytes)]:
        if (end := low - low % VECTOR_BYTES) > covered:
            yield covered, end - covered
        covered = max(covered, high + -high % VECTOR_BYTES)


class Mirror:
    """A sampler's arenas on a device, where its arrays keep their strides, phases and overlap."""

    def __init__(self, sampler, device):
        self.originals = sampler.arenas
        self.arenas = [dualk.asarray(arena, device=device) for arena in self.originals]
        self.spans = [[] for _ in self.arenas]

    def locate(self, value):
        """The arena and byte at which a host array starts, if it is in one."""
        if isinstance(value, np.ndarray):
            for index, arena in enumerate(self.originals):
                if 0 <= (offset := value.ctypes.data - arena.ctypes.data) < arena.nbytes:
                    return index, offset
        return None

    def of(self, value):
        if isinstance(value, dict):
            return {name: self.of(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)([self.of(item) for item in value])
        if (location := self.locate(value)) is None:
            return value
        arena = self.arenas[location[0]]
        place = arena.place.moved(location[1])
        array = Array(arena.device, arena.block, place, value.shape, value.strides, value.dtype)
        low, high = (bound - arena.place.address for bound in array.bounds)
        self.spans[location[0]].append((low, high))
        return array

    @contextmanager
    def fenced(self, fence):
        """Keep kernels out of all that lies between the arrays that were asked for."""
        with ExitStack() as fences:
            for arena, spans in zip(self.arenas, self.spans, strict=True):
                for first, count in gaps(spans, arena.nbytes):
                    fences.enter_context(fence(arena.place.moved(first), count))
            yield

    def bytes_outside(self, outputs):
        """The arenas' contents, with the bytes of the outputs set to zero."""
        contents = [arena.numpy() for arena in self.arenas]
        for output in outputs:
            for arena, content in zip(self.arenas, contents, strict=True):
                if output.block is arena.block and output.size:
                    offset = output.place.address - arena.place.address
                    np.ndarray(output.shape, output.dtype, content, offset, output.strides)[...] = 0
        return contents

    def assert_unchanged(self):
        for content, original in zip(self.bytes_outside([]), self.originals, strict=True):
            np.testing.assert_array_equal(content, original)


def assert_close(actual, expected, allowed=None):
    """Within `allowed`, with NaN and infinities in the same places. None: the same bits."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wrong = wrong_elements(actual, expected, allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong, first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][:4]} should be {expected[wrong][:4]}"
    )


def check(op, make_arguments, dtype, device, seed=0, fence=no_fence):
    """Every variant that serves the call gives the reference's outputs, and writes nothing else.

    Returns the variants that had work to do.
    """
    spec, function = specs.get(op), getattr(ops, op)
    sampler = Sampler(dtype, seed)
    arguments = make_arguments(sampler)
    truth = Mirror(sampler, "numpy")
    allowed = None
    stage, call = dispatch.prepare_call(op, **truth.of(arguments), device="numpy")
    if spec.tolerance:
        stage.take_snapshots()
        with np.errstate(all="ignore"):
            allowed = spec.tolerance(**on_host(call.arguments))
    expected = flatten(function(**truth.of(arguments), device="numpy"))
    untouched = truth.bytes_outside(expected)
    with guarded_pool(device):
        variants = ops.variants(op, **Mirror(sampler, device).of(arguments), device=device)
    assert variants
    for variant in variants:
        try:
            with guarded_pool(device, fence):
                mirror = Mirror(sampler, device)
                operands = mirror.of(arguments)
                with mirror.fenced(fence):
                    actual = flatten(function(**operands, device=device, variant=variant))
                assert len(actual) == len(expected)
                for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
                    assert_close(got.numpy(), wanted.numpy(), allowed and allowed[index])
                for got, wanted in zip(mirror.bytes_outside(actual), untouched, strict=True):
                    assert np.array_equal(got, wanted), "a kernel wrote outside its outputs"
        except Exception as error:
            error.add_note(f"variant {variant} on {device}")
            raise
    return [] if call.problem is None else variants


def every_sample():
    for op in specs.names():
        for sample in specs.get(op).samples:
            for dtype in sample.dtypes or specs.get(op).dtypes:
                yield op, sample, np.dtype(dtype)


def case_id(op, sample, dtype=""):
    return f"{op}-{sample.name.replace(' ', '_')}-{dtype}".rstrip("-")
