"""Names in version-1 pickles whose modules have moved since. They go on loading from here."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED: dict[str, dict[str, str]] = {
    "dualk.backend": {
        "Device": "runtime.device.Device",
        "DeviceError": "runtime.device.DeviceError",
    },
    "dualk.discovery": {
        name: f"runtime.discovery.{name}" for name in ("device", "devices", "device_like")
    },
    "dualk.merging": {},
    "dualk.merging.host": {"call_on_host": "recording.host_calls.call_on_host"},
    "dualk.merging.report": {"Row": "recording.report.Row", "Table": "recording.report.Report"},
    "dualk.specs": {},
    "dualk.specs.conv2d_backward": {"Gradients": "ops.convolution.conv2d_backward.Gradients"},
}


class _Importer:
    """A finder and loader of the old modules, which Python asks when all others have failed."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do."""

    def exec_module(self, module: ModuleType) -> None:
        for old, new in _MOVED[module.__name__].items():
            home, _, name = new.rpartition(".")
            setattr(module, old, getattr(import_module(f"dualk.{home}"), name))


def install() -> None:
    sys.meta_path.append(_Importer())
