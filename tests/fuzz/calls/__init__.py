"""For each op, a function that draws the arguments of a valid call. `DRAWERS` lists them."""

from tests.fuzz.calls.common import sample_arguments
from tests.fuzz.calls.convolutions import conv2d, conv2d_backward, conv2d_transpose
from tests.fuzz.calls.elementwise import apply, copy, elementwise_inc, random, reset
from tests.fuzz.calls.products import matmul, multi_gemv
from tests.fuzz.calls.reductions import apply_reduce, reduce

DRAWERS = {
    drawer.__name__: drawer
    for drawer in (
        reset,
        copy,
        elementwise_inc,
        apply,
        apply_reduce,
        reduce,
        random,
        multi_gemv,
        matmul,
        conv2d,
        conv2d_backward,
        conv2d_transpose,
    )
}


def arguments_for(op, draw):
    """An op that has no function here gets one of its samples, with new values."""
    return DRAWERS[op](draw) if op in DRAWERS else sample_arguments(op, draw)
