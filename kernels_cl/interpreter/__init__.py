"""The interpreter on OpenCL, which runs a recording's fused statements."""

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.expressions.program import Program
from dualk.fusion import pages
from dualk.fusion.clusters import MOST_BUFFERS
from dualk.fusion.launches import Config, Interpreter
from kernels_cl import platforms
from kernels_cl.compiler import Kernel, spell
from kernels_cl.expressions import build_options, render

_CPU_WIDTH = 16
_PORTABLE_THREADS = 256
_MOST_HELD_BYTES = 96
"""A GPU's work-item loads the inputs of several elements before it needs any, up to this much."""
_CONSTANTS = """BUFFER_SHIFT CONSTANT DOTS_WORDS END HEADER_WORDS MOST_WORDS OPERAND_WORDS PICK
    TERMS_AT_ONCE"""


def most_threads(device: Any) -> int:
    if device.kind == "cpu":
        return 1
    is_nvidias = platforms.is_nvidias(device.handle)
    return int(device.max_threads if is_nvidias else min(device.max_threads, _PORTABLE_THREADS))


def kernel_for(config: Config, device: Any) -> Kernel:
    threads = most_threads(device)
    width, style = (_CPU_WIDTH, "cpu") if threads == 1 else (1, "gpu")
    programs = [action for action in config.actions if isinstance(action, Program)]
    used = {dtype for each in programs for dtype in (*each.inputs, *each.output_dtypes)}
    parts = ['#include "interpreter/records.cl"\n']
    for types in sorted({*map(_types, used)}):
        parts.append(_included(f"{style}_access", T=types[0], V=types[1], BITS=types[2]))
    cases = []
    for code, action in enumerate(config.actions, pages.FIRST_ACTION):
        if isinstance(action, Program):
            parts += render(action, f"compute{code}", width), _map(action, code, style)
        else:
            parts.append(_included(f"{style}_product", T=spell(action), RUN=f"run{code}"))
        cases.append(f"X({code})")
    kernel = Kernel.from_source(
        "".join([*parts, '#include "interpreter/pages.cl"\n']),
        "interpret",
        pages.Header,
        pages.Operand,
        pages.Dots,
        pages.Choice,
        WIDTH=width,
        MOST_BUFFERS=MOST_BUFFERS,
        **{"ACTIONS(X)": " ".join(cases)},
        **{"BUFFERS(X)": " ".join(f"X({number})" for number in range(MOST_BUFFERS))},
        **{name: getattr(pages, name) for name in _CONSTANTS.split()},
    )
    options = build_options(device)
    if platforms.is_nvidias(device.handle):
        options += (f"-cl-nv-maxrregcount={(1 << 16) // threads}",)
    return kernel._replace(options=options, most_threads=threads)


def _types(dtype: np.dtype) -> tuple[str, str, str]:
    """Those of an element, of its value, and of its bits."""
    return spell(dtype), spell(dtypes.accumulator(dtype)), spell(dtypes.bits(dtype))


def _map(program: Program, code: int, style: str) -> str:
    def listed(kinds: tuple[np.dtype, ...], first: int) -> str:
        return " ".join(
            "X({}, {}, {})".format(number, *_types(dtype))
            for number, dtype in enumerate(kinds, first)
        )

    count = len(program.inputs)
    arguments = [f"INPUT({number})" for number in range(count)]
    arguments += [f"&value{count + number}" for number in range(len(program.outputs))]
    nbytes = sum(max(dtype.itemsize, 4) for dtype in program.inputs)
    return _included(
        f"{style}_map",
        RUN=f"run{code}",
        COMPUTE=f"compute{code}({', '.join(arguments)})",
        HELD=str(min(max(_MOST_HELD_BYTES // max(nbytes, 1), 1), 4)),
        **{
            "INPUTS(X)": listed(program.inputs, 0),
            "OUTPUTS(X)": listed(program.output_dtypes, count),
        },
    )


def _included(name: str, **macros: str) -> str:
    """One of this folder's files, for some values of its macros."""
    defined = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    undefined = "".join(f"#undef {macro.partition('(')[0]}\n" for macro in macros)
    return f'{defined}#include "interpreter/{name}.cl"\n{undefined}'


INTERPRETER = Interpreter(kernel_for, most_threads, takes_addresses=False)
