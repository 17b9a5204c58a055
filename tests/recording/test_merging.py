"""Recordings give the result of their calls in order, in few launches."""

import itertools

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.arrays import dtypes
from dualk.recording.dependence import dependences
from dualk.recording.fusing import fused
from tests.helpers.programs import Program

pytestmark = pytest.mark.usefixtures("without_fusion")


def calls_of(step):
    """The op and the number of recorded calls of each row that `print` shows."""
    rows = [line.split() for line in str(step).splitlines()[2:]]
    return [(row[0], int(row[-3].replace(",", ""))) for row in rows]


@pytest.fixture
def put(device):
    return lambda values, dtype=np.float32: dualk.asarray(values, dtype, device=device)


@pytest.mark.parametrize("fuses", [False, True])
def test_random_programs_match_numpy(device, fuses, monkeypatch):
    if fuses:
        monkeypatch.setattr("dualk.recording.planning.fused", fused)
    merged = 0
    for seed in range(60 if device.backend == "numpy" else 20):
        program = Program(seed, device)
        with dualk.record(device) as step:
            program.record()
        step(times=2)
        program.check(replays=2)
        merged += sum(calls - 1 for _, calls in calls_of(step) if calls)
    assert merged > 100


def test_a_model_of_small_signals_takes_a_launch_for_each_op(device, put):
    rng = np.random.default_rng(0)
    hosted = [
        (rng.normal(size=(n, 3)), rng.normal(size=3), rng.normal(size=n)) for n in range(1, 30)
    ]
    units = [(*map(put, each), put(each[2]), put(each[2])) for each in hosted]
    with dualk.record(device) as step:
        for n, (A, x, gain, y, out) in enumerate(units, 1):
            ops.reset(y, n)
            ops.multi_gemv(A, x, y, alpha=n, beta=1)
            ops.multi_gemv(A, x, y, alpha=n, beta=1)
            ops.elementwise_inc(gain, y, out, alpha=-n)
    assert calls_of(step) == [("reset", 29), ("multi_gemv", 58), ("elementwise_inc", 29)]
    step()
    for n, ((A, x, gain), unit) in enumerate(zip(hosted, units, strict=True), 1):
        expected = gain - n * gain * (n + 2 * n * A @ x)
        np.testing.assert_allclose(unit[-1].numpy(), expected, rtol=1e-4, atol=1e-3)


def test_like_calls_at_different_depths_wait_for_each_other(device):
    a, b, c, d, e = (dualk.zeros(4, device=device) for _ in range(5))
    with dualk.record(device) as step:
        ops.elementwise_inc(a, a, b)
        ops.reset(c, 2)
        ops.copy(c, d)
        ops.elementwise_inc(d, d, e)
    assert calls_of(step) == [("reset", 1), ("copy", 1), ("elementwise_inc", 2)]


VIEWS = {
    "rows": lambda m: [*m],
    "columns": lambda m: [*m.T],
    "interleaved": lambda m: [m.reshape(-1)[i::60] for i in range(60)],
    "tiles": lambda m: [m[i : i + 8, j : j + 4] for i in range(0, 40, 8) for j in range(0, 24, 4)],
    "halves": lambda m: [row[i::2] for row in m for i in (0, 1)],
    "last axis": lambda m: [m.reshape(5, 8, 24)[::-1, :, i] for i in range(24)],
}


@pytest.mark.parametrize("cut", VIEWS.values(), ids=VIEWS)
def test_views_of_one_buffer_are_independent(device, cut):
    buffer, expected = dualk.zeros((40, 24), device=device), np.ones((40, 24))
    with dualk.record(device) as step:
        ops.reset(buffer, 1)
        for n, (view, hosted) in enumerate(zip(cut(buffer), cut(expected), strict=True)):
            ops.reset(view, n, inc=True)
            hosted += n
        total = ops.reduce(buffer)
    assert calls_of(step) == [("reset", 1), ("reset", n + 1), ("reduce", 1)]
    step()
    assert (buffer.numpy() == expected).all() and float(total) == expected.sum()


def test_sums_keep_their_order_and_their_rounding(device, put):
    wide, narrow = put([0]), put([2048], np.float16)
    with dualk.record(device) as step:
        for term in 1, 2**25, -(2**25), 3:
            ops.reset(wide, term, inc=True)
        for _ in range(2):
            ops.reset(narrow, 1, inc=True)
    step()
    assert (wide.numpy()[0], narrow.numpy()[0]) == (3, 2048)
    assert ("reset", 4) in calls_of(step)


def test_products_join_a_sum_only_with_its_alpha(device, put):
    A, x, y = put([[1, 2]]), put([3, 4]), put([np.nan])
    with dualk.record(device) as step:
        ops.multi_gemv(A, x, y, gamma=100)
        ops.multi_gemv(A, x, y, beta=1)
        ops.multi_gemv(A, x, y, beta=1, alpha=2)
        ops.multi_gemv(A, x, y, beta=1, alpha=2, gamma=1)
    step()
    assert y.numpy().tolist() == [167]
    assert [calls for _, calls in calls_of(step)] == [3, 0, 1]


def test_each_value_keeps_its_bits(device):
    values = np.array([0.0, -0.0, np.inf, 1e30, 0.1, 0], np.float32)
    values.view(np.uint32)[-1] = 0x7FC01234
    x = dualk.empty((6, 3), device=device)
    with dualk.record(device) as step:
        for row, value in zip(x, values, strict=True):
            ops.reset(row, value)
        for value in 0.0, -0.0:
            ops.reset(x[1, 0], value)
    step()
    assert x.numpy().tobytes() == np.repeat(values, 3).tobytes()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_merging_changes_no_value_in_any_dtype(dtype):
    def run(merge):
        x = dualk.asarray(np.arange(24).reshape(8, 3) % 5, dtype, device="numpy")
        with dualk.record("numpy", merge=merge) as step:
            for row, value in enumerate([0.3, 1, np.float32(2.7)]):
                ops.reset(x[row], value, inc=True)
                ops.copy(x[7], x[row], inc=True)
                if dtype in dtypes.FLOATS:
                    ops.elementwise_inc(0.7, x[7], x[row], alpha=value)
                    ops.elementwise_inc(x[6], x[7], x[row], alpha=value)
                    ops.multi_gemv(x[6:].T, x[7, 1:], x[3 + row], alpha=value, gamma=0.1)
        step()
        return x.numpy().tobytes(), step.launches

    (merged, fewer), (plain, more) = run(True), run(False)
    assert merged == plain and fewer < more


def test_a_named_variant_is_used_or_refused_at_its_call(device):
    rows = [*dualk.zeros((3, 4), device=device)]
    variant = ops.variants("reset", rows[0])[-1]
    with dualk.record(device) as step:
        for row in rows:
            ops.reset(row, 1, variant=variant)
        with pytest.raises(ValueError, match="variant 'fastest' cannot serve"):
            ops.reset(rows[0], variant="fastest")
    assert [line.split()[1] for line in str(step).splitlines()[2:]] == [variant] * 3


def test_what_eager_calls_refuse_is_refused_at_the_recorded_call(device):
    """Calls that may merge have a quick check of their own, which must let no error by."""
    v, m = dualk.zeros(3, device=device), dualk.zeros((3, 3), device=device)
    frozen = v[...]
    frozen.writeable = False
    odd = [v[:2], m[:2], m[None], v[0], v.broadcast_to((3, 3)), v[0].broadcast_to((3,)), frozen]
    odd += [dualk.zeros(3, dtype, device=device) for dtype in ("f2", "i4")]
    odd += [None, "1", 1j, 1.5, 10**400]
    if device.backend != "numpy":
        odd.append(dualk.zeros(3, device="numpy"))
    calls = {
        "reset": {"x": v, "value": 1, "inc": True},
        "copy": {"src": m[0], "dst": v, "inc": True, "k": 0, "triangle": None},
        "elementwise_inc": {"a": m[0], "x": m[1], "y": v, "alpha": 2},
        "multi_gemv": {"A": m, "x": m[0], "y": v, "alpha": 2, "beta": 1, "gamma": 0, "y_in": None},
    }
    refused = 0
    for (op, given), value in itertools.product(calls.items(), odd):
        for name in given:
            arguments = given | {name: value}
            try:
                ops.variants(op, **arguments)
            except (TypeError, ValueError) as error:
                refused += 1
                with pytest.raises(type(error)), dualk.record(device):
                    getattr(ops, op)(**arguments)
                    pytest.fail(f"{op} took {name}={value!r}")
    assert refused > 150


def test_recordings_in_a_recording_merge_once_and_loops_keep_their_launches(device):
    x = dualk.zeros((2, 3), device=device)
    parts = []
    for row in x:
        with dualk.record(device) as part:
            ops.reset(row, 1, inc=True)
        parts.append(part)
    with dualk.record(device) as step:
        for part in parts:
            part()
        parts[0](times=3)
        ops.copy(x[0, 0], x[1, 0])
    step()
    assert calls_of(step) == [("reset", 2), *[("reset", 1)] * 3, ("copy", 1)]
    assert x.numpy().tolist() == [[4, 4, 4], [4, 1, 1]]


def test_merging_can_be_turned_off(device):
    with dualk.record(device, merge=False) as step:
        for row in dualk.zeros((3, 4), device=device):
            ops.reset(row)
    assert calls_of(step) == [("reset", 1)] * 3


def test_the_graph_grows_as_the_calls_do():
    """Every row waits for every reader of the whole, and they for every row."""
    x = dualk.zeros((300, 2), device="numpy")
    totals = dualk.zeros(300, device="numpy")
    with dualk.record("numpy") as step:
        for _ in range(2):
            for row in x:
                ops.reset(row, 1, inc=True)
            for total in totals:
                ops.reduce(x, out=total)
    assert len(dependences(step._collector.entries, range(1200)).edges) < 8 * 1200
    step()
    assert (totals.numpy() == 1200).all()


def test_large_calls_stay_apart_and_keep_their_place():
    x = dualk.zeros((3, 300, 300), device="numpy")
    rows = dualk.Ragged.from_stack(x[0])
    with dualk.record("numpy") as step:
        ops.reset(x[0, 0], 1)
        ops.reset(rows, 2, inc=True)
        ops.reset(x[0, 1], 5, inc=True)
        for turned in x[1:]:
            ops.copy(x[0].T, turned)
    step()
    assert [calls for _, calls in calls_of(step)] == [1] * 5
    assert x.numpy()[2, 0, :3].tolist() == [3, 7, 2]


@pytest.mark.parametrize("inc", [False, True])
@pytest.mark.parametrize("src_index", [None, [4, -1, 0], np.array([1, 0, 1, 0, 1], bool)])
@pytest.mark.parametrize("dst_index", [None, [2, 0, -2], np.uint8([0, 1, 2])])
def test_indexed_copies_match_calls_at_once(inc, src_index, dst_index):
    def copies(memory):
        for row in range(3):
            src = memory[row, : 3 if src_index is None else 5]
            for dst in memory[row + 3, :3], memory[row, 1:4]:
                ops.copy(src, dst, inc=inc, src_index=src_index, dst_index=dst_index)

    values = np.arange(60, dtype=np.float32).reshape(6, 5, 2)
    recorded, expected = (dualk.asarray(values, device="numpy") for _ in range(2))
    with dualk.record("numpy") as step:
        copies(recorded)
    step()
    copies(expected)
    np.testing.assert_array_equal(recorded.numpy(), expected.numpy())


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ({"src_index": [0, 1, 3]}, IndexError, "src_index holds 3"),
        ({"src_index": [0, 1, 2**70]}, IndexError, "src_index must hold integers"),
        ({"dst_index": np.ones(3)}, IndexError, "dst_index must hold integers"),
        ({"dst_index": [0, 1, -2]}, ValueError, "repeats a row"),
        ({"src_index": [0, 1]}, ValueError, "does not broadcast"),
    ],
)
def test_a_wrong_index_raises_at_its_call(indices, error, message):
    src, dst = (dualk.zeros(3, device="numpy") for _ in range(2))
    with dualk.record("numpy"), pytest.raises(error, match=message):
        ops.copy(src, dst, **indices)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_merged_sum_does_not_overflow_before_it_is_scaled(device, on_device):
    A, x, y, alpha = (
        dualk.asarray(each, np.float32, device=device) for each in ([[2e38]], [1], [0], 1e-3)
    )
    with dualk.record(device) as step:
        for _ in range(20):
            ops.multi_gemv(A, x, y, alpha=alpha if on_device else 1e-3, beta=1)
    step()
    assert float(y[0]) == pytest.approx(4e36, rel=1e-5)
    assert len(step.levels) == 1
