"""Ops, and the way of a call: checks → problem → variant → plan → launches."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

from dualk.arrays.borrower import Borrower
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.fingerprints import ArrayOrRagged, fingerprint, layout_fingerprint
from dualk.dispatch.merging import Merging
from dualk.dispatch.plans import Plan, Variant, with_named_settings
from dualk.dispatch.reference import reference_variant
from dualk.dispatch.shortcuts import BoundCall, CheckedCall, Run
from dualk.dispatch.staging import Stage
from dualk.dispatch.tuned import winners
from dualk.dispatch.tuning_keys import Describe, tuning_key
from dualk.runtime import garbage, pool
from dualk.runtime.device import Device, KernelTooLarge
from dualk.runtime.lru import LruCache
from dualk.runtime.recorder import active

_FLOPS_FOR_A_BYTE = 16
"""Roughly how many a device does in the time that it takes to move a byte."""
_MOST_CALLS = 4096

_plans: LruCache[Plan] = LruCache(max_entries=2048, max_bytes=256 << 20)
_checked_calls: LruCache[CheckedCall] = LruCache(max_entries=_MOST_CALLS, max_bytes=256 << 20)
_bound_calls: LruCache[BoundCall] = LruCache(max_entries=_MOST_CALLS, max_bytes=256 << 20)
_lately_seen: set[int] = set()

plan_caches: list[LruCache[Any] | dict[Any, Any]] = [_bound_calls, _checked_calls, _plans]
"""All that hold plans. A client that keeps plans adds its own."""


def forget_plans() -> None:
    """Drop every cached plan, and with it the device memory that it holds."""
    for each in plan_caches:
        each.clear()


pool.cache_clearers.append(forget_plans)


def _is_first_sight(views: Hashable) -> bool:
    """Whether these operands have not come lately. Most never come again, and need no BoundCall."""
    if (number := hash(views)) in _lately_seen:
        return False
    if len(_lately_seen) >= _MOST_CALLS:
        _lately_seen.clear()
    _lately_seen.add(number)
    return True


class Op:
    """An operation on arrays: its spec, which holds on every device, and each back end's variants.

    Defining one gives its function dispatch, a place in recordings, and tuning. The manual's page
    "Adding a kernel" has a whole example.

    Parameters
    ----------
    function : callable
        The public function, which gives the op its name. Its last two parameters are `device` and
        `variant`, and it passes all its arguments to `run`, in order.
    prepare : callable
        Takes a Stage and the other arguments by name. It checks them, allocates the outputs that
        were not given, writes nothing, and returns a Call. Its answer may depend on the operands'
        layouts and on how they overlap, but not on their addresses.
    reference : callable
        Takes a Call's arguments as ndarrays and lists, works in float64, and writes the outputs.
    cost : callable
        Takes a problem, and returns its Cost.
    tolerance : callable, optional
        Takes what `reference` does, and returns the error allowed in each output array. Without
        it, kernels must give the reference's bits.
    tuning_key : mapping, optional
        For some arguments, how they count towards the kind of call that a tuned variant holds for:
        a function from `dualk.dispatch.tuning_keys`. By default an array counts by its layout, and
        anything else by its value.
    merging : Merging, optional
        How recorded calls become one. Without it, each keeps its own launches.
    without_scalars : callable, optional
        Takes all the arguments, and returns them with zeros for the scalars that `Call.scalars`
        can work out again. A call that differs only in those then skips the checks.
    """

    _by_name: ClassVar[dict[str, Op]] = {}

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        prepare: Callable[..., Call],
        reference: Callable[..., None],
        cost: Callable[[Any], Cost],
        tolerance: Callable[..., list[Any]] | None = None,
        tuning_key: Mapping[str, Describe] | None = None,
        merging: Merging | None = None,
        without_scalars: Callable[..., Sequence[Any]] | None = None,
    ):
        self.name = function.__name__
        self.function = function
        self.prepare = prepare
        self.reference = reference
        self.cost = cost
        self.tolerance = tolerance
        self.merging = merging
        self._without_scalars = without_scalars
        self._describers = dict(tuning_key or {})
        self._signature = inspect.signature(function)
        self._parameters = [*self._signature.parameters][:-2]
        self._loaders: dict[str, Callable[[], Sequence[Variant]]] = {}
        if [*self._signature.parameters][-2:] != ["device", "variant"]:
            raise TypeError(f"the last two parameters of {self.name} must be device and variant")
        if unknown := self._describers.keys() - self._parameters:
            raise ValueError(f"tuning_key names {min(unknown)}, which {self.name} does not take")
        # The same module may define it again, as a notebook's cell does.
        if (home := self._by_name.get(self.name, self).function.__module__) != function.__module__:
            raise ValueError(f"there is an op {self.name!r} already, in {home}")
        self._by_name[self.name] = self
        self.register("numpy", lambda: [reference_variant(reference)])

    def __repr__(self) -> str:
        return f"<Op {self.name}>"

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Op:
        """The op behind a public function, as in `Op.of(dualk.ops.reduce)`."""
        op = cls._by_name.get(getattr(function, "__name__", ""))
        if op is None or op.function is not function:
            raise TypeError(
                f"op must be one of the functions in dualk.ops, or an Op's, not {function!r}"
            )
        return op

    @classmethod
    def call_of(cls, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PreparedCall:
        """`prepare_call`, for an op's function or for an object that makes such calls itself."""
        prepare = getattr(function, "prepare_call", None) or cls.of(function).prepare_call
        return prepare(*args, **kwargs)

    @classmethod
    def named(cls, name: str) -> Op:
        """The op of that name, among those that have been imported."""
        if name not in cls._by_name:
            names = ", ".join(sorted(cls._by_name))
            raise ValueError(f"there is no op {name!r}; the ops are {names}")
        return cls._by_name[name]

    def register(self, backend: str, load_variants: Callable[[], Sequence[Variant]]) -> None:
        """Give the op its variants on a back end.

        Parameters
        ----------
        backend : str
            "cuda" or "opencl".
        load_variants : callable
            Returns the variants, best first; the last must support every problem. It is called
            when they are first needed, so it may import the back end's compiler.
        """
        if backend in self._loaders:
            raise ValueError(f"{self.name} has variants for {backend} already")
        self._loaders[backend] = cache(garbage.uncollected()(load_variants))

    def variants(self, device: Device) -> Sequence[Variant]:
        """All of its variants on a device."""
        if device.package is not None:
            importlib.import_module(f"{device.package}.variants")
        if device.backend not in self._loaders:
            raise NotImplementedError(f"{self.name} has no kernels for {device.name}")
        return self._loaders[device.backend]()

    def run(self, *values: Any) -> Any:
        """Run a call, or add it to this thread's recording. `values` are all of its arguments."""
        if active.recorder is not None:
            return active.recorder.add_call(self, values[-2], values[-1], self._named(values))
        views = fingerprint(self, values)
        bound = _bound_calls.get(views)
        if bound is not None and (result := bound.run(values)) is not None:
            return result
        return self._run_on_new_views(values, views, bound)

    def _run_on_new_views(
        self, values: Sequence[Any], views: Hashable, bound: BoundCall | None
    ) -> Any:
        """Run a call whose operands or outputs lie elsewhere than last time, or that is new."""
        borrower, imported = Borrower(), values
        layouts, operands = self._layouts_of(values)
        if layouts is None:
            imported = borrower.import_values(self._parameters, values)
            if borrower.loans:
                layouts, operands = self._layouts_of(imported)
        checked = _checked_calls.get(layouts)
        if checked is not None and self._without_scalars:
            checked = checked.with_scalars_of(imported)
        if checked is not None:
            run = checked.run(operands)
            result = checked.result(values, run.outputs)
            borrower.hand_back()
            if bound is None and _is_first_sight(views):
                return result
        else:
            prepared = self.check(imported[-2], self._named(imported), borrower)
            run = prepared.start(imported[-1])
            prepared.stage.write_back()
            result = prepared.stage.returned(prepared.call.result)
            checked = None
            if layouts is not None or views is not None:
                given = dict(zip(self._parameters, values, strict=False))
                checked = CheckedCall.of(
                    prepared.stage, prepared.call, run, operands if layouts else [], given, result
                )
            if checked is None:
                return result
            if layouts is not None and checked.sources is not None:
                _checked_calls.put(layouts, checked, checked.plan.table_bytes)
        if views is not None:
            if bound is None or bound.plan is not checked.plan:
                bound = BoundCall(checked, operands, borrower)
                _bound_calls.put(views, bound, checked.plan.table_bytes + 8 * len(operands))
            bound.remember(run)
        return result

    def _layouts_of(self, values: Sequence[Any]) -> tuple[Hashable, list[ArrayOrRagged]]:
        general = self._without_scalars(*values) if self._without_scalars else values
        return layout_fingerprint(self, general)

    def check(
        self, device: Any, arguments: dict[str, Any], borrower: Borrower | None = None
    ) -> PreparedCall:
        """Check a call's arguments, and bring its operands to the device. Nothing is written."""
        stage = Stage(arguments, device, active.recorder, borrower)
        call = self.prepare(stage, **arguments)
        stage.check_outputs_apart()
        return PreparedCall(self, stage, call, self.tuned_variant(stage.device, arguments))

    def prepare_call(self, /, *args: Any, **kwargs: Any) -> PreparedCall:
        """`check`, for arguments as the public function takes them."""
        call = self._signature.bind(*args, **kwargs)
        call.apply_defaults()
        return self.check(call.arguments["device"], self._named([*call.arguments.values()]))

    def tuning_key(self, arguments: Mapping[str, Any]) -> str:
        """The name of a call's kind, which shares a tuned variant."""
        return tuning_key(arguments, self._describers)

    def tuned_variant(self, device: Device, arguments: Mapping[str, Any]) -> str | None:
        """The name of the variant that tuning has chosen for a call, if any."""
        by_kind = winners(device, self.name)
        return by_kind.get(self.tuning_key(arguments)) if by_kind else None

    def ranked_variants(
        self, problem: Hashable, device: Device, tuned: str | None = None
    ) -> list[Variant]:
        """The variants that support a problem. The first is the `tuned` one, or the rules'."""
        variants = with_named_settings(self.variants(device), tuned or "")
        if problem is None:
            return variants
        able = [variant for variant in variants if variant.supports(problem, device)]
        return sorted(
            able, key=lambda each: (each.name != tuned, not each.prefers(problem, device))
        )

    def plan(
        self,
        problem: Hashable,
        device: Device,
        variant: str | None = None,
        tuned: str | None = None,
    ) -> Plan:
        """The loaded plan of the `variant`, or else of the default. It is made only once."""
        if not isinstance(variant, str | None):
            raise TypeError(f"variant must be a name, not {type(variant).__name__}")
        key = self, problem, device, variant or tuned, variant is None
        plan = _plans.get(key)
        if plan is None:
            plan = self._new_plan(problem, device, variant, tuned)
            _plans.put(key, plan, plan.table_bytes)
        return plan

    def _new_plan(
        self, problem: Hashable, device: Device, variant: str | None, tuned: str | None
    ) -> Plan:
        """A loaded plan, made again with lower limits if a kernel turns out not to fit."""
        limited: Any = device
        while True:
            try:
                plan = self._plan_within_limits(problem, limited, variant, tuned)
            except KernelTooLarge as error:
                if error.value >= getattr(limited, error.limit):
                    raise
                limited = _LimitedDevice(limited, **{error.limit: error.value})
                able = self.ranked_variants(problem, limited, variant)
                if not any(variant in (None, each.name) for each in able):
                    raise
            else:
                plan.device = device
                return plan

    def _plan_within_limits(
        self, problem: Hashable, device: Device, variant: str | None, tuned: str | None
    ) -> Plan:
        able = self.ranked_variants(problem, device, variant or tuned)
        chosen = next((each for each in able if variant in (None, each.name)), None)
        if chosen is None:
            raise ValueError(
                f"variant {variant!r} cannot serve this call of {self.name} on {device.name}; "
                f"these can: {', '.join(each.name for each in able)}"
            )
        plan = Plan(device)
        if problem is not None:
            plan, cost = chosen.plan(problem, device), self.cost(problem)
            plan.work = int(cost.bytes + cost.flops // _FLOPS_FOR_A_BYTE)
        plan.variant = chosen.name
        plan.load()
        return plan

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        """The arguments but for `device` and `variant`, by name."""
        return dict(zip(self._parameters, values[:-2], strict=True))


class _LimitedDevice:
    """A device with lower limits, for one plan. So no other plan depends on the order of calls."""

    def __init__(self, device: Device, **limits: int):
        vars(self).update(limits, _device=device)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)


class PreparedCall(NamedTuple):
    """A call that has passed its checks, and whose operands are on its device."""

    op: Op
    stage: Stage
    call: Call
    tuned: str | None
    """The variant that tuning has chosen for it."""

    def variants(self) -> list[Variant]:
        """Those that support it, the default first."""
        return self.op.ranked_variants(self.call.problem, self.stage.device, self.tuned)

    def plan(self, variant: str | None = None) -> Plan:
        """Its plan. Then the snapshots of its inputs are taken, so the plan must run next."""
        plan = self.op.plan(self.call.problem, self.stage.device, variant, self.tuned)
        self.stage.take_snapshots()
        return plan

    def start(self, variant: str | None = None) -> Run:
        """Queue its launches."""
        plan = self.plan(variant)
        return Run.start(plan, plan.values_for(self.call.arguments), self.stage.allocated)
