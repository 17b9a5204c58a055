import json

import numpy as np
import pytest

import dualk
from dualk import Op, dispatch, ops
from dualk.dispatch import tuned as store
from dualk.dispatch.op import PreparedCall
from dualk.dispatch.plans import Plan, Variant
from dualk.ops.convolution.planning.methods import Method, backward_variants
from dualk.testing import Sampler
from dualk.testing.mirror import Mirror
from dualk.tuning import search, suite
from kernels_cl.convolution import METHODS
from tests.helpers.devices import launches
from tests.helpers.subprocesses import ROOT, run_python
from tests.helpers.suites import case_id, every_sample

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def rivals(device, monkeypatch):
    """Three variants of every op: a slow default, a quick one, and a quicker one that is wrong."""
    variants = Op.variants

    def plan_times(op, times):
        def plan(problem, device):
            *_, general = (each for each in variants(op, device) if each.supports(problem, device))
            result = general.plan(problem, device)
            result.launches *= times
            return result

        return plan

    def rivals_of(op, on):
        if on is not device:
            return variants(op, on)
        quick = Variant("quick", plan_times(op, 1), prefers=lambda *_: False)
        wrong = Variant("wrong", lambda problem, device: Plan(device))
        return [Variant("slow", plan_times(op, 20)), wrong, quick]

    monkeypatch.setattr(Op, "variants", rivals_of)
    dispatch.forget_plans()
    yield device
    dispatch.forget_plans()


def test_the_fastest_right_variant_becomes_the_default_for_its_kind(rivals):
    A, x, y = (dualk.asarray(normal(*shape), device=rivals) for shape in ((40, 60), (60,), (40,)))
    assert launches(rivals, ops.multi_gemv, A, x, y) == 20
    with pytest.warns(RuntimeWarning, match="'wrong' gave a wrong result"):
        tuning = dualk.tune(ops.multi_gemv, A, x, y)
    assert (tuning.variant, list(tuning.seconds)) == ("quick", ["slow", "quick"])
    assert launches(rivals, ops.multi_gemv, A, x, y) == 1
    assert (
        ops.variants("multi_gemv", normal(41, 59), normal(59), normal(41), device=rivals)[0]
        == "quick"
    )
    assert ops.variants("multi_gemv", A[:3], x, y[:3])[0] == "slow"


@pytest.mark.parametrize("make", [dualk.asarray, dualk.ragged])
def test_a_variant_gets_no_credit_for_what_another_left_in_a_new_result(rivals, make):
    with pytest.warns(RuntimeWarning, match="'wrong' gave a wrong result"):
        tuning = dualk.tune(ops.reduce, make(normal(3, 20, 10), device=rivals), axis=0)
    assert "wrong" not in tuning.seconds


CALLS = {
    "apply": lambda new: ((np.multiply, [new(4, 5), new(5)]), {"out": new(4, 5)}),
    "apply_reduce": lambda new: ((np.multiply, [new(4, 5), new(5)]), {"axis": 0}),
    "reset": lambda new: ((new(5, 8)[:, 1:], 2), {"inc": True}),
    "copy": lambda new: (([new(6)], [new(6)]), {"inc": True}),
    "elementwise_inc": lambda new: ((new(4, 1), new(5), new(4, 5)), {}),
    "matmul": lambda new: ((new(4, 5), new(5, 3)), {"out": new(4, 3), "beta": 1}),
    "multi_gemv": lambda new: ((new(4, 5), new(5), new(4)), {"beta": 1}),
    "random": lambda new: ((new(4, 5), "normal"), {"seed": 3}),
    "reduce": lambda new: ((new(4, 5),), {"axis": 0, "out": new(5)}),
    "conv2d": lambda new: ((new(1, 2, 5, 5), new(3, 2, 3, 3)), {"out": new(1, 3, 3, 3)}),
    "conv2d_backward": lambda new: (
        (new(1, 3, 3, 3), (1, 2, 5, 5), new(3, 2, 3, 3)),
        {"wrt": ("x",)},
    ),
    "conv2d_transpose": lambda new: ((new(1, 3, 3, 3), new(3, 2, 3, 3)), {}),
}


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("op", CALLS)
def test_every_op_tunes_and_leaves_its_operands_alone(device, op, on_host):
    made = []

    def new(*shape):
        values = normal(*shape)
        made.append((values.copy() if on_host else dualk.asarray(values, device=device), values))
        return made[-1][0]

    args, kwargs = CALLS[op](new)
    names = ops.variants(op, *args, **kwargs, device=device)
    tuning = dualk.tune(getattr(ops, op), *args, **kwargs, device=device)
    assert list(tuning.seconds) == names
    assert ops.variants(op, *args, **kwargs, device=device)[0] == tuning.variant
    for array, values in made:
        np.testing.assert_array_equal(np.asarray(array), values)


def test_each_gradient_gets_its_own_fastest_method(opencl, monkeypatch):
    def method(name, slow_at):
        def add(plan, job):
            before = len(plan.launches)
            simple.add(plan, job)
            plan.launches[before:] *= 20 if job.direction in slow_at else 1

        return Method(name, add)

    (simple,) = (each for each in METHODS if each.name == "simple")
    variants = backward_variants([method("a", "xw"), method("b", "x"), method("c", "w")], None)
    monkeypatch.setattr(Op, "variants", lambda op, device: variants)
    # Launches stand in for the time, which a busy machine would blur.
    monkeypatch.setattr(search, "seconds_on_device", lambda device, command, runs: launched.pop())
    launched, start = [], PreparedCall.start

    def start_and_count(call, variant):
        launched.append(len(call.op.plan(call.call.problem, opencl, variant).launches))
        return start(call, variant)

    shapes = (1, 3, 3, 3), (1, 2, 5, 5), (3, 2, 3, 3)
    arrays = [dualk.asarray(normal(*shape), device=opencl) for shape in shapes]
    dispatch.forget_plans()
    with monkeypatch.context() as patch:
        patch.setattr(PreparedCall, "start", start_and_count)
        tuning = dualk.tune(ops.conv2d_backward, *arrays, wrt=("x", "w"))
    assert tuning.variant == "mixed x=c w=b"
    assert [tuning.seconds[name] for name in ("a", "b", "c", tuning.variant)] == [40, 21, 21, 2]
    assert ops.variants("conv2d_backward", *arrays, wrt=("x", "w"))[0] == tuning.variant
    for variant, count in (None, 2), ("mixed w=b", 21):
        with dualk.record(opencl) as step:
            ops.conv2d_backward(*arrays, wrt=("x", "w"), variant=variant)
        assert step.launches == count
    for name in "mixed x=d", "mixed bias=a", "mixed x", "a x=b":
        with pytest.raises(ValueError, match="cannot serve"):
            ops.conv2d_backward(*arrays, wrt=("x", "w"), variant=name)
    dispatch.forget_plans()


def test_a_file_of_version_1_is_read(rivals, tuning_file):
    kinds = {
        "conv2d": "x=float32[2,3,32,32]:axes(0,2,3,1) w=float32[4,3,3,3] stride=(2,1) "
        "padding=same dilation=1 groups=1 precision=full",
        "copy": "src=float32[2,3]:strided dst=float32:2*6 inc=False",
        "reduce": "x=float32[5] op=max keepdims=False",
    }
    winners = {op: {kind: "quick"} for op, kind in kinds.items()}
    winners["reduce"][kinds["reduce"].replace("max", "min")] = "a variant that is gone"
    devices = {f"{rivals.backend} {rivals.hardware}": winners}
    tuning_file.write_text(json.dumps({"version": 1, "devices": devices}))
    x, w = normal(2, 30, 30, 3).transpose(0, 3, 1, 2), normal(4, 3, 3, 3)
    assert ops.variants("conv2d", x, w, stride=(2, 1), padding="same", device=rivals)[0] == "quick"
    assert (
        ops.variants("copy", normal(2, 6)[:, :3], list(normal(2, 2, 3)), device=rivals)[0]
        == "quick"
    )
    assert ops.variants("reduce", normal(5), "max", device=rivals)[0] == "quick"
    assert ops.variants("reduce", normal(5), "min", device=rivals)[0] == "slow"


@pytest.mark.parametrize(
    "content",
    [b"", b'{"version": 1, "dev', b"\xff\xfe\0", b"[]", b'{"version": 1, "devices": {"a": 3}}'],
)
def test_a_damaged_file_gives_a_warning_and_is_never_lost(tuning_file, content):
    tuning_file.write_bytes(content)
    with pytest.warns(RuntimeWarning, match="damaged; using the default variants"):
        assert ops.reduce(np.float32([1, 2]), device="numpy") == 3
    with pytest.warns(RuntimeWarning, match="damaged; it was moved"):
        dualk.tune(ops.reduce, normal(3), device="numpy")
    assert tuning_file.with_suffix(".damaged").read_bytes() == content
    assert json.loads(tuning_file.read_text())["version"] == store.VERSION


def test_tuning_adds_to_what_is_stored(tuning_file):
    tuning_file.write_text('{"version": 1, "devices": {"cuda Other": {"copy": {"k": "v"}}}}')
    kinds = {dualk.tune(ops.reduce, normal(n), device="numpy").kind for n in (3, 4)}
    other, mine = json.loads(tuning_file.read_text())["devices"].values()
    assert other == {"copy": {"k": "v"}}
    assert set(mine["reduce"]) == kinds


def test_values_do_not_change_the_kind():
    calls = [{"x": normal(100), "value": value, "inc": False} for value in (0, 1.5, normal(100))]
    assert {Op.of(ops.reset).tuning_key(call) for call in calls} == {"x=float32[128] inc=False"}


def test_what_tune_refuses():
    with pytest.raises(TypeError, match=r"functions in dualk\.ops"):
        dualk.tune("reduce", normal(3))
    with pytest.raises(ValueError, match="variant cannot be given"):
        dualk.tune(ops.reduce, normal(3), variant="any")
    with pytest.raises(ValueError, match="nothing to tune"):
        dualk.tune(ops.reset, normal(0), device="numpy")
    with pytest.raises(RuntimeError, match="recording"), dualk.record("numpy"):
        dualk.tune(ops.reduce, normal(3))


def test_the_suite_holds_sound_calls_of_every_op():
    tuned = set()
    for op, arguments in suite.jobs(batch=1):
        given = arguments(lambda *shape: dualk.empty(shape, device="numpy"))
        assert ops.variants(op.__name__, **given) == ["reference"]
        tuned.add(op.__name__)
    assert tuned == set(CALLS) == set(ops.__all__) - {"variants"}


def test_tune_command(tmp_path):
    command = ["-m", "dualk", "tune", "--device", "numpy", "--op", "reduce"]
    assert "stored in" in run_python(*command, DUALK_CACHE_DIR=tmp_path)
    (by_op,) = json.loads((tmp_path / "tuning-v1.json").read_text())["devices"].values()
    assert list(by_op["reduce"].values()) == ["reference"] * 3


def test_a_winner_that_cannot_be_stored_holds_in_this_process(rivals, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(store, "path", lambda: tmp_path / "file/tuning.json")
    x = dualk.asarray(normal(300, 200), device=rivals)
    with pytest.warns(RuntimeWarning, match="wrong result"):  # noqa: SIM117
        with pytest.warns(RuntimeWarning, match="cannot be stored"):
            tuning = dualk.tune(ops.reduce, x)
    assert ops.variants("reduce", x)[0] == tuning.variant == "quick"


def test_kinds_keep_the_names_of_version_1():
    """The first release made the names, so newer samples have none."""
    stored = json.loads((ROOT / "tests/data/version-1-kinds.json").read_text())
    seen = 0
    for op, sample, dtype in every_sample():
        if (kind := stored.get(case_id(op, sample, dtype))) is not None:
            sampler = Sampler(dtype)
            operands = Mirror(sampler, "numpy").of(arguments := sample.arguments(sampler))
            stage = Op.named(op).prepare_call(**operands, device="numpy").stage
            assert Op.named(op).tuning_key(stage.arguments) == kind, arguments
            seen += 1
    assert seen > 0.9 * len(stored)
