"""What is true of each op on every device: a module named after the op, with its `SPEC`."""

import importlib
from functools import cache

from dualk.specs.base import Spec


def names() -> list[str]:
    from dualk import ops

    functions = [f for f in vars(ops).values() if getattr(f, "__module__", None) == ops.__name__]
    return [function.__name__ for function in functions if function is not ops.variants]


@cache
def get(op: str) -> Spec:
    return importlib.import_module(f"{__name__}.{op}").SPEC
