"""From a call to its launches: op → spec → problem → variant → plan."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any

from dualk import recording, specs
from dualk.dispatch.merging import Part
from dualk.dispatch.op import Call
from dualk.dispatch.plans import Plan, Variant
from dualk.dispatch.repeats import Repeat, fingerprint
from dualk.dispatch.staging import Stage
from dualk.recording.entries import Entry, Launch
from dualk.runtime import discovery
from dualk.runtime.device import Device, chain
from dualk.runtime.lru import LruCache

_plans: LruCache[Plan] = LruCache(max_entries=2048, max_bytes=256 << 20)
_repeats: LruCache[Repeat] = LruCache(max_entries=4096, max_bytes=256 << 20)


def run(op: str, device: Any, variant: str | None, /, **arguments: Any) -> Any:
    """Run an op, or add it to this thread's recording."""
    if (into := recording.active.recording) is not None:
        return _record(into, op, device, variant, arguments)
    key = fingerprint((op, device, variant, *arguments.values()))
    repeat = _repeats.get(key)
    if repeat is not None and (result := repeat.run(arguments)) is not None:
        return result
    given = dict(arguments)
    stage, call = _prepare(op, device, arguments)
    tuned = _tuned_variant(stage.device, op, arguments) if variant is None else None
    plan = plan_for(op, call.problem, stage.device, variant, tuned)
    stage.take_snapshots()
    if repeat is not None and repeat.plan is not plan:
        repeat = None
    scratch = repeat.scratch if repeat else None
    if scratch is None and plan.scratch_bytes:
        scratch = stage.device.pool.take_for_one_call(plan.scratch_bytes)
    commands = plan.bind(call.arguments, scratch)
    stage.device.submit(chain(commands))
    stage.write_back()
    result = stage.returned(call.result)
    is_kept = key is not None and stage.repeatable
    if is_kept and (repeat := repeat or Repeat.of(plan, scratch, stage, given, result)):
        repeat.learn(stage.allocated, scratch, commands)
        _repeats.put(key, repeat, repeat.nbytes)
    return result


def _record(
    into: recording.Recording, op: str, device: Any, variant: str | None, arguments: dict[str, Any]
) -> Any:
    """Check a call now. One that may merge is planned later, when its company is known."""
    merging = specs.get(op).merging if into.merge and variant is None else None
    is_here = device is None or discovery.device(device) is into.device
    if merging and is_here and (part := merging.recognise(into.device, **arguments)):
        into.entries.append(Entry(op, part, _tuned_variant(into.device, op, arguments)))
        return part.writes[0]
    stage, call = _prepare(op, device, arguments)
    tuned = _tuned_variant(stage.device, op, arguments) if variant is None else None
    if merging and call.problem is not None and (part := merging.describe(call)):
        entry = Entry(op, part, tuned, call)
    else:
        plan = plan_for(op, call.problem, stage.device, variant, tuned)
        entry = Entry(op, Part.apart(call), work=[Launch(op, plan, call, calls=1)])
    stage.take_snapshots()
    if call.problem is not None:
        into.entries.append(entry)
    return stage.returned(call.result)


def prepare_call(op: str, /, *args: Any, **kwargs: Any) -> tuple[Stage, Call]:
    """Check a call, and bring its operands to the device. Nothing of the user's is written."""
    return _prepare(op, *bind(op, *args, **kwargs))


def bind(op: str, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The device that a call names, and all of its arguments as its spec takes them."""
    from dualk import ops

    if op not in specs.names():
        raise ValueError(f"there is no op {op!r}; the ops are {', '.join(specs.names())}")
    call = inspect.signature(getattr(ops, op)).bind(*args, **kwargs)
    call.apply_defaults()
    del call.arguments["variant"]
    return call.arguments.pop("device"), call.arguments


def variant_names(op: str, /, *args: Any, **kwargs: Any) -> list[str]:
    device, arguments = bind(op, *args, **kwargs)
    stage, call = _prepare(op, device, arguments)
    tuned = _tuned_variant(stage.device, op, arguments)
    return [variant.name for variant in ranked_variants(op, call.problem, stage.device, tuned)]


def _tuned_variant(device: Device, op: str, arguments: dict[str, Any]) -> str | None:
    # Imported on first use, which keeps `import dualk` quick.
    from dualk.dispatch.tuned import tuned_variant

    return tuned_variant(device, op, arguments)


def _prepare(op: str, device: Any, arguments: dict[str, Any]) -> tuple[Stage, Call]:
    into = recording.active.recording
    stage = Stage(arguments, device, into.device if into else None)
    return stage, specs.get(op).prepare(stage, **arguments)


def ranked_variants(
    op: str, problem: Hashable, device: Device, tuned: str | None = None
) -> list[Variant]:
    """The variants that can serve a problem, the default first."""
    variants = list(device.variants(op))
    if problem is None:
        return variants
    able = [variant for variant in variants if variant.supports(problem, device)]
    return sorted(able, key=lambda each: (each.name != tuned, not each.prefers(problem, device)))


def plan_for(
    op: str, problem: Hashable, device: Device, variant: str | None = None, tuned: str | None = None
) -> Plan:
    if not isinstance(variant, str | None):
        raise TypeError(f"variant must be a name, not {type(variant).__name__}")
    key = (op, problem, device, variant, tuned)
    plan = _plans.get(key)
    if plan is None:
        able = ranked_variants(op, problem, device, tuned)
        chosen = next((each for each in able if variant in (None, each.name)), None)
        if chosen is None:
            raise ValueError(
                f"variant {variant!r} cannot serve this call of {op} on {device.name}; "
                f"these can: {', '.join(each.name for each in able)}"
            )
        plan = Plan(device) if problem is None else chosen.plan(problem, device)
        plan.variant = chosen.name
        _plans.put(key, plan, plan.table_bytes)
    return plan


def forget_plans() -> None:
    """Drop every cached plan, and with it the device memory that it holds."""
    _repeats.clear()
    _plans.clear()
