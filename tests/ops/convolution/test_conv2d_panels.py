"""The CPU's variant, on layers large enough for its copies to fit in the scratch space."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualk.testing import check
from tests.ops.convolution.samples import Case, channels_first, channels_last, scattered


@pytest.fixture(autouse=True)
def on_a_cpu(opencl):
    if opencl.kind == "gpu":
        pytest.skip("panels is for CPUs")


@st.composite
def cases(draw):
    pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
    groups, channels, filters = draw(
        st.sampled_from([(1, 17, 35), (2, 16, 15), (31, 1, 1), (16, 2, 3)])
    )
    shapes = (3, groups * channels, 19, 22), (groups * filters, channels, *draw(pairs))
    padding = draw(st.sampled_from([0, 1, ((2, 0), (0, 1))]))
    layout = draw(st.sampled_from([channels_first, channels_last, scattered]))
    return Case("drawn", *shapes, draw(pairs), padding, draw(pairs), groups, layout=layout)


@settings(max_examples=16)
@given(case=cases())
def test_any_layer(opencl, case):
    assert "panels" in check("conv2d", case.forward, np.float32, opencl)
    assert "panels" in check("conv2d_backward", case.backward, np.float32, opencl)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("groups", [pytest.param(1, marks=pytest.mark.thorough), 32])
def test_other_dtypes(opencl, dtype, groups):
    case = Case(
        "typed", (1, 32, 24, 24), (32, 32 // groups, 1, 1), groups=groups, activation="relu"
    )
    assert "panels" in check("conv2d", case.forward, dtype, opencl)
