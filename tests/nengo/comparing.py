"""Running a network beside Nengo's own simulator."""

import nengo
import numpy as np

from dualk.nengo import Simulator


def reference(network, **options):
    """Nengo's optimizer would change the order in which processes are seeded."""
    return nengo.Simulator(network, optimize=False, **options)


def assert_same_probes(ours, theirs, item=...):
    assert theirs.model.probes
    for probe in theirs.model.probes:
        expected = theirs.data[probe]
        assert expected.any(), probe
        atol = 1e-9 * min(abs(expected).max(), 100)
        np.testing.assert_allclose(ours.data[probe][item], expected, 0, atol, strict=True)


def compare(network, device, minibatch_size=None, on_host=0):
    """Check 60 steps in float64. Of a minibatch, the first item has Nengo's noise."""
    with reference(network) as theirs:
        theirs.run_steps(60)
    with Simulator(network, device=device, minibatch_size=minibatch_size) as ours:
        ours.run_steps(23)
        ours.step()
        ours.run_steps(36)
    assert_same_probes(ours, theirs, 0 if minibatch_size else ...)
    assert len(ours.host_operators) == on_host


def stimulus(size):
    return nengo.Node(lambda t: np.sin(40 * t + np.arange(1, size + 1)) / np.sqrt(size))
