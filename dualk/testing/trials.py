"""Running a call on a device with every byte watched, and comparing it with the reference."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dualk.arrays import dtypes
from dualk.dispatch import Op
from dualk.dispatch.checking import flatten, wrong_elements
from dualk.dispatch.reference import on_host
from dualk.runtime.device import Device
from dualk.testing.guards import Fence, guarded_pool, no_fence
from dualk.testing.mirror import Mirror, map_leaves
from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal

Arguments = dict[str, Any]


def assert_close(actual: np.ndarray, expected: np.ndarray, allowed: Any = None) -> None:
    """Assert values within `allowed`, with the same NaN and infinities. None: the same bits."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wrong = wrong_elements(actual, expected, allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong, first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][:4]} should be {expected[wrong][:4]}"
    )


def with_one_nan(values: np.ndarray) -> np.ndarray:
    """The values with all NaNs alike: each device has its own idea of which arithmetic gives."""
    if values.dtype in dtypes.FLOATS:
        values[values != values] = np.nan
    return values


class Reference:
    """A call on the numpy device, ready to run on what its operands hold at the time."""

    def __init__(self, op: str, operands: Arguments):
        self._spec = Op.named(op)
        _, self._stage, self._call, _ = self._spec.prepare_call(**operands, device="numpy")
        self._views = on_host(self._call.arguments)
        self.outputs = flatten(self._call.result)
        self.has_work = self._call.problem is not None

    def allowed_errors(self) -> list[Any]:
        """The error allowed in each output; None for one that must have the same bits."""
        if self._spec.tolerance is None:
            return [None] * len(self.outputs)
        self._stage.take_snapshots()
        with np.errstate(all="ignore"):
            return self._spec.tolerance(**self._views)

    def run(self) -> None:
        if self.has_work:
            self._stage.take_snapshots()
            with np.errstate(all="ignore"):
                self._spec.reference(**self._views)


class Trial:
    """A call on a sampler's arrays, with what it must give and what it must leave alone."""

    def __init__(self, op: str, sampler: Sampler, arguments: Arguments, *, any_nan: bool = False):
        self.op, self.sampler, self.arguments = op, sampler, arguments
        self._tidy: Any = with_one_nan if any_nan else np.asarray
        truth, before = Mirror(sampler, "numpy"), Mirror(sampler, "numpy")

        def operand(value: Any) -> Any:
            # Read-only arrays come from a copy, so this does not rest on dualk's finding overlap.
            is_input = isinstance(value, np.ndarray) and not value.flags.writeable
            return (before if is_input else truth).of(value)

        reference = Reference(op, map_leaves(operand, arguments))
        self.has_work, self._allowed = reference.has_work, reference.allowed_errors()
        reference.run()
        expected, self._untouched = truth.read(reference.outputs)
        self._expected = list(map(self._tidy, expected))

    def variants(self, device: Device) -> list[str]:
        with guarded_pool(device):
            operands = Mirror(self.sampler, device).of(self.arguments)
            call = Op.named(self.op).prepare_call(**operands, device=device)
            return [variant.name for variant in call.variants()]

    def run(
        self,
        mirror: Mirror,
        device: Device,
        variant: str | None,
        *,
        fence: Fence = no_fence,
        times: int = 1,
    ) -> None:
        """Assert the reference's outputs, no other writes, and the same bits each time."""
        operands = mirror.of(self.arguments)

        def outcome() -> tuple[list[np.ndarray], list[np.ndarray]]:
            with mirror.fenced(fence):
                result = Op.named(self.op).function(**operands, device=device, variant=variant)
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

    def _compare(self, values: list[np.ndarray], contents: list[np.ndarray]) -> None:
        for got, wanted, allowed in zip(values, self._expected, self._allowed, strict=True):
            assert_close(self._tidy(got), wanted, allowed)
        for got, wanted in zip(contents, self._untouched, strict=True):
            assert np.array_equal(got, wanted), "a kernel wrote outside its outputs"


def check(
    op: str,
    make_arguments: Callable[[Sampler], Arguments],
    dtype: DTypeLike,
    device: Device,
    seed: int = 0,
    fence: Fence = no_fence,
) -> list[str]:
    """Assert that every variant gives the reference's outputs, and writes nothing else.

    Parameters
    ----------
    op : str
        The name of an op that has been imported.
    make_arguments : callable
        Takes a Sampler, and returns the call's arguments by name. A Sample has one.
    dtype : dtype
        The default of the sampler's arrays.
    device : Device
    seed : int
        Of the sampler's random values.
    fence : callable, optional
        Keeps kernels out of the bytes between arrays, on a device that can be told to.

    Returns
    -------
    list of str
        The variants that ran; none if the call had nothing to do.
    """
    sampler = Sampler(dtype, seed)
    trial = Trial(op, sampler, make_arguments(sampler))
    variants = trial.variants(device)
    assert variants
    for variant in variants:
        with guarded_pool(device, fence):
            trial.run(Mirror(sampler, device), device, variant, fence=fence)
    return variants if trial.has_work else []


def check_refusal(op: str, refusal: Refusal, device: Device) -> None:
    """Assert that a call fails as it should, with nothing written, on device and host operands."""
    sampler = Sampler(np.float32)
    arguments = refusal.arguments(sampler)
    mirror = Mirror(sampler, device)
    for operands in mirror.of(arguments), arguments:
        try:
            Op.named(op).function(**operands, device=device)
        except refusal.error as error:
            assert re.search(refusal.message, str(error)), f"the message is {str(error)!r}"
        else:
            raise AssertionError(f"{op} did not refuse the call {refusal.name!r}")
        mirror.assert_unchanged()
