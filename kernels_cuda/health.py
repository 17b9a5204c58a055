"""Whether the installed CUDA libraries can serve a GPU and its driver."""

from __future__ import annotations

from functools import cache

from cuda.bindings import nvjitlink, nvvm

from dualk.runtime import kernel_cache
from dualk.runtime.device import DeviceError
from kernels_cuda.compiler import assemble

_EMPTY_PTX = ".version 8.0\n.target sm_50\n.address_size 64\n"
_OLDEST_GPU_FOR_13 = 7, 5
# With both releases installed, NVIDIA's loader takes the newer.
_USE_12 = (
    "uninstall nvidia-nvvm, nvidia-nvjitlink and nvidia-cuda-nvrtc, "
    "and install dualk's 'cuda12' extra"
)


@cache
def fault_of(capability: tuple[int, int], driver_version: int) -> str | None:
    """Why no kernel can run, and what to install. A driver for CUDA 12.8 has version 12080."""
    if driver_version < 12000:
        return "its driver is too old for CUDA 12; install NVIDIA's driver 525 or later"
    try:
        major, minor = nvjitlink.version()
        nvvm.version()
    except RuntimeError:
        extra = "cuda" if driver_version >= 13000 and capability >= _OLDEST_GPU_FOR_13 else "cuda12"
        return f"NVIDIA's compiler was not found; install dualk's '{extra}' extra"
    lack = "the installed CUDA has no compiler for compute capability {}.{}".format(*capability)
    can_assemble = _can_assemble(capability, (major, minor))
    if capability < _OLDEST_GPU_FOR_13 and not (can_assemble and _nvvm_knows(capability)):
        return f"{lack}; {_USE_12}"
    if not can_assemble:
        return f"{lack}; upgrade dualk's 'cuda' extra, and PyTorch if that pins an old nvJitLink"
    if driver_version < 1000 * major:
        return f"its driver is too old for CUDA {major}; install driver 580 or later, or {_USE_12}"
    return None


def _can_assemble(capability: tuple[int, int], release: tuple[int, int]) -> bool:
    """Whether nvJitLink knows a GPU."""
    # It takes 50 ms to start, which a program whose kernels are cached is spared.
    key = f"nvJitLink {release} assembles for {capability}"
    if not kernel_cache.holds(key):
        try:
            kernel_cache.write(key, assemble(_EMPTY_PTX, capability))
        except (DeviceError, nvjitlink.nvJitLinkError):
            return False
    return True


def _nvvm_knows(capability: tuple[int, int]) -> bool:
    """Whether NVVM compiles for a GPU. It may be CUDA 13's where PyTorch has loaded 12's linker."""
    from numba.cuda.cudadrv.nvvm import NVVM

    return NVVM().check_options(["-arch=compute_{}{}".format(*capability)])
