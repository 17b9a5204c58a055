"""From a Python kernel to a cubin. Needs no GPU."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple

from dualk.dispatch.plans import Signature
from dualk.runtime import kernel_cache
from dualk.runtime.device import DeviceError

_KERNEL_CODE = ("kernels_cuda", "dualk.ops")
_compiler_lock = threading.Lock()


class Kernel(NamedTuple):
    """The kernel `build(*constants)`. The constants must print the same in every process."""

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


class Binary(NamedTuple):
    entry: bytes
    cubin: bytes


def grouped(
    function: Callable[..., None], arguments: Iterable[Any], group: Callable[[Any, list[Any]], Any]
) -> tuple[Any, ...]:
    """A parameter that is annotated with a NamedTuple takes an argument for each of its fields."""
    rest, found = list(arguments), []
    for parameter in inspect.signature(function).parameters.values():
        kind = function.__globals__.get(parameter.annotation, parameter.annotation)
        fields = [rest.pop(0) for _ in getattr(kind, "_fields", ())]
        found.append(group(kind, fields) if fields else rest.pop(0))
    return *found, *rest


def compile_kernel(
    kernel: Kernel, signature: Signature, threads: int, capability: tuple[int, int]
) -> Binary:
    """A cubin, not PTX: a driver older than the toolkit could not assemble that."""

    def compile_now() -> bytes:
        ptx = to_ptx(kernel, signature, threads, capability)
        (entry,) = re.findall(r"\.entry (\w+)", ptx)
        return entry.encode() + b"\0" + assemble(ptx, capability)

    key = cache_key(kernel, signature, threads, capability)
    with _compiler_lock:
        return Binary(*kernel_cache.compiled(key, compile_now).split(b"\0", 1))


def cache_key(
    kernel: Kernel, signature: Signature, threads: int, capability: tuple[int, int]
) -> str:
    recipe = (kernel.build.__qualname__, *kernel[1:], signature, threads, capability)
    return f"{_toolchain()}{recipe}{_sources(kernel.build.__module__)}"


def to_ptx(kernel: Kernel, signature: Signature, threads: int, capability: tuple[int, int]) -> str:
    from numba import cuda

    from kernels_cuda.primitives.pointers import Pointer, numba_type

    function = kernel.build(*kernel.constants)
    types = (
        Pointer(numba_type(dtype)) if is_pointer else numba_type(dtype)
        for dtype, is_pointer in signature
    )
    ptx, _ = cuda.compile_ptx(
        function,
        grouped(function, types, lambda kind, fields: cuda.types.NamedTuple(fields, kind)),
        cc=(*capability, "a") if kernel.is_specific else capability,
        launch_bounds=(threads, kernel.resident_groups),
    )
    if kernel.fetches_lines and capability >= (7, 5):
        # LLVM cannot say this, and loads written in inline PTX cost it registers.
        return re.sub(r"\bld\.global(\.nc)?", r"\g<0>.L2::128B", ptx)
    return ptx


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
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
        raise DeviceError(f"a CUDA kernel did not assemble: {log.decode()}") from error
    finally:
        nvjitlink.destroy(linker)


@cache
def _toolchain() -> str:
    import numba
    import numba_cuda
    from cuda.bindings import nvjitlink, nvvm

    return str((numba.__version__, numba_cuda.__version__, nvvm.version(), nvjitlink.version()))


@cache
def _sources(module: str) -> str:
    """The text of a module, and of all the kernel and planning code that it imports."""
    texts: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in texts or name not in sys.modules:
            continue
        texts[name] = inspect.getsource(sys.modules[name])
        for node in ast.walk(ast.parse(texts[name])):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith(_KERNEL_CODE):
                waiting += [str(node.module), *(f"{node.module}.{x.name}" for x in node.names)]
    return "".join(texts[name] for name in sorted(texts))
