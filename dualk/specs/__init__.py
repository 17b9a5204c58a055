"""What is true of each op on every device: a module named after the op, with its `SPEC`."""

import importlib
import pkgutil
from functools import cache

from dualk.specs.base import Spec


@cache
def names() -> list[str]:
    from dualk import ops

    return [module.name for module in pkgutil.iter_modules(__path__) if hasattr(ops, module.name)]


@cache
def get(op: str) -> Spec:
    return importlib.import_module(f"{__name__}.{op}").SPEC
