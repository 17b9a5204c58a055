"""The interpreter on OpenCL, which runs a recording's fused statements."""

from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.expressions.program import Program
from dualk.fusion import records
from dualk.fusion.clusters import MOST_BUFFERS
from dualk.fusion.interpreters import Config, Interpreter
from dualk.fusion.pages import Start
from kernels_cl.compiler import Kernel, spell
from kernels_cl.expressions import build_options, render

_CPU_WIDTH = 16
_PORTABLE_THREADS, _NVIDIAS_THREADS = 256, 512
_NVIDIAS_REGISTERS = 64
_CONSTANTS = """BUFFER_SHIFT CHOICE_WORDS CONSTANT DOTS_WORDS END HEADER_WORDS MOST_WORDS
    OPERAND_WORDS PICK SLOTS_WORDS TERMS_AT_ONCE VECTORS_AT_ONCE"""


def _is_nvidias(device: Any) -> bool:
    return bool(device.capability != (0, 0))


def most_threads(device: Any) -> int:
    if device.kind == "cpu":
        return 1
    wanted = _NVIDIAS_THREADS if _is_nvidias(device) else _PORTABLE_THREADS
    return int(min(device.max_threads, wanted))


def kernel_for(config: Config, device: Any) -> Kernel:
    threads = most_threads(device)
    width, style = (_CPU_WIDTH, "cpu") if threads == 1 else (1, "gpu")
    programs = [action for action in config.actions if isinstance(action, Program)]
    used = {dtype for each in programs for dtype in (*each.inputs, *each.output_dtypes)}
    parts = ['#include "interpreter/records.cl"\n']
    for types in sorted({*map(_types, used)}):
        parts.append(_included(f"{style}_access", T=types[0], V=types[1], BITS=types[2]))
    cases = []
    for number, action in enumerate(config.actions):
        first = records.FIRST_ACTION + 2 * number
        if isinstance(action, Program):
            parts.append(render(action, f"compute{first}", width))
        for kind, lanes in enumerate(config.widths(action) if threads > 1 else [1], first):
            cases.append(f"X({kind})")
            if isinstance(action, Program):
                parts.append(_map(action, first, style, lanes))
            else:
                macros = {"T": spell(action), "RUN": f"run{kind}", "LANES": str(lanes)}
                parts.append(_included(f"{style}_product", **macros))
    kernel = Kernel.from_source(
        "".join([*parts, '#include "interpreter/pages.cl"\n']),
        "interpret",
        Start,
        records.Header,
        records.Slots,
        records.Operand,
        records.Dots,
        records.Choice,
        WIDTH=width,
        SHUFFLES=_is_nvidias(device),
        MOST_BUFFERS=MOST_BUFFERS,
        **{"ACTIONS(X)": " ".join(cases)},
        **{"BUFFERS(X)": " ".join(f"X({number})" for number in range(MOST_BUFFERS))},
        **{name: getattr(records, name) for name in _CONSTANTS.split()},
    )
    options = build_options(device)
    if _is_nvidias(device):
        options += (f"-cl-nv-maxrregcount={_NVIDIAS_REGISTERS}",)
    return kernel._replace(options=options, most_threads=threads)


def _types(dtype: np.dtype) -> tuple[str, str, str]:
    """Those of an element, of its value, and of its bits."""
    return spell(dtype), spell(dtypes.accumulator(dtype)), spell(dtypes.bits(dtype))


def _map(program: Program, kind: int, style: str, lanes: int) -> str:
    def listed(kinds: tuple[np.dtype, ...], first: int) -> str:
        return " ".join(
            "X({}, {}, {})".format(number, *_types(dtype))
            for number, dtype in enumerate(kinds, first)
        )

    count = len(program.inputs)
    arguments = [f"INPUT({number})" for number in range(count)]
    arguments += [f"OUTPUT({count + number})" for number in range(len(program.outputs))]
    return _included(
        f"{style}_map",
        RUN=f"run{kind + (lanes > 1)}",
        COMPUTE=f"compute{kind}({', '.join(arguments)})",
        LANES=str(lanes),
        OPERANDS=str(len(arguments)),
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


INTERPRETER = Interpreter(kernel_for, most_threads, _is_nvidias, takes_addresses=False)
