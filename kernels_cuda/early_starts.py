"""When a kernel should let the next one start.

Groups that start early go where there is room at that moment. If this kernel holds most compute
units, they crowd onto the rest, and stay there. So a short kernel first waits for the one before
it, and a long one leaves the start to its end unless it is small.
"""

from kernels_cuda.primitives import device_function, groups, let_next_start, wait_for_previous

_FEW_GROUPS = 64
"""About half the compute units of a GPU that can start kernels early."""
_RESIDENT_GROUPS = 4096
"""About the most that a GPU holds at once. A group's signal costs as much as its launch."""


@device_function
def take_turn() -> None:
    """For a short kernel: wait for the one before, and let the next one get ready."""
    wait_for_previous()
    if groups(0) <= _RESIDENT_GROUPS:
        let_next_start()


@device_function
def share_spare_units() -> None:
    """For a long kernel: let the next one get ready, if there are units for both."""
    if groups(0) <= _FEW_GROUPS:
        let_next_start()
