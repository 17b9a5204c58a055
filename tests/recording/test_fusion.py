"""Fused recordings give what their calls give one by one, in few launches."""

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.arrays import dtypes
from dualk.fusion.costs import Costs
from dualk.fusion.interpreters import Config
from dualk.fusion.statements import Form
from tests.helpers.fusible_programs import Program, squash


@pytest.fixture
def put(accelerator):
    return lambda values, dtype=np.float32: dualk.asarray(values, dtype, device=accelerator)


def both_ways(device, values, calls, times=1):
    """The arrays after some replays with fusion and without; and the fused recording."""
    results = []
    for merge in False, True:
        arrays = [dualk.asarray(each, device=device) for each in values]
        with dualk.record(device, merge=merge) as step:
            calls(step, *arrays)
        step(times)
        results.append([each.numpy() for each in arrays])
    return results[1], results[0], step


def statements_of(step):
    return [each for work in step._work for each in getattr(work.op, "statements", ())]


def random(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("seeds", "options"),
    [
        (range(12), {}),
        pytest.param(range(12, 150), {"longest": 600}, marks=pytest.mark.thorough),
        pytest.param(range(20), {"dtype": np.float64}, marks=pytest.mark.thorough),
        pytest.param(range(20), {"temporaries": True}, marks=pytest.mark.thorough),
    ],
)
def test_random_programs(accelerator, seeds, options):
    steps = [Program(seed, **options).check(accelerator) for seed in seeds]
    assert sum("fused" in str(step) for step in steps) > 0.7 * len(steps)


@pytest.mark.parametrize("rows", [5, 3000])
def test_calls_on_the_same_rows_are_one_launch(accelerator, rows):
    def calls(step, A, x, J, state, out, total):
        ops.reset(J, 0.5)
        ops.multi_gemv(A, x, J, beta=1)
        squash(J, state, 2.0, out=(out, state))
        ops.elementwise_inc(0.25, out, total)

    fused, plain, step = both_ways(accelerator, random((rows, 40), 40, *[rows] * 4), calls, 3)
    np.testing.assert_allclose(np.concatenate(fused[2:]), np.concatenate(plain[2:]), atol=2e-5)
    assert step.launches == 1
    (row,) = step.profile()
    assert (row.op, row.variant, row.calls) == ("multi_gemv+apply+elementwise_inc", "fused", 3)
    assert row.bytes > 4 * rows * 40 and row.seconds > 0


def test_unlike_calls_of_a_level_share_a_launch(accelerator):
    def calls(step, A, x, y, a, b, c, d):
        ops.multi_gemv(A, x, y)
        ops.reset(a, 2, inc=True)
        squash(b, c, 1.0, out=(d, c))

    fused, plain, step = both_ways(accelerator, random((30, 9), 9, 30, 7, *[(4, 5)] * 3), calls)
    assert step.launches == 1
    for got, wanted in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def populations(count, size):
    """A layer of populations between two wide products, and its operands."""

    def calls(step, before, x, inputs, encoders, J, state, rates, decoders, outputs, after, y):
        ops.multi_gemv(before, x, inputs)
        ops.reset(outputs)
        for n in range(count):
            ops.reset(J[n], 0.5)
            ops.multi_gemv(encoders[n], inputs[n : n + 1], J[n], beta=1)
            squash(J[n], state[n], 1.0, out=(rates[n], state[n]))
            ops.multi_gemv(decoders[n], rates[n], outputs[n : n + 1], beta=1)
        ops.multi_gemv(after, outputs, y)

    each = count, size
    shapes = (count, 64), 64, count, (*each, 1), each, each, each, (count, 1, size), count
    return random(*shapes, (64, count), 64), calls


def test_many_populations_take_three_launches_and_the_kernel_of_few(accelerator):
    configs = set()
    for count, size in (2, 9), (300, 50):
        fused, plain, step = both_ways(accelerator, *populations(count, size), times=2)
        np.testing.assert_allclose(fused[-1], plain[-1], atol=1e-3)
        assert step.launches <= 3
        configs.add(Config.of(statements_of(step)))
    assert len(configs) == 1


def test_many_replays_at_once_give_the_bits_of_one_at_a_time(accelerator):
    for count in 2, 100:
        values, calls = populations(count, 50)
        at_once, _, _ = both_ways(accelerator, values, calls, times=23)
        arrays = [dualk.asarray(each, device=accelerator) for each in values]
        with dualk.record(accelerator) as step:
            calls(step, *arrays)
        for _ in range(23):
            step()
        assert [each.numpy().tobytes() for each in arrays] == [each.tobytes() for each in at_once]


def test_a_small_recording_loops_in_launches_of_bounded_length(accelerator, put):
    x, total = put([1, 2]), put([0, 0])
    with dualk.record(accelerator) as step:
        ops.copy(x, total, inc=True)
        ops.reset(x, 1, inc=True)
    for times, least, most in (100, 1, 1), (10**9, 1000, 10**6):
        with dualk.record(accelerator) as many:
            step(times)
        assert least <= many.launches <= most
    step(times=1000)
    assert total.numpy().tolist() == [500_500, 501_500]


def test_folding_keeps_every_bit(accelerator):
    """Signs of zeros, a NaN's payload, and the order of a sum."""
    special = np.array([-0.0, 0.0, np.inf, 2**25, 1, 0], np.float32)
    special.view(np.uint32)[-1] = 0x7FC01234

    def calls(step, x, copied, twice, summed, seen, big, nested):
        ops.copy(x, copied)
        ops.copy(copied, twice)
        ops.reset(summed)
        ops.copy(x[:5], summed, inc=True)
        ops.copy(summed, seen)
        ops.copy(x[:5], big)
        ops.reset(big, -(2.0**25), inc=True)
        ops.copy(x[4], nested)
        ops.copy(big, nested, inc=True)

    zeros = [np.zeros(n, np.float32) for n in (6, 6, 5, 5, 5, 5)]
    fused, plain, step = both_ways(accelerator, [special, *zeros], calls)
    assert [each.tobytes() for each in fused] == [each.tobytes() for each in plain]
    assert step.launches == 1 and fused[-1][3] == 1 and not np.signbit(fused[4][0])


def test_a_copy_is_not_read_through_once_its_source_has_changed(accelerator):
    def calls(step, A, x, old, y):
        ops.copy(x, old)
        ops.multi_gemv(A, old, x)
        ops.multi_gemv(A, old, y)

    fused, plain, _ = both_ways(accelerator, random((50, 50), 50, 50, 50), calls)
    np.testing.assert_allclose(fused[1:], plain[1:], atol=1e-5)


def test_a_beta_of_zero_hides_what_was_there(accelerator, put):
    A, x, y, beta = put(np.ones((2, 6))), put(np.ones(6)), put([np.nan] * 2), put(0)
    with dualk.record(accelerator) as step:
        ops.multi_gemv(A, x, y, beta=beta)
        ops.reset(beta, 1)
    step(times=2)
    assert "fused" in str(step) and y.numpy().tolist() == [12, 12]


@pytest.mark.parametrize("length", [1, 7, 4095, 4096])
def test_a_long_row_of_like_terms_is_summed_accurately(accelerator, put, length, monkeypatch):
    # So that even the longest rows fuse.
    monkeypatch.setattr(Costs, "of", lambda device: Costs(100, 0.3, 0.02, 12_000, 8))
    A = put(np.full((3, length), 0.1))
    for batch in (), (9,):
        x, y = put(np.ones((length, *batch))), put(np.ones((3, *batch)))
        with dualk.record(accelerator) as step:
            ops.multi_gemv(A, x, y)
            ops.elementwise_inc(1, y, y)
        step()
        assert "fused" in str(step)
        np.testing.assert_allclose(y.numpy(), 2 * length * np.float64(np.float32(0.1)), rtol=1e-5)


def test_temporaries_are_not_stored(accelerator):
    def calls(step, x, first, second, y):
        for each in first, second:
            step.temporary(each)
        ops.apply(np.multiply, [x, x], out=first)
        ops.apply(np.subtract, [first, x], out=second)
        ops.copy(second, y, inc=True)

    values = random(*[(70, 30)] * 4)
    fused, plain, step = both_ways(accelerator, values, calls, 2)
    assert fused[-1].tobytes() == plain[-1].tobytes()
    assert (fused[1] == values[1]).all() and (fused[2] == values[2]).all()
    assert len(statements_of(step)) == 1


def test_a_temporary_keeps_what_the_next_replay_reads(accelerator):
    def calls(step, state, y):
        ops.copy(step.temporary(state), y, inc=True)
        ops.reset(state, 3)

    fused, plain, _ = both_ways(accelerator, random(4, 4), calls, 3)
    assert (fused[1] == plain[1]).all()


def test_temporary_checks_its_argument(device):
    x = dualk.zeros(2, device=device)
    with dualk.record(device) as step:
        assert step.temporary(x) is x
        with pytest.raises(TypeError, match="must be an Array or a Ragged, not ndarray"):
            step.temporary(np.zeros(2))
        if device.backend != "numpy":
            with pytest.raises(ValueError, match="array is on numpy"):
                step.temporary(dualk.zeros(2, device="numpy"))
    with pytest.raises(RuntimeError, match="inside the recording's with block"):
        step.temporary(x)


def test_moves_of_every_dtype(accelerator):
    kinds = [each for each in dtypes.ALL if each != np.float64 or accelerator.has_float64]

    def calls(step, *arrays):
        for x in arrays:
            ops.reset(x[0], 1)
            ops.copy(x[2], x[1], inc=True)
            if x.dtype in dtypes.FLOATS:
                ops.elementwise_inc(0.5, x[1], x[2])

    # Each dtype has several programs, and a recording fuses only so many.
    for some in kinds[::2], kinds[1::2]:
        values = [(np.arange(3 * 37).reshape(3, 37) % 7).astype(each) for each in some]
        fused, plain, step = both_ways(accelerator, values, calls, 2)
        assert [each.tobytes() for each in fused] == [each.tobytes() for each in plain]
        assert step.launches == 1


def test_long_chains_and_long_lines(accelerator):
    """Several pages for one group, and more elements than one record can count."""

    def chain(step, x, y):
        for n in range(600):
            ops.copy(x[n % 5], y, inc=True)
            ops.elementwise_inc(-0.001, y, x[(n + 2) % 5])

    def lines(step, x, y):
        ops.elementwise_inc(x[:, :1], x[:1, :-1], y)
        ops.elementwise_inc(x[:, :1], y, y)

    for calls, shapes in (chain, ((5, 3), 3)), (lines, ((1500, 1501), (1500, 1500))):
        fused, plain, step = both_ways(accelerator, random(*shapes), calls, 2)
        assert "fused" in str(step)
        for got, wanted in zip(fused, plain, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


def test_many_buffers(accelerator):
    """More than an OpenCL launch can reach, since each array is too large for a slab."""
    arrays = [dualk.zeros(2**20 + 1, device=accelerator)[-3:] for _ in range(20)]
    with dualk.record(accelerator) as step:
        for n, x in enumerate(arrays):
            ops.reset(x, n, inc=True)
            ops.elementwise_inc(x, x, x)
    step(times=2)
    assert step.launches <= 2
    once = [n + n * n for n in range(20)]
    assert [x.numpy()[0] for x in arrays] == [(v + n) * (v + n + 1) for n, v in enumerate(once)]


def test_what_the_interpreter_is_slow_at_keeps_its_own_launch(accelerator, put):
    deep, x, y = put(np.ones((1, 5000))), put(np.ones(5000)), put([0])
    terms, total = put(np.ones((40, 2))), put([0, 0])
    with dualk.record(accelerator) as step:
        ops.multi_gemv(deep, x, y)
        for term in terms:
            ops.copy(term, total, inc=True)
        ops.reset(terms, 2)
        ops.elementwise_inc(x, x, x)
    step()
    assert {each.action for each in statements_of(step)} == {Form.SUM}
    assert len(statements_of(step)) == 2 and (y.item(), total[0].item()) == (5000, 40)


def test_steps_of_a_level_have_their_own_scratch_space(accelerator, put):
    x = put(np.arange(6)[:, None] * np.ones(2**20 + 8))
    with dualk.record(accelerator) as step:
        totals = [ops.reduce(row) for row in x]
    step(times=5)
    assert [each.item() for each in totals] == [n * (2**20 + 8) for n in range(6)]
    assert any(each.is_beside for each in step._work)
