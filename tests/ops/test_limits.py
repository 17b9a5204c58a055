"""Past each limit that the docs state, a call is refused before it compiles or fills anything."""

from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import ops
from tests.helpers.memory import traced_memory

FAR = 2**31


def ones(*shape):
    """Of any size, in four bytes."""
    return np.broadcast_to(np.float32(1), shape)


PIXEL = ones(1, 1, 1, 1)
DEEP = np.ones((1,) * 33, np.float32)
TOO_LARGE = MemoryError, "do not fit|no room"
REFUSALS = {
    "rank of an array": (dualk.empty, [DEEP.shape], {}, ValueError, "at most 32 axes"),
    "rank of an input": (ops.reduce, [DEEP], {}, ValueError, "at most 32 axes"),
    "rank of an output": (ops.reset, [DEEP], {}, ValueError, "at most 32 axes"),
    "rank of an item": (ops.reset, [[DEEP]], {}, ValueError, "32 axes"),
    "size of an array": (dualk.empty, [(2**40, 2**40)], {}, *TOO_LARGE),
    "size of an upload": (dualk.asarray, [ones(2**60)], {}, *TOO_LARGE),
    "size of a reduction": (ops.reduce, [ones(2**59, 2), "max", 1], {}, *TOO_LARGE),
    "terms of a reduction": (ops.reduce, [ones(2**50)], {}, ValueError, "limit is 2\\^46"),
    "size of a product": (ops.multi_gemv, [ones(2, 2**40), ones(2**40)], {}, ValueError, "2\\^40"),
    "size of a matmul": (
        ops.matmul,
        [ones(2**21, 2, 2**20), ones(2**20)],
        {},
        ValueError,
        "2\\^40",
    ),
    "size of a convolution": (ops.conv2d, [PIXEL, PIXEL], {"padding": FAR - 1}, *TOO_LARGE),
    "size of a gradient": (
        ops.conv2d_backward,
        [PIXEL, (1, 1, FAR - 1, FAR - 1), PIXEL],
        {"stride": FAR - 1, "wrt": "x"},
        *TOO_LARGE,
    ),
    **{
        name: (ops.conv2d, [PIXEL, PIXEL], {name: FAR}, ValueError, f"{name} must be from")
        for name in ("stride", "dilation", "padding")
    },
}


@pytest.mark.parametrize("limit", REFUSALS)
def test_a_refusal_does_no_work(accelerator, limit):
    function, arguments, options, error, message = REFUSALS[limit]

    def refuse():
        with pytest.raises(error, match=message):
            function(*arguments, **options, device=accelerator)

    with mock.patch.object(accelerator, "load", side_effect=AssertionError("a kernel was loaded")):
        # The first call imports modules, and may start the pool.
        refuse()
        with traced_memory() as used:
            refuse()
    assert used.peak < 1 << 20
