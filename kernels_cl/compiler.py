"""From a .cl file and its constants to a built program."""

from __future__ import annotations

import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from dualk.arrays.dtypes import BFLOAT16
from dualk.runtime import kernel_cache

_FOLDER = Path(__file__).parent
_INCLUDE = re.compile(r'#include "(.+)"')
_OPTIONS = ["-cl-std=CL1.2", "-w"]
_INTEGER_NAMES = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOAT_NAMES = {2: "half", 4: "float", 8: "double"}


class Kernel(NamedTuple):
    file: str
    """Relative to this package, as is the name in an `#include "..."`."""
    name: str
    macros: tuple[tuple[str, str], ...]
    options: tuple[str, ...] = ()
    """For one vendor's compiler."""

    @classmethod
    def of(cls, file: str, name: str, /, *schemas: Any, **macros: np.dtype | int | str) -> Kernel:
        """Macros come from dtypes and from the planner's own choices, never from users' values.

        Each schema is a NamedTuple, of which the source makes a struct with `RECORD(Task, int);`.
        """
        macros |= {f"{schema.__name__}_FIELDS": ", ".join(schema._fields) for schema in schemas}
        return cls(file, name, tuple((macro, _spell(value)) for macro, value in macros.items()))


def _spell(value: np.dtype | int | str) -> str:
    if not isinstance(value, np.dtype):
        return value if isinstance(value, str) else str(int(value))
    if value == BFLOAT16:
        return "bfloat"
    if value.kind == "f":
        return _FLOAT_NAMES[value.itemsize]
    return ("" if value.kind == "i" else "u") + _INTEGER_NAMES[value.itemsize]


def source_of(kernel: Kernel, threads: int) -> str:
    macros = [
        f"#define {macro} {value}\n" for macro, value in (("THREADS", threads), *kernel.macros)
    ]
    return "".join([*macros, _read("prelude.cl"), _read(kernel.file)])


def build(context: Any, kernel: Kernel, threads: int, device: Any = None) -> Any:
    """`device` must be given if the context has several."""
    (device,) = context.devices if device is None else (device,)
    source, options = source_of(kernel, threads), [*_OPTIONS, *kernel.options]

    def compile_now() -> bytes:
        # Runtimes differ in how they list the binaries of a context with several devices.
        alone = context if context.num_devices == 1 else cl.Context([device])
        program = _built(cl.Program(alone, source), options, device)
        return program.get_info(cl.program_info.BINARIES)[0]

    key = str((device.platform.version, device.name, device.driver_version, options, source))
    binary = kernel_cache.compiled(key, compile_now)
    return _built(cl.Program(context, [device], [binary]), options, device)


def _built(program: Any, options: list[str], device: Any) -> Any:
    with warnings.catch_warnings():
        # Some compilers write a log even when all is well.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return program.build(options, [device], cache_dir=False)


@cache
def _read(file: str) -> str:
    """A file with its includes filled in, and with line numbers for the compiler's messages."""
    parts = [f'#line 1 "{file}"']
    for number, line in enumerate((_FOLDER / file).read_text(encoding="utf-8").splitlines(), 1):
        include = _INCLUDE.fullmatch(line)
        parts += [_read(include[1]), f'#line {number + 1} "{file}"'] if include else [line]
    return "\n".join(parts) + "\n"
