"""examples/nengo_simulator.py against Nengo's own simulator."""

import numpy as np
import pytest

nengo = pytest.importorskip("nengo")
example = pytest.importorskip("examples.nengo_simulator")


def routed():
    """Index lists, a sparse transform, noise, and a probe of the neurons' state."""
    with nengo.Network(seed=1) as network:
        noise = nengo.Node(nengo.processes.WhiteNoise(seed=2), size_out=3)
        first, second = nengo.Ensemble(20, 3), nengo.Ensemble(20, 3)
        nengo.Connection(noise[[2, 0, 1]], first[[0, 0, 2]], synapse=None)
        nengo.Connection(first[::2], second[1:], transform=[0.5, -1])
        nengo.Connection(noise, second, transform=nengo.Sparse((3, 3), indices=[(0, 1), (2, 2)]))
        nengo.Probe(second.neurons, "voltage")
        nengo.Probe(second, "input")
    return network


MODELS = {
    "circular convolution": lambda: example.circular_convolution(4),
    "PES": lambda: example.learned_channel(2),
    "routed": routed,
}


@pytest.fixture(autouse=True)
def no_decoder_cache(monkeypatch):
    monkeypatch.setitem(nengo.rc["decoder_cache"], "enabled", "False")


@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("model", MODELS)
def test_probes_match_nengo(accelerator, model, optimize):
    network, options = MODELS[model](), {"optimize": optimize, "progress_bar": False}
    with nengo.Simulator(network, **options) as reference:
        reference.run(0.1)
    with example.Simulator(network, device=accelerator, **options) as simulator:
        simulator.run(0.01)
        simulator.reset()
        simulator.run(0.1)
    for probe in network.all_probes:
        assert np.ptp(reference.data[probe], axis=0).any()
        np.testing.assert_allclose(simulator.data[probe], reference.data[probe], atol=1e-9)
    # What the optimizer merges varies from run to run, and may need a few more trips.
    assert simulator.recording.round_trips <= (8 if optimize else 3)
    if model == "circular convolution":
        operators = [type(op) for op in simulator.step_order]
        assert (example.BsrDotInc in operators) == optimize
        assert optimize or simulator.recording.launches < len(operators) / 5
