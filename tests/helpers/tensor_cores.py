"""What the tests of tensor cores share: ways to force one kernel."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from dualk import Op, dispatch
from dualk.arrays.dtypes import BFLOAT16
from dualk.ops.convolution.planning.tensor_cores import architectures, schedule
from dualk.testing.mirror import Mirror
from dualk.testing.sampler import Sampler
from tests.ops.convolution.samples import Case, channels_first

MODES = {
    "split": (np.float32, "full"),
    "tf32": (np.float32, "tf32"),
    "f16": (np.float16, "full"),
    "bf16": (BFLOAT16, "full"),
}


@contextmanager
def only_tile(kernel, tile):
    """The devices that have this kernel have no other, and no other tile."""
    whole = architectures.of

    def narrowed(device):
        data = whole(device).get(kernel)
        return {kernel: data._replace(tiles=[tile], matmul_tiles=[tile])} if data else {}

    schedule.best.cache_clear()
    try:
        with mock.patch.object(architectures, "of", narrowed):
            yield
    finally:
        schedule.best.cache_clear()


class Path(NamedTuple):
    """A call, and the axes along which a kernel reads, copies and writes vectors for it."""

    kernel: str
    mode: str
    direction: str
    case: Case
    axes: tuple = ()
    tile: tuple = (1, 1, 16)
    form: str = "as given"
    """Or "exchanged", or "interleaved"."""

    @property
    def variant(self):
        return "mma" if self.kernel == "mma" else "wgmma"

    @contextmanager
    def forced(self, longest_part=256):
        """Only its kernel, tile and form, and so short a chain that long sums are cut."""
        schedules = schedule.schedules

        def its_own(job, device, is_of_blocks):
            for each in schedules(job, device, is_of_blocks):
                form = "as given" if each.job is job else "exchanged"
                has_its_copies = not self.axes or each.config.copies == self.axes[1]
                if self.form == ("interleaved" if each.interleaves else form) and has_its_copies:
                    yield each

        with (
            only_tile(self.kernel, self.tile),
            mock.patch.multiple(schedule, schedules=its_own, LONGEST_PART=longest_part),
            mock.patch.object(schedule, "_may_gain_by_a_copy", return_value=True),
        ):
            yield
        dispatch.forget_plans()

    def __str__(self):
        return "-".join(map(str, (*self[:3], *self.axes, self.form)))

    def call(self):
        """The op, a sampler and the arguments."""
        dtype, precision = MODES[self.mode]
        sampler = Sampler(np.dtype(dtype))
        if self.direction == "y":
            return "conv2d", sampler, self.case.forward(sampler) | {"precision": precision}
        arguments = self.case.backward(sampler) | {"wrt": self.direction, "precision": precision}
        out = tuple(sampler.random(*each.shape) for each in arguments["out"])
        if self.case.layout is channels_first:
            arguments |= {"out": out, "alpha": 0.5, "beta": -2}
        return "conv2d_backward", sampler, arguments

    def kernels(self, device, longest_part=256):
        op, sampler, arguments = self.call()
        call = Op.named(op).prepare_call(**Mirror(sampler, device).of(arguments)).call
        with self.forced(longest_part):
            Op.named(op).plan(call.problem, device, self.variant)
        return device.kernels


def variants_of(device, monkeypatch=None):
    """Those for tensor cores, or else a skip. With `monkeypatch`, the simulator has them too."""
    if monkeypatch and (device.backend, device.kind) == ("cuda", "simulator"):
        monkeypatch.setattr(device, "capability", (9, 0))
    if device.capability < (8, 0):
        pytest.skip("needs tensor cores")
    return ["mma", "wgmma"] if "wgmma" in architectures.of(device) else ["mma"]
