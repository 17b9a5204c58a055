"""Running the case of some number on a device."""

from itertools import compress

import numpy as np

import dualk
from dualk import ops
from dualk.dispatch.checking import flatten
from dualk.testing.guards import guarded_pool
from dualk.testing.mirror import Mirror, map_leaves
from dualk.testing.trials import Reference, Trial, assert_close
from tests.fuzz.calls import DRAWERS, arguments_for
from tests.fuzz.draw import Draw
from tests.helpers.fusible_programs import Program
from tests.helpers.harness import HostMirror


class Skipped(Exception):
    """The case was not run, for the reason given."""


def run_case(number, device, variant=None):
    """Raises if the device gets it wrong. Returns what ran, such as "copy tiled"."""
    draw = Draw(number)
    try:
        with np.errstate(all="ignore"):
            if draw.exact and not draw.is_plain and number % 2:
                return _run_fusible_program(number, draw, device)
            return _run_recording(draw, device) if draw.exact else _run_call(draw, device, variant)
    except Exception as error:
        options = f"--device {device.name} --case {number}" + f" --variant {variant}" * bool(
            variant
        )
        error.add_note(f"python -m tests.fuzz {options}")
        raise


def _run_call(draw, device, wanted):
    op = draw.subject
    try:
        arguments = arguments_for(op, draw)
    except MemoryError as error:
        raise Skipped("too large") from error
    on_host, times = draw.chance(0.15) and draw.may_be_on_host, draw.pick(1, 1, 1, 1, 1, 3)
    try:
        with guarded_pool(device):
            mirror = HostMirror(draw.sampler, device) if on_host else Mirror(draw.sampler, device)
            names = ops.variants(op, **mirror.of(arguments), device=device)
            names = [name for name in names if name not in draw.avoided and wanted in (None, name)]
            if wanted and not names:
                raise Skipped(f"not for {wanted}")
            variant = draw.pick(*names)
            trial = Trial(op, draw.sampler, arguments, any_nan=True)
            trial.run(mirror, device, variant, times=times)
    except Skipped:
        raise
    except Exception as error:
        error.add_note(_describe(op, arguments, draw) + " on the host" * on_host)
        raise
    return f"{op} {variant if trial.has_work else '(empty)'}"


def _run_recording(draw, device):
    """Calls on shared memory, replayed, must give what NumPy gives when it makes them in order.

    All values are whole numbers, so the order of a sum does not show, and errors cannot grow.
    """
    cheap = [op for op in sorted(DRAWERS) if not op.startswith(("conv2d", "matmul"))]
    # Random values are no whole numbers.
    cheap.remove("random")
    if draw.is_plain:
        # It has a kernel for each kind of layout.
        cheap.remove("apply")
    subjects = [*cheap, draw.compiled("further op", *cheap, *sorted({*DRAWERS} - {"random"}))]
    subjects = draw.shuffled(subjects)[: draw.between(1, len(subjects))]
    program = []
    for op in (draw.pick(*subjects) for _ in range(draw.between(2, 8))):
        draw.next_call()
        program.append((op, DRAWERS[op](draw)))
    program, times, expected = _exact_part(draw, program)
    try:
        with guarded_pool(device):
            mirror = Mirror(draw.sampler, device)
            with dualk.record(device) as step:
                results = [getattr(ops, op)(**mirror.of(arguments)) for op, arguments in program]
            mirror.assert_unchanged()
            step(times)
            for actual, wanted in zip(mirror.read(flatten(results)), expected, strict=True):
                for got, value in zip(actual, wanted, strict=True):
                    assert_close(got, value, 0)
    except Exception as error:
        error.add_note("\n".join(_describe(*call, draw) for call in program) + f"\n{times} times")
        raise
    return _how_it_ran(step)


def _run_fusible_program(number, draw, device):
    """Long enough, and on large enough arrays, for tiles and for several fused launches."""
    dtype = draw.compiled("dtype", np.float32, np.float64 if device.has_float64 else np.float32)
    # A program with temporaries mostly needs a kernel of its own.
    program = Program(number, dtype, draw.pick(70, 600), temporaries=number % 50 == 1)
    with guarded_pool(device):
        return _how_it_ran(program.check(device))


def _how_it_ran(step):
    return "recording" + " fused" * ("fused" in str(step))


def _exact_part(draw, program):
    """The calls whose results are exact, how often they can run and stay so, and the outcome."""
    truth = Mirror(draw.sampler, "numpy")
    references = [Reference(op, truth.of(arguments)) for op, arguments in program]
    kept = list(map(_run_if_exact, references))
    program, references = list(compress(program, kept)), list(compress(references, kept))
    outputs = [output for reference in references for output in reference.outputs]
    once = truth.read(outputs)
    if draw.chance(0.3) and all(map(_run_if_exact, references)):
        return program, 2, truth.read(outputs)
    return program, 1, once


def _run_if_exact(reference):
    """A sum of whole numbers that may not be half a unit off is too small to be rounded."""
    is_exact = all(each is None or np.all(each < 0.5) for each in reference.allowed_errors())
    if is_exact:
        reference.run()
    return is_exact


def _describe(op, arguments, draw):
    mirror = Mirror(draw.sampler, "numpy")

    def describe(value):
        if (location := mirror.locate(value)) is None:
            return value
        return "<{0.dtype} {0.shape} strides {0.strides} at {1}:{2}>".format(value, *location)

    with np.printoptions(threshold=12):
        return f"{op}: {map_leaves(describe, arguments)}".replace("'", "")
