"""What a back end's interpreter is compiled for, and how a device's is found."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.layout import VECTOR_BYTES
from dualk.expressions.program import Program
from dualk.fusion.programs import as_program, sum_programs
from dualk.fusion.records import WARP_SHIFT, width_of
from dualk.fusion.statements import Form, Statement
from dualk.runtime.device import Device

FEWEST_THREADS = 1 << WARP_SHIFT
"""In a GPU's group."""
_LOCAL_MEMORY = 32 << 10
"""Enough for a page, and for a sum from each thread. OpenCL promises this much."""


class Config(NamedTuple):
    """What an interpreter is compiled for: programs, and the dtypes of products."""

    actions: tuple[Program | np.dtype, ...]
    has_wide_products: bool

    @classmethod
    def of(cls, statements: Iterable[Statement]) -> Config:
        """All that a float dtype's sums and products need, so that most recordings share one."""
        floats: set[np.dtype] = set()
        programs: set[Any] = set()
        has_wide_products = False
        for statement in statements:
            has_wide_products |= statement.action is Form.PRODUCT and statement.minibatch_width > 1
            dtype = statement.outputs[0].dtype
            if isinstance(statement.action, Form) and dtype.kind == "f":
                floats.add(dtype)
            else:
                programs.add(as_program(statement).action)
        usual: list[Any] = [
            each for dtype in sorted(floats) for each in (dtype, *sum_programs(dtype).values())
        ]
        programs -= {each for each in usual if isinstance(each, Program)}
        return cls((*usual, *sorted(programs, key=repr)), has_wide_products)

    def widths(self, action: Program | np.dtype) -> list[int]:
        """The elements in a slot, for each kind of record that an action has."""
        if isinstance(action, Program):
            return sorted({1, width_of(action)})
        return [1, VECTOR_BYTES // action.itemsize] if self.has_wide_products else [1]


class Interpreter(NamedTuple):
    """A back end's kernel.

    Its arguments are the Starts, the pages, their width, the group's threads and how often to run;
    and then, unless it takes whole addresses, MOST_BUFFERS pointers.
    """

    kernel_for: Callable[[Config, Any], Any]
    most_threads: Callable[[Any], int]
    shuffles: Callable[[Any], bool]
    """Whether 32 neighbouring threads can add up their sums without the rest of the group."""
    takes_addresses: bool


_interpreters: dict[str, Callable[[], Interpreter]] = {}


def register_interpreter(backend: str, load: Callable[[], Interpreter]) -> None:
    """Let a back end's recordings fuse. `load` is called when they first do."""
    _interpreters[backend] = load


def interpreter_of(device: Device) -> Interpreter | None:
    """None for a device whose recordings do not fuse."""
    if device.package is None:
        return None
    is_small = device.local_memory < _LOCAL_MEMORY or device.max_threads < FEWEST_THREADS
    if is_small and device.kind != "cpu":
        return None
    importlib.import_module(f"{device.package}.variants")
    return _interpreters[device.backend]()
