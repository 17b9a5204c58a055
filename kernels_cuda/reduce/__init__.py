"""reduce on CUDA."""

from dualk.backend import Device
from dualk.planning.reduce.contract import Fold, Loads
from dualk.planning.reduce.launches import Kit
from dualk.planning.reduce.variants import shared_variants
from kernels_cuda.compiler import Kernel
from kernels_cuda.reduce import kernels

RESIDENT = 5


def _kernel(name: str, fold: Fold, loads: Loads, device: Device, threads: int) -> Kernel:
    return Kernel(getattr(kernels, name), (fold, loads, threads), RESIDENT)


def _threads(device: Device) -> int:
    # The simulator's time goes into starting threads.
    return 8 if device.kind == "simulator" else 256


VARIANTS = shared_variants(Kit(_kernel, _threads))
