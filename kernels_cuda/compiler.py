"""From a Python kernel to a cubin. Needs no GPU."""

from __future__ import annotations

import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple

from dualk.runtime import exits, kernel_cache
from dualk.runtime.device import DeviceError, Signature
from kernels_cuda.fingerprint import fingerprint

_RESIDENT_THREADS = {
    (0, 0): 2048,
    (7, 5): 1024,
    (8, 0): 2048,
    (8, 6): 1536,
    (9, 0): 2048,
    (11, 0): 1536,
}
"""The most threads on a multiprocessor, from each compute capability on."""
_compiler_lock = threading.RLock()
exits.last_thing(_compiler_lock.acquire)


class Kernel(NamedTuple):
    """A CUDA kernel: the function that `build(*constants)` returns, and how to compile it."""

    build: Callable[..., Callable[..., None]]
    constants: tuple[Hashable, ...] = ()
    resident_groups: int = 1
    """How many groups must fit on a multiprocessor, which caps the registers."""
    shared_bytes: int = 0
    """Of `dynamic_shared` memory, which may pass the 48 KB that `shared` arrays can have."""
    is_specific: bool = False
    """Whether it has instructions that later GPUs lack, and so is compiled for, say, sm_90a."""
    fetches_lines: bool = False
    """Whether a load that misses L2 fetches its whole line, for neighbours that read it later."""
    streams_vectors: bool = False
    """Whether the vectors of `load_or` bypass L1, and so leave it to what is read again."""
    most_threads: int = 0
    """If set, one binary serves groups of any size up to that."""
    starts_early: bool = False
    """Whether it calls `wait_for_previous`, and so may start while the kernel before it runs."""


class Binary(NamedTuple):
    """A compiled kernel, and the name of its function."""

    entry: bytes
    cubin: bytes


def can_start_early(capability: tuple[int, int]) -> bool:
    return capability >= (9, 0)


def grouped(
    function: Callable[..., None], arguments: Iterable[Any], group: Callable[[Any, list[Any]], Any]
) -> tuple[Any, ...]:
    """A kernel's arguments, grouped: a parameter annotated with a NamedTuple takes one a field."""
    rest, found = list(arguments), []
    for parameter in inspect.signature(function).parameters.values():
        kind = function.__globals__.get(parameter.annotation, parameter.annotation)
        fields = [rest.pop(0) for _ in getattr(kind, "_fields", ())]
        found.append(group(kind, fields) if fields else rest.pop(0))
    return *found, *rest


def load_kernel(load: Callable[[bytes], Any], *job: Any) -> tuple[Any, bytes]:
    """The module that `load` makes of `compile_kernel(*job)`, and the name of its function."""
    entry, cubin = compile_kernel(*job)
    try:
        return load(cubin), entry
    except DeviceError:
        # A driver may refuse a stored binary, and take a new one.
        entry, cubin = compile_kernel(*job, afresh=True)
        return load(cubin), entry


def compile_kernel(
    kernel: Kernel,
    signature: Signature,
    threads: int,
    capability: tuple[int, int],
    *,
    afresh: bool = False,
) -> Binary:
    """A kernel's cubin, from the cache unless `afresh`. An older driver would refuse its PTX."""
    threads = kernel.most_threads or threads

    def compile_now() -> bytes:
        ptx = to_ptx(kernel, signature, threads, capability)
        (entry,) = re.findall(r"\.entry (\w+)", ptx)
        return entry.encode() + b"\0" + assemble(ptx, capability)

    key = cache_key(kernel, signature, threads, capability)
    with _compiler_lock:
        return Binary(*kernel_cache.compiled(key, compile_now, afresh).split(b"\0", 1))


def cache_key(
    kernel: Kernel, signature: Signature, threads: int, capability: tuple[int, int]
) -> str:
    """A hash of all that a binary depends on: its kernel, the compile steps and the libraries."""
    # The signature's values, and not the class that dispatch holds them in.
    parameters = [tuple(parameter) for parameter in signature]
    return fingerprint(kernel, parameters, threads, capability, to_ptx, assemble, _toolchain())


def to_ptx(kernel: Kernel, signature: Signature, threads: int, capability: tuple[int, int]) -> str:
    """A kernel's PTX, from Numba and NVVM."""
    from numba import cuda

    from kernels_cuda.primitives.overloads import remembered_overloads
    from kernels_cuda.primitives.pointers import Pointer, numba_type

    function = kernel.build(*kernel.constants)
    types = (
        Pointer(numba_type(dtype)) if is_pointer else numba_type(dtype)
        for dtype, is_pointer in signature
    )
    # Asked for more groups than can ever be resident, the assembler drops the cap altogether.
    room = _RESIDENT_THREADS[max(first for first in _RESIDENT_THREADS if first <= capability)]
    with remembered_overloads():
        ptx, _ = cuda.compile_ptx(
            function,
            grouped(function, types, lambda kind, fields: cuda.types.NamedTuple(fields, kind)),
            cc=(*capability, "a") if kernel.is_specific else capability,
            launch_bounds=(threads, min(kernel.resident_groups, room // threads)),
        )
    if not can_start_early(capability):
        ptx = re.sub(r"griddepcontrol\.\w+;", "", ptx)
    if kernel.streams_vectors and capability >= (7, 0):
        ptx = ptx.replace("@there ld.global.v", "@there ld.global.nc.L1::no_allocate.v")
    if kernel.fetches_lines and capability >= (7, 5):
        # LLVM cannot say this, and loads written in inline PTX cost it registers.
        return re.sub(r"\bld\.global(\.nc)?", r"\g<0>.L2::128B", ptx)
    return ptx


def load_compiler() -> None:
    """Do what a process's first compile would, before its kernel is known."""
    from kernels_cuda.primitives import thread

    def idle() -> None:
        thread()

    to_ptx(Kernel(lambda: idle), (), 1, (7, 5))


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """The cubin of some PTX, from nvJitLink."""
    from cuda.bindings import nvjitlink

    target = "sm_{}{}".format(*capability)
    suffix = "a" if f".target {target}a" in ptx else ""
    linker = nvjitlink.create(1, [f"-arch={target}{suffix}"])
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        report = log.decode(errors="replace").rstrip("\0\n")
        # PyTorch pins nvJitLink and not NVVM, which marks all its output with its own version.
        # The assembler still checks each instruction against the version that it is given.
        if known := re.search(r"Unsupported \.version .*current version is '([\d.]+)'", report):
            older = re.sub(r"(?m)^\.version .*", f".version {known[1]}", ptx)
            if older != ptx:
                return assemble(older, capability)
        release = "{}.{}".format(*nvjitlink.version())
        raise DeviceError(f"nvJitLink {release} cannot assemble a CUDA kernel: {report}") from error
    finally:
        nvjitlink.destroy(linker)


@cache
def _toolchain() -> str:
    """The versions and settings of the libraries that compile."""
    import llvmlite
    import numba
    import numba_cuda
    import numpy
    from cuda.bindings import nvjitlink
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from numba.cuda.core import config

    versions = [each.__version__ for each in (llvmlite, numba, numba_cuda, numpy)]
    # Every release of NVVM calls itself 2.0, so they are told apart by their size.
    nvvm = os.path.getsize(load_nvidia_dynamic_lib("nvvm").abs_path)
    settings = int(config.OPT), config.CUDA_DEBUGINFO_DEFAULT, config.FORCE_CUDA_CC
    return str((sys.version_info[:2], versions, nvvm, nvjitlink.version(), settings))
