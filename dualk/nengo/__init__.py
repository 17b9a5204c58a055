"""A Nengo back end, written on dualk's public API alone.

`simulator` is what users see, `engine` runs it, and `state` knows where each signal is. `step`
records one call for each of a model's operators, with the *device forms* in `linear`, `neurons`,
`processes`, `synapses` and `learning`.
"""

from dualk.nengo.simulator import Simulator

__all__ = ["Simulator"]
