"""Names that a package imports on first use, so that a program pays only for what it needs."""

import importlib
from collections.abc import Mapping
from typing import Any


def export_lazily(package: dict[str, Any], names_by_module: Mapping[str, str]) -> None:
    """Give a package's `globals()` the names of its modules, which are separated by spaces."""
    modules = {name: each for each, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package['__name__']}.{modules[name]}")
        package[name] = module if modules[name] == name else getattr(module, name)
        return package[name]

    package.update(__getattr__=load, __dir__=lambda: sorted({*package, *modules}))
