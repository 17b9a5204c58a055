"""Gives Nengo's tests the simulator to run."""

import dualk
from dualk.nengo import Simulator


def load(request):
    assert dualk.device().backend != "numpy", "there is no device to test"
    return Simulator
