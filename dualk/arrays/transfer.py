"""What Arrays and Raggeds share on their way between the host and a device."""

import mmap

import numpy as np

from dualk.arrays.layout import axis_order
from dualk.runtime.device import Device
from dualk.runtime.memory import Block, DevicePointer


def memory_order(data: np.ndarray) -> list[int]:
    """The axes from outermost to innermost, as a copy on a device will have them."""
    if data.flags.c_contiguous or 0 in data.strides:
        return list(range(data.ndim))
    return axis_order(data.strides)


def is_worth_reading_whole(span_bytes: int, wanted_bytes: int) -> bool:
    """Whether to download a view with its gaps, rather than pack it on the device first."""
    return span_bytes <= 2 * wanted_bytes + (64 << 10)


def read_span(device: Device, block: Block, low: int, high: int) -> np.ndarray:
    """The bytes between two addresses of a block."""
    block.check()
    span = np.empty(high - low, np.uint8)
    if span.size:
        # New pages are slow to touch, which costs nothing while the device is still busy.
        span[:: mmap.PAGESIZE] = 0
        device.download(DevicePointer(block.pointer.buffer, low), span)
    return span
