"""The two examples that use Nengo."""

import pytest

from examples import nengo_simulator
from tests.helpers.subprocesses import ROOT, run_python
from tests.nengo.comparing import compare


@pytest.mark.parametrize("model", ["circular_convolution", "learned_channel"])
def test_the_examples_models(model):
    compare(getattr(nengo_simulator, model)(2), "numpy")


def test_the_sweep():
    pytest.importorskip("distributed")
    output = run_python("examples/nengo_sweep.py", PYTHONPATH=ROOT, DUALK_DEVICE="numpy")
    errors = {float(line.split()[-1]) for line in output.splitlines() if line.startswith("seed")}
    assert len(errors) == 4
    assert max(errors) < 0.05
