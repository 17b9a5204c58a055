"""The device's time for a command."""

from functools import partial

from dualk.runtime.device import Command, Device, chain
from dualk.timing import Run, back_to_back, seconds_per_call

_MOST_CALLS = 100


def seconds_on_device(device: Device, command: Command, runs: int) -> float:
    """The median time of a command, when it runs back to back with itself."""

    def prepare(calls: int) -> Run:
        burst = partial(device.submit, device.capture(chain([command] * calls)))
        return back_to_back(burst, device.synchronize)(1)

    return seconds_per_call(prepare, runs=runs, most_calls=_MOST_CALLS)
