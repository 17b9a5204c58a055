"""An op's reference as a variant, which is how the numpy device runs it."""

from collections.abc import Callable, Mapping
from typing import Any

from dualk.arrays.array import Array
from dualk.arrays.layout import view_of_address
from dualk.arrays.ragged import Ragged
from dualk.dispatch.plans import Plan, Variant, WholeCall
from dualk.runtime.device import Command, Device


def reference_variant(reference: Callable[..., None]) -> Variant:
    def plan_reference(problem: object, device: Device) -> Plan:
        plan = Plan(device)
        plan.call(_command, reference, WholeCall())
        return plan

    return Variant("reference", plan_reference)


def on_host(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments on the numpy device, as a reference takes them: ndarrays and lists."""

    def convert(value: Any) -> Any:
        if isinstance(value, Array):
            return view_of_address(value.pointer.address, value.shape, value.strides, value.dtype)
        return [convert(item) for item in value] if isinstance(value, Ragged) else value

    return {name: convert(value) for name, value in arguments.items()}


def _command(reference: Callable[..., None], arguments: Mapping[str, Any]) -> Command:
    views = on_host(arguments)
    return lambda stream: reference(**views)
